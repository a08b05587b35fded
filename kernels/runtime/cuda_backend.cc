// The cuda backend: one stream on the first visible device.
#include <absl/strings/str_cat.h>
#include <nvtx3/nvToolsExt.h>

#include <utility>

#include "kernels/runtime/backend_factories.h"
#include "kernels/runtime/cuda_launch.h"
#include "kernels/runtime/queued_backend.h"
#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

constexpr size_t kStagingBytes = size_t{128} << 20;

absl::Status ToStatus(cudaError_t error, const char* action,
                      absl::StatusCode code = absl::StatusCode::kInternal) {
  if (error == cudaSuccess) return absl::OkStatus();
  return {code, absl::StrCat("CUDA could not ", action, ": ", cudaGetErrorString(error))};
}

class CudaBackend final : public QueuedBackend {
 public:
  CudaBackend(size_t memory_limit, const cudaDeviceProp& device, cudaStream_t stream,
              std::byte* staging)
      : QueuedBackend(memory_limit, {staging, kStagingBytes}),
        card_(device.name),
        multiprocessors_(device.multiProcessorCount),
        stream_(stream),
        staging_(staging) {}
  ~CudaBackend() override {
    ReleasePool();
    cudaStreamDestroy(stream_);
    cudaFreeHost(staging_);
  }

  std::string name() const override { return "cuda"; }
  std::string description() const override { return card_; }
  int concurrency() const override { return 32 * multiprocessors_; }
  void BeginRange(const char* name) override { nvtxRangePushA(name); }
  void EndRange() override { nvtxRangePop(); }

 private:
  // An error that has corrupted the context comes back from every later call.
  void Check(cudaError_t error, const char* action) {
    if (error == cudaSuccess) return;
    Fail(ToStatus(error, action));
    cudaGetLastError();  // Or the next launch would report it.
    if (const cudaError_t again = cudaStreamSynchronize(stream_); again != cudaSuccess) {
      cudaGetLastError();
      if (cudaStreamSynchronize(stream_) != cudaSuccess) Lose(cudaGetErrorString(again));
    }
  }

  std::byte* Reserve(size_t bytes) override {
    void* block = nullptr;
    const cudaError_t error = cudaMalloc(&block, bytes);
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
    } else {
      Check(error, "allocate memory");
    }
    return error == cudaSuccess ? static_cast<std::byte*>(block) : nullptr;
  }
  void Release(std::byte* block, size_t /*bytes*/) override {
    DoWait();
    Check(cudaFree(block), "free memory");
  }
  // With unified addressing, the pointers say which way a copy goes.
  void DoCopy(void* to, const void* from, size_t bytes) override {
    Queued(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copy");
  }
  void DoZero(void* device, size_t bytes) override {
    Queued(cudaMemsetAsync(device, 0, bytes, stream_), "clear memory");
  }
  void DoLaunch(const Kernel& kernel) override {
    Queued(LaunchOnCuda(kernel, stream_), "launch a kernel");
  }
  void Queued(cudaError_t error, const char* action) {
    busy_ = true;
    Check(error, action);
  }
  void Synchronise() override {
    if (!std::exchange(busy_, false)) return;
    CountWait();
    Check(cudaStreamSynchronize(stream_), "finish its work");
  }

  std::string card_;
  int multiprocessors_;
  cudaStream_t stream_;
  std::byte* staging_;
  bool busy_ = false;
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
  void* staging = nullptr;
  if (const cudaError_t error = cudaMallocHost(&staging, kStagingBytes); error != cudaSuccess) {
    cudaStreamDestroy(stream);
    return ToStatus(error, "pin host memory", kUnusable);
  }
  return std::make_shared<CudaBackend>(MemoryLimit(options, free), device, stream,
                                       static_cast<std::byte*>(staging));
}

}  // namespace quarkd
