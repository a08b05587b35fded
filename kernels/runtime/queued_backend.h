// What the cuda and emulated backends share: work runs later, in order, and host data travels
// through a buffer that the device can reach, so that no copy makes the host wait.
#pragma once

#include <span>
#include <vector>

#include "kernels/runtime/backend.h"

namespace quarkd {

class QueuedBackend : public Backend {
 public:
  int LaneCount(size_t /*real_bytes*/) const final { return 1; }
  bool is_queued() const final { return true; }

 protected:
  // `staging` is pinned host memory. Larger transfers go in pieces, with a wait after each.
  QueuedBackend(size_t memory_limit, std::span<std::byte> staging)
      : Backend(memory_limit), staging_(staging) {}

  // Runs everything that is queued. DoCopy must accept the staging buffer on either side.
  virtual void Synchronise() = 0;

  void DoWait() final;

 private:
  struct Arrival {
    void* host;
    std::span<const std::byte> staged;
  };

  void DoUpload(void* device, const void* host, size_t bytes) final;
  void DoDownload(void* host, const void* device, size_t bytes) final;
  // Room for as much of `bytes` as fits. It stays untouched until the next wait.
  std::span<std::byte> TakeStaging(size_t bytes);

  std::span<std::byte> staging_;
  size_t staged_bytes_ = 0;
  std::vector<Arrival> arrivals_;
};

}  // namespace quarkd
