// All the code that only a GPU can run: two thin kernels, and the tensor-core instructions.
#include "kernels/multigrid/gather_product_mma.h"
#include "kernels/runtime/cuda_launch.h"
#include "kernels/runtime/kernel_list.h"

namespace quarkd {
namespace {

constexpr int kBlock = 128;

struct CudaWarp {
  __device__ int lane() const { return threadIdx.x % kWarp; }

  __device__ static float RoundToTf32(float value) {
    uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
  }

  __device__ void Mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
  }
};

__device__ int64_t ThreadIndex() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }

template <class Arguments>
__global__ void __launch_bounds__(kBlock)
    RunTasks(const __grid_constant__ Arguments arguments, int64_t tasks) {
  const int64_t task = ThreadIndex();
  if (task < tasks) arguments.template Run<ThreadTarget>(task);
}

__global__ void __launch_bounds__(kBlock)
    RunProductWarps(const __grid_constant__ GatherProduct arguments, int64_t warps) {
  CudaWarp warp;
  const int64_t index = ThreadIndex() / kWarp;
  if (index < warps) RunMmaProduct(arguments, warp, index);
}

unsigned Blocks(int64_t threads) { return static_cast<unsigned>(CeilDiv(threads, kBlock)); }

struct Launcher {
  int64_t tasks;
  cudaStream_t stream;

  template <class Arguments>
  void operator()(const Arguments& arguments) const {
    RunTasks<<<Blocks(tasks), kBlock, 0, stream>>>(arguments, tasks);
  }
  void operator()(const GatherProduct& arguments) const {
    const int64_t warps = MmaProductWarps(arguments);
    RunProductWarps<<<Blocks(warps * kWarp), kBlock, 0, stream>>>(arguments, warps);
  }
};

}  // namespace

cudaError_t LaunchOnCuda(const Kernel& kernel, cudaStream_t stream) {
  std::visit(Launcher{kernel.tasks, stream}, kernel.arguments);
  return cudaGetLastError();
}

cudaError_t CheckCudaKernels() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, RunProductWarps);
}

}  // namespace quarkd
