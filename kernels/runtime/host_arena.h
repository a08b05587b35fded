// Large blocks of host memory, cut from mappings in huge pages.
//
// The system clears every new page, which costs as much as several sweeps over it. So freed memory
// is kept, merged with its neighbours, and serves later blocks of any size. Not thread-safe.
#pragma once

#include <cstddef>
#include <map>

namespace quarkd {

class HostArena {
 public:
  HostArena() = default;
  HostArena(const HostArena&) = delete;
  HostArena& operator=(const HostArena&) = delete;
  ~HostArena() { Trim(); }

  // Null if the system refuses. If new memory is needed, idle memory is first given up unless it
  // is at most `idle_limit`.
  std::byte* Take(size_t bytes, size_t idle_limit);
  void Give(std::byte* block, size_t bytes);
  // Returns every idle huge page to the system.
  void Trim();
  size_t idle_bytes() const { return idle_bytes_; }

 private:
  bool Grow(size_t bytes);
  void AddIdle(std::byte* start, size_t length);

  std::map<std::byte*, size_t> idle_;  // No two touch.
  size_t idle_bytes_ = 0;
  std::byte* newest_ = nullptr;  // The start of the last mapping.
};

}  // namespace quarkd
