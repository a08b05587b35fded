// The heatbath's arithmetic, on blocks of 16 single-precision links: one in each SIMD lane.
// An output block must not be one of the inputs.
#pragma once

#include <cstdint>

#include "kernels/gauge/heatbath_random.h"

namespace quarkd::heatbath {

inline constexpr int kLanes = 16;

struct alignas(64) Block {
  float reals[18][kLanes];  // Row, column, (re, im); then the lane.
};

// out = a b.
void Multiply(const Block& a, const Block& b, Block& out);
// sum += a b^+.
void AddTimesAdjoint(const Block& a, const Block& b, Block& sum);
// sum += a^+ b.
void AddAdjointTimes(const Block& a, const Block& b, Block& sum);
// Re tr (a b^+), summed over the lanes.
double SumRealOverlap(const Block& a, const Block& b);
// Lane n of `out` is lane n ^ flip of `in`.
void FlipLanes(const Block& in, int flip, Block& out);

// Reflects `link` in each SU(2) subgroup, keeping Re tr (link staple).
void Overrelax(const Block& staple, Block& link);

// Names the random numbers of one update.
struct RandomStream {
  Words key;
  uint32_t site_low[kLanes];  // The global site of each lane.
  uint32_t site_high[kLanes];
};

// Redraws `link` in each SU(2) subgroup with weight exp(beta Re tr (link staple) / 3), and then
// removes the rounding errors that have taken it off SU(3).
void Heatbath(const Block& staple, float beta, const RandomStream& random, Block& link);

}  // namespace quarkd::heatbath
