// Maps the bytes of an array on the wire to a whole-lattice field of doubles in natural order.
#pragma once

#include <absl/status/statusor.h>

#include <complex>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "kernels/lattice/dims.h"

namespace quarkd {

struct SiteBlock {
  Coordinate origin{};
  Dims extent{};
};

class ArrayLayout {
 public:
  // No `block` means the whole lattice. `real_bytes` is 4 or 8.
  static absl::StatusOr<ArrayLayout> Create(const Dims& dims, const std::optional<SiteBlock>& block,
                                            int numbers_per_site, size_t real_bytes);

  const Dims& dims() const { return dims_; }
  bool is_whole_lattice() const { return block_.extent == dims_; }
  size_t real_bytes() const { return real_bytes_; }
  // Of the array on the wire.
  uint64_t bytes() const { return Volume(block_.extent) * reals_per_site_ * real_bytes_; }

  // Sets `out` to `size` bytes of the array, starting at any `offset`.
  void Pack(const std::complex<double>* field, uint64_t offset, size_t size,
            std::string& out) const;
  // The reverse, for bytes that begin and end on a real number.
  void Unpack(std::span<const char> bytes, uint64_t offset, std::complex<double>* field) const;

 private:
  // Calls visit(index in the field, index from `first`, length) on each contiguous run of reals.
  template <class Visit>
  void ForEachRun(uint64_t first, size_t count, Visit visit) const;

  Dims dims_{};
  SiteBlock block_;
  size_t reals_per_site_ = 0;
  size_t real_bytes_ = 0;
};

// Takes an array's bytes in order, in pieces that may end in the middle of a number.
class ArrayUnpacker {
 public:
  explicit ArrayUnpacker(const ArrayLayout& layout) : layout_(layout) {}

  void Add(std::span<const char> bytes, std::complex<double>* field);

 private:
  ArrayLayout layout_;
  uint64_t offset_ = 0;
  std::string partial_real_;
};

}  // namespace quarkd
