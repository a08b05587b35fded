// The budget for bulk data in host memory. Memory is reserved before it is allocated.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>

#include "kernels/runtime/backend.h"

namespace quarkd {

// For messages: "3145728 bytes (3.0 MiB)".
std::string DescribeBytes(size_t bytes);

// RESOURCE_EXHAUSTED, saying that `what` does not fit under the daemon's option `flag`.
absl::Status OverBudgetError(const std::string& what, size_t needed, size_t free, const char* flag);

class HostMemory;

// A share of the budget, given back on destruction. Not thread-safe.
class HostReservation {
 public:
  HostReservation() = default;
  HostReservation(HostReservation&& other) noexcept { *this = std::move(other); }
  HostReservation& operator=(HostReservation&& other) noexcept;
  ~HostReservation() { ShrinkTo(0); }

  // Whether the share can become `bytes` and leave `spare` bytes of the budget free.
  bool CanGrowTo(size_t bytes, size_t spare) const;
  bool GrowTo(size_t bytes, size_t spare);
  void ShrinkTo(size_t bytes);

 private:
  friend class HostMemory;

  std::shared_ptr<HostMemory> budget_;
  size_t bytes_ = 0;
};

// Thread-safe.
class HostMemory : public std::enable_shared_from_this<HostMemory> {
 public:
  // A limit of 0 takes half of the machine's memory.
  explicit HostMemory(size_t limit);

  // `what` names the data in the error.
  absl::StatusOr<HostReservation> Reserve(size_t bytes, const std::string& what);
  MemoryUse use() const;

 private:
  friend class HostReservation;

  bool Take(size_t bytes, size_t spare);
  void Give(size_t bytes);

  mutable std::mutex mutex_;
  MemoryUse use_;
};

}  // namespace quarkd
