#include "kernels/runtime/queued_backend.h"

#include <algorithm>
#include <cstring>

#include "kernels/runtime/lanes.h"

namespace quarkd {
namespace {

constexpr size_t kAlignment = 64;

}  // namespace

std::span<std::byte> QueuedBackend::TakeStaging(size_t bytes) {
  if (staged_bytes_ >= staging_.size()) DoWait();
  const auto piece =
      staging_.subspan(staged_bytes_, std::min(bytes, staging_.size() - staged_bytes_));
  staged_bytes_ += RoundUp(piece.size(), kAlignment);
  return piece;
}

void QueuedBackend::DoUpload(void* device, const void* host, size_t bytes) {
  for (size_t done = 0; done < bytes && ok();) {
    const std::span<std::byte> piece = TakeStaging(bytes - done);
    std::memcpy(piece.data(), static_cast<const std::byte*>(host) + done, piece.size());
    DoCopy(static_cast<std::byte*>(device) + done, piece.data(), piece.size());
    done += piece.size();
  }
}

void QueuedBackend::DoDownload(void* host, const void* device, size_t bytes) {
  for (size_t done = 0; done < bytes && ok();) {
    const std::span<std::byte> piece = TakeStaging(bytes - done);
    DoCopy(piece.data(), static_cast<const std::byte*>(device) + done, piece.size());
    arrivals_.push_back({static_cast<std::byte*>(host) + done, piece});
    done += piece.size();
  }
}

void QueuedBackend::DoWait() {
  Synchronise();
  for (const Arrival& arrival : arrivals_) {
    if (ok()) std::memcpy(arrival.host, arrival.staged.data(), arrival.staged.size());
  }
  arrivals_.clear();
  staged_bytes_ = 0;
}

}  // namespace quarkd
