// The boundary between nvcc and the rest of the program.
#pragma once

#include <cuda_runtime_api.h>

namespace quarkd {

struct Kernel;

cudaError_t LaunchOnCuda(const Kernel& kernel, cudaStream_t stream);
// Fails if the current device cannot run the kernels in this binary.
cudaError_t CheckCudaKernels();

}  // namespace quarkd
