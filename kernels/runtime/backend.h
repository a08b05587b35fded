// Where kernels run: memory, copies and launches, all ordered like one CUDA stream.
//
// Nothing here aborts. The first failure is kept, later work is skipped, and Wait() reports it.
// One thread drives a backend at a time; buffers may be released, and memory() read, from any.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "kernels/runtime/tuner.h"

namespace quarkd {

class HostArena;
struct Kernel;  // kernels/runtime/kernel_list.h

enum class BackendKind { kAuto, kCpu, kCuda, kEmulated };

struct BackendOptions {
  BackendKind kind = BackendKind::kAuto;  // kAuto is cuda if there is a usable card, else cpu.
  size_t memory_limit = 0;                // In bytes. 0 takes 80% of what the machine or card has.
  std::string instruction_set;  // For cpu: avx512, avx2 or baseline. Empty takes the best.
  // For emulated: run tensor-core kernels thread by thread, which is too slow for whole solves.
  bool emulate_warps = false;
  std::string tuning_file;  // Where the tuner keeps its findings. Empty keeps them in memory.
};

struct MemoryUse {
  size_t limit = 0;
  size_t in_use = 0;
  size_t pooled = 0;  // Released, and kept for reuse. Given up whenever the limit needs it.
  size_t peak = 0;    // Of in_use + pooled.
};

class Backend : public std::enable_shared_from_this<Backend> {
 public:
  static absl::StatusOr<std::shared_ptr<Backend>> Create(const BackendOptions& options);
  virtual ~Backend() = default;

  // "cpu", "cuda" or "emulated".
  virtual std::string name() const = 0;
  // For people: the card, or the instruction set and thread count.
  virtual std::string description() const = 0;
  // The description, with whatever else decides which launches are fastest.
  virtual std::string device() const { return description(); }
  // Sites that one task covers when its numbers have `real_bytes` bytes.
  virtual int LaneCount(size_t real_bytes) const = 0;
  // Whether work runs behind the host, so that each wait leaves the device idle.
  virtual bool is_queued() const { return false; }
  // About how many tasks run at once.
  virtual int concurrency() const = 0;

  // Uninitialised memory that only kernels and the copies below may touch. Null after a failure.
  std::shared_ptr<std::byte> Allocate(size_t bytes);
  // `host` may be reused as soon as this returns.
  void Upload(void* device, const void* host, size_t bytes);
  // `host` is filled by the next Wait().
  void Download(void* host, const void* device, size_t bytes);
  void Copy(void* to, const void* from, size_t bytes);
  void Zero(void* device, size_t bytes);
  void Launch(const Kernel& kernel);
  // Calls launch(i), which launches the kernel of this name in way number i, as the tuner says.
  void LaunchTuned(const std::string& kernel, std::span<const std::string> ways,
                   const std::function<void(size_t)>& launch);
  const Tuner& tuner() const { return tuner_; }
  // Makes a launch's table of arguments readable by kernels. Both `host` and the result must be
  // kept until that launch has been made.
  virtual std::shared_ptr<const std::byte> Stage(const void* host, size_t bytes);

  // Finishes the queued work, and returns the first failure since ClearFailure().
  absl::Status Wait();
  void Fail(const absl::Status& status) { failure_.Update(status); }
  void ClearFailure() { failure_ = health(); }
  // A fault after which the device can do nothing more. No ClearFailure() removes it.
  void Lose(const std::string& cause);
  // UNAVAILABLE once the device is lost. Any thread may ask.
  absl::Status health() const;
  // How often the host has had to wait for queued work.
  uint64_t waits() const { return waits_; }
  // Brackets a stage for profilers.
  virtual void BeginRange(const char* /*name*/) {}
  virtual void EndRange() {}
  bool ok() const { return failure_.ok(); }

  MemoryUse memory() const;
  // Returns pooled memory to the system. Subclasses call it from their destructors.
  void ReleasePool();

 protected:
  explicit Backend(size_t memory_limit) { memory_.limit = memory_limit; }

  virtual std::byte* Reserve(size_t bytes) = 0;
  virtual void Release(std::byte* block, size_t bytes) = 0;
  // If there is one, large blocks come from it instead.
  virtual HostArena* arena() { return nullptr; }
  // Called on every block that Allocate hands out, new or reused.
  virtual void Prepare(std::byte* /*block*/, size_t /*bytes*/) {}
  virtual void DoUpload(void* device, const void* host, size_t bytes) = 0;
  virtual void DoDownload(void* host, const void* device, size_t bytes) = 0;
  virtual void DoCopy(void* to, const void* from, size_t bytes) = 0;
  virtual void DoZero(void* device, size_t bytes) = 0;
  virtual void DoLaunch(const Kernel& kernel) = 0;
  virtual void DoWait() = 0;
  void CountWait() { ++waits_; }

 private:
  std::byte* TakeBlock(size_t bytes);
  std::byte* TakePooledBlock(size_t bytes, size_t pool_limit);
  void GiveBlock(std::byte* block, size_t bytes);
  void CountPool();
  void ShrinkPoolTo(size_t bytes);

  absl::Status failure_;
  uint64_t waits_ = 0;
  mutable std::mutex health_mutex_;
  absl::Status health_;
  Tuner tuner_;
  mutable std::mutex pool_mutex_;
  MemoryUse memory_;
  size_t most_in_use_ = 0;  // Since ReleasePool().
  std::multimap<size_t, std::byte*> pool_;
  size_t pool_bytes_ = 0;
};

}  // namespace quarkd
