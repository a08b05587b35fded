#include "server/engine/host_memory.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace quarkd {
namespace {

bool HasRoom(const MemoryUse& use, size_t bytes, size_t spare) {
  const size_t free = use.limit - use.in_use;
  return bytes <= free && spare <= free - bytes;
}

size_t PhysicalMemory() {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace

std::string DescribeBytes(size_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  if (mebibytes < 1024) return absl::StrFormat("%d bytes (%.1f MiB)", bytes, mebibytes);
  return absl::StrFormat("%d bytes (%.1f GiB)", bytes, mebibytes / 1024);
}

absl::Status OverBudgetError(const std::string& what, size_t needed, size_t free,
                             const char* flag) {
  return absl::ResourceExhaustedError(
      absl::StrCat("not enough memory for ", what, ": ", DescribeBytes(needed), " needed, ",
                   DescribeBytes(free), " free under the daemon's ", flag));
}

HostReservation& HostReservation::operator=(HostReservation&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

bool HostReservation::CanGrowTo(size_t bytes, size_t spare) const {
  return bytes <= bytes_ || HasRoom(budget_->use(), bytes - bytes_, spare);
}

bool HostReservation::GrowTo(size_t bytes, size_t spare) {
  if (bytes <= bytes_) return true;
  if (!budget_->Take(bytes - bytes_, spare)) return false;
  bytes_ = bytes;
  return true;
}

void HostReservation::ShrinkTo(size_t bytes) {
  if (bytes >= bytes_) return;
  budget_->Give(bytes_ - bytes);
  bytes_ = bytes;
}

HostMemory::HostMemory(size_t limit) { use_.limit = limit != 0 ? limit : PhysicalMemory() / 2; }

absl::StatusOr<HostReservation> HostMemory::Reserve(size_t bytes, const std::string& what) {
  HostReservation reservation;
  reservation.budget_ = shared_from_this();
  if (reservation.GrowTo(bytes, 0)) return reservation;
  const MemoryUse now = use();
  return OverBudgetError(what, bytes, now.limit - now.in_use, "--host-memory");
}

MemoryUse HostMemory::use() const {
  const std::lock_guard lock(mutex_);
  return use_;
}

bool HostMemory::Take(size_t bytes, size_t spare) {
  const std::lock_guard lock(mutex_);
  if (!HasRoom(use_, bytes, spare)) return false;
  use_.in_use += bytes;
  use_.peak = std::max(use_.peak, use_.in_use);
  return true;
}

void HostMemory::Give(size_t bytes) {
  const std::lock_guard lock(mutex_);
  use_.in_use -= bytes;
}

}  // namespace quarkd
