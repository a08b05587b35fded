// The cuda backend: one stream on the first visible device.
#include <absl/strings/str_cat.h>

#include "kernels/runtime/backend_factories.h"
#include "kernels/runtime/cuda_launch.h"
#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

absl::Status ToStatus(cudaError_t error, const char* action,
                      absl::StatusCode code = absl::StatusCode::kInternal) {
  if (error == cudaSuccess) return absl::OkStatus();
  return {code, absl::StrCat("CUDA could not ", action, ": ", cudaGetErrorString(error))};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(size_t memory_limit, const cudaDeviceProp& device, cudaStream_t stream)
      : Backend(memory_limit),
        card_(device.name),
        multiprocessors_(device.multiProcessorCount),
        stream_(stream) {}
  ~CudaBackend() override {
    ReleasePool();
    cudaStreamDestroy(stream_);
  }

  std::string name() const override { return "cuda"; }
  std::string description() const override { return card_; }
  int LaneCount(size_t /*real_bytes*/) const override { return 1; }
  int concurrency() const override { return 32 * multiprocessors_; }

 private:
  std::byte* Reserve(size_t bytes) override {
    void* block = nullptr;
    if (cudaMalloc(&block, bytes) == cudaSuccess) return static_cast<std::byte*>(block);
    cudaGetLastError();  // Or the next launch would report it.
    return nullptr;
  }
  void Release(std::byte* block, size_t /*bytes*/) override {
    DoWait();
    Fail(ToStatus(cudaFree(block), "free memory"));
  }
  // From pageable memory, the call returns once it has read the source.
  void DoUpload(void* device, const void* host, size_t bytes) override {
    Fail(ToStatus(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream_), "upload"));
  }
  void DoDownload(void* host, const void* device, size_t bytes) override {
    Fail(ToStatus(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream_),
                  "download"));
  }
  void DoCopy(void* to, const void* from, size_t bytes) override {
    Fail(ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "copy"));
  }
  void DoZero(void* device, size_t bytes) override {
    Fail(ToStatus(cudaMemsetAsync(device, 0, bytes, stream_), "clear memory"));
  }
  void DoLaunch(const Kernel& kernel) override {
    Fail(ToStatus(LaunchOnCuda(kernel, stream_), "launch a kernel"));
  }
  void DoWait() override { Fail(ToStatus(cudaStreamSynchronize(stream_), "finish its work")); }

  std::string card_;
  int multiprocessors_;
  cudaStream_t stream_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Backend>> MakeCudaBackend(const BackendOptions& options) {
  constexpr auto kUnusable = absl::StatusCode::kFailedPrecondition;
  cudaDeviceProp device{};
  QUARKD_RETURN_IF_ERROR(ToStatus(cudaGetDeviceProperties(&device, 0), "find a GPU", kUnusable));
  QUARKD_RETURN_IF_ERROR(ToStatus(CheckCudaKernels(), "load this build's kernels", kUnusable));
  size_t free = 0;
  size_t total = 0;
  QUARKD_RETURN_IF_ERROR(ToStatus(cudaMemGetInfo(&free, &total), "query memory", kUnusable));
  cudaStream_t stream = nullptr;
  QUARKD_RETURN_IF_ERROR(ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                                  "create a stream", kUnusable));
  return std::make_shared<CudaBackend>(MemoryLimit(options, free), device, stream);
}

}  // namespace quarkd
