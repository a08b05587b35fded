#include "kernels/runtime/backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "kernels/runtime/backend_factories.h"
#include "kernels/runtime/kernel_list.h"

namespace quarkd {
namespace {

constexpr size_t kGranule = 256;
// The pool may hold this much beyond what has been in use at one time.
constexpr size_t kPoolSlack = size_t{256} << 20;

size_t BlockSize(size_t bytes) { return RoundUp(std::max<size_t>(bytes, 1), kGranule); }

}  // namespace

absl::StatusOr<std::shared_ptr<Backend>> Backend::Create(const BackendOptions& options) {
  if (options.kind == BackendKind::kCpu) return MakeCpuBackend(options);
  if (options.kind == BackendKind::kEmulated) return MakeEmulatedBackend(options);
#ifdef QUARKD_HAS_CUDA
  auto cuda = MakeCudaBackend(options);
#else
  absl::StatusOr<std::shared_ptr<Backend>> cuda =
      absl::FailedPreconditionError("this build has no cuda backend: it was made without nvcc");
#endif
  if (cuda.ok() || options.kind == BackendKind::kCuda) return cuda;
  return MakeCpuBackend(options);
}

std::shared_ptr<std::byte> Backend::Allocate(size_t bytes) {
  if (!ok()) return nullptr;
  const size_t size = BlockSize(bytes);
  std::byte* block = TakeBlock(size);
  if (block == nullptr) return nullptr;
  Prepare(block, size);
  // Work is ordered, so a block may be reused while its last kernel is still queued.
  return {block, [self = shared_from_this(), size](std::byte* released) {
            const std::lock_guard lock(self->pool_mutex_);
            self->memory_.in_use -= size;
            self->memory_.pooled += size;
            self->pool_.emplace(size, released);
          }};
}

std::byte* Backend::TakeBlock(size_t bytes) {
  const std::lock_guard lock(pool_mutex_);
  const size_t free = memory_.limit - memory_.in_use;
  if (bytes > free) {
    Fail(absl::ResourceExhaustedError(absl::StrCat("out of memory: ", bytes,
                                                   " bytes are needed and ", free, " are free, of ",
                                                   memory_.limit)));
    return nullptr;
  }
  const size_t wanted = memory_.in_use + bytes;
  most_in_use_ = std::max(most_in_use_, wanted);
  std::byte* block = nullptr;
  // The block released last is the likeliest to be in cache.
  if (auto [first, end] = pool_.equal_range(bytes); first != end) {
    block = (--end)->second;
    pool_.erase(end);
    memory_.pooled -= bytes;
  } else {
    ShrinkPoolTo(std::min(memory_.limit, most_in_use_ + kPoolSlack) - wanted);
    block = Reserve(bytes);
    if (block == nullptr) {
      ShrinkPoolTo(0);
      block = Reserve(bytes);
    }
    if (block == nullptr) {
      Fail(absl::ResourceExhaustedError(absl::StrCat("out of memory: the system refused ", bytes,
                                                     " bytes, with ", memory_.in_use, " in use")));
      return nullptr;
    }
  }
  memory_.in_use = wanted;
  memory_.peak = std::max(memory_.peak, memory_.in_use + memory_.pooled);
  return block;
}

void Backend::ShrinkPoolTo(size_t bytes) {
  while (memory_.pooled > bytes) {
    const auto largest = std::prev(pool_.end());
    Release(largest->second, largest->first);
    memory_.pooled -= largest->first;
    pool_.erase(largest);
  }
}

void Backend::ReleasePool() {
  const std::lock_guard lock(pool_mutex_);
  ShrinkPoolTo(0);
  most_in_use_ = memory_.in_use;
}

MemoryUse Backend::memory() const {
  const std::lock_guard lock(pool_mutex_);
  return memory_;
}

void Backend::Upload(void* device, const void* host, size_t bytes) {
  if (ok() && bytes > 0) DoUpload(device, host, bytes);
}

void Backend::Download(void* host, const void* device, size_t bytes) {
  if (ok() && bytes > 0) DoDownload(host, device, bytes);
}

void Backend::Copy(void* to, const void* from, size_t bytes) {
  if (ok() && bytes > 0) DoCopy(to, from, bytes);
}

void Backend::Zero(void* device, size_t bytes) {
  if (ok() && bytes > 0) DoZero(device, bytes);
}

void Backend::Launch(const Kernel& kernel) {
  if (ok() && kernel.tasks > 0) DoLaunch(kernel);
}

std::shared_ptr<const std::byte> Backend::Stage(const void* host, size_t bytes) {
  std::shared_ptr<std::byte> table = Allocate(bytes);
  Upload(table.get(), host, bytes);
  return table;
}

absl::Status Backend::Wait() {
  DoWait();
  return failure_;
}

}  // namespace quarkd
