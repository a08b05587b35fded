// The emulated backend: the GPU's bodies, layout and launch geometry, run on the host.
//
// It is as unforgiving as a device. Work is queued until Wait(), new buffers hold NaN, and device
// memory is unmapped except while the queue runs, so a missing wait or copy fails a test.
#include <sys/mman.h>

#include <cstring>
#include <functional>
#include <vector>

#include "kernels/multigrid/gather_product_mma.h"
#include "kernels/runtime/backend_factories.h"
#include "kernels/runtime/host_launch.h"
#include "kernels/runtime/kernel_list.h"
#include "kernels/runtime/queued_backend.h"
#include "kernels/runtime/warp_emulator.h"

namespace quarkd {
namespace {

constexpr size_t kPage = size_t{64} << 10;  // At least the page size of any host.
constexpr size_t kAddressSpace = size_t{256} << 30;
constexpr size_t kStagingBytes = size_t{4} << 20;
constexpr int kEmulatedConcurrency = 64;

class EmulatedBackend final : public QueuedBackend {
 public:
  EmulatedBackend(const BackendOptions& options, std::byte* arena, std::vector<std::byte> staging)
      : QueuedBackend(MemoryLimit(options, HostMemoryBytes()), staging),
        staging_(std::move(staging)),
        emulate_warps_(options.emulate_warps),
        arena_(arena) {}
  ~EmulatedBackend() override { munmap(arena_, kAddressSpace); }

  std::string name() const override { return "emulated"; }
  std::string description() const override { return "the GPU code, run on the host"; }
  int concurrency() const override { return kEmulatedConcurrency; }

 private:
  std::byte* Reserve(size_t bytes) override {
    const size_t length = RoundUp(bytes, kPage);
    if (auto vacant = vacant_.find(length); vacant != vacant_.end()) {
      return vacant_.extract(vacant).mapped();
    }
    if (length > kAddressSpace - used_) return nullptr;
    used_ += length;
    return arena_ + used_ - length;
  }

  void Release(std::byte* block, size_t bytes) override {
    DoWait();
    const size_t length = RoundUp(bytes, kPage);
    madvise(block, length, MADV_DONTNEED);
    vacant_.emplace(length, block);
  }

  // All ones is a NaN in every floating-point format, and -1 as an index.
  void Prepare(std::byte* block, size_t bytes) override {
    queue_.emplace_back([=] { std::memset(block, 0xff, bytes); });
  }

  void DoCopy(void* to, const void* from, size_t bytes) override {
    queue_.emplace_back([=] { std::memcpy(to, from, bytes); });
  }
  void DoZero(void* device, size_t bytes) override {
    queue_.emplace_back([=] { std::memset(device, 0, bytes); });
  }

  void DoLaunch(const Kernel& kernel) override {
    const auto* product = std::get_if<GatherProduct>(&kernel.arguments);
    if (product != nullptr && emulate_warps_) {
      queue_.emplace_back([arguments = *product] {
        RunEmulatedWarps(MmaProductWarps(arguments), [&](EmulatedWarp& warp, int64_t index) {
          RunMmaProduct(arguments, warp, index);
        });
      });
    } else {
      queue_.emplace_back([kernel] { LaunchOnHost<0>(kernel); });
    }
  }

  void Synchronise() override {
    if (queue_.empty()) return;
    CountWait();
    if (mprotect(arena_, used_, PROT_READ | PROT_WRITE) == 0) {
      for (const auto& work : queue_) work();
      mprotect(arena_, used_, PROT_NONE);
    } else {
      Fail(absl::ResourceExhaustedError("the system refused to map the emulated device's memory"));
    }
    queue_.clear();
  }

  std::vector<std::byte> staging_;
  bool emulate_warps_;
  std::byte* arena_;
  size_t used_ = 0;
  std::multimap<size_t, std::byte*> vacant_;
  std::vector<std::function<void()>> queue_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Backend>> MakeEmulatedBackend(const BackendOptions& options) {
  void* arena =
      mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) {
    return absl::ResourceExhaustedError("no address space for the emulated device's memory");
  }
  return std::make_shared<EmulatedBackend>(options, static_cast<std::byte*>(arena),
                                           std::vector<std::byte>(kStagingBytes));
}

}  // namespace quarkd
