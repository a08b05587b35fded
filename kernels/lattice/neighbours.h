// How a kernel on the fine lattice finds its own sites and their neighbours.
//
// A brick holds the 16 sites of one parity in a 4x2x2x2 box. A task covers a group of lanes in one
// brick, and the group's neighbours in any direction lie in at most two groups of the other parity.
#pragma once

#include "kernels/lattice/site_kernels.h"

namespace quarkd {

// Where component 0 of `slot` lies in a field with `Components` per site. Component c is
// c * kChunkReals further on.
template <int Components>
QUARKD_INLINE int64_t SlotOffset(int32_t slot) {
  return int64_t{slot / kChunk} * (Components * kChunkReals) + slot % kChunk;
}

// For the sites of one parity, indexed by [brick][direction][group in the brick].
struct NeighbourTable {
  const int32_t* first;    // The first slot of a source group.
  const int32_t* second;   // Of the other one. This and the patterns are for SIMD lanes only.
  const int32_t* pattern;  // An index into `patterns`.
  const void* patterns;
  int32_t slots;  // In one parity. Higher slots are ghosts.
};

// Reads the neighbours, in one direction, of the group that starts at `slot`.
template <class L, int Components, class Real>
class NeighbourReader {
 public:
  QUARKD_INLINE NeighbourReader(const NeighbourTable& table, int32_t slot, int direction,
                                const Real* field, const Real* ghosts) {
    const int64_t entry =
        ((int64_t{slot / kChunk} * kDirections + direction) * kChunk + slot % kChunk) / L::kWidth;
    first_ = Locate(table, table.first[entry], field, ghosts);
    if constexpr (L::kWidth > 1) {
      second_ = Locate(table, table.second[entry], field, ghosts);
      pattern_ = static_cast<const typename L::Pattern*>(table.patterns) + table.pattern[entry];
    }
  }

  QUARKD_INLINE typename L::Value operator[](int component) const {
    const auto a = L::Load(first_ + component * kChunkReals);
    if constexpr (L::kWidth == 1) {
      return a;
    } else {
      const auto b = L::Load(second_ + component * kChunkReals);
      const auto pattern = *static_cast<const typename L::Pattern*>(pattern_);
      return {L::Select(a.re, b.re, pattern), L::Select(a.im, b.im, pattern)};
    }
  }

 private:
  QUARKD_INLINE static const Real* Locate(const NeighbourTable& table, int32_t slot,
                                          const Real* field, const Real* ghosts) {
    return slot < table.slots ? field + SlotOffset<Components>(slot)
                              : ghosts + SlotOffset<Components>(slot - table.slots);
  }

  const Real* first_;
  const Real* second_ = nullptr;
  const void* pattern_ = nullptr;
};

}  // namespace quarkd
