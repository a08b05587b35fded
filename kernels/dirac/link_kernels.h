// Kernels that turn a gauge field into the links of a hopping term.
//
// The hopping term keeps eight links at each site, one per direction, so that it reads no
// neighbour's link: U_mu(x) forward, and U_mu(x - mu)^+ backward.
#pragma once

#include "kernels/lattice/neighbours.h"

namespace quarkd {

inline constexpr int kMatrixComponents = 9;  // row * 3 + column
inline constexpr int kGaugeComponents = 4 * kMatrixComponents;
inline constexpr int kLinkComponents = kDirections * kMatrixComponents;

// One task per group of sites of one parity.
struct DoubleLinks {
  double* links;
  const double* gauge;
  const double* other_gauge;  // On the other parity.
  const double* ghosts;
  NeighbourTable neighbours;

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    using L = typename Target::template LanesOf<double>;
    const int32_t slot = task * L::kWidth;
    const double* own = gauge + SlotOffset<kGaugeComponents>(slot);
    for (int mu = 0; mu < 4; ++mu) {
      const NeighbourReader<L, kGaugeComponents, double> behind(neighbours, slot, 2 * mu + 1,
                                                                other_gauge, ghosts);
      double* forward =
          links + SlotOffset<kLinkComponents>(slot) + 2 * mu * kMatrixComponents * kChunkReals;
      double* backward = forward + kMatrixComponents * kChunkReals;
      for (int i = 0; i < kMatrixComponents; ++i) {
        const int transposed = i % 3 * 3 + i / 3;
        L::Store(forward + i * kChunkReals,
                 L::Load(own + (mu * kMatrixComponents + i) * kChunkReals));
        L::Store(backward + i * kChunkReals, Conj(behind[mu * kMatrixComponents + transposed]));
      }
    }
  }
};

// Multiplies each link by its axis's hopping weight, and by its direction's phase where it leaves
// the local lattice. One task per site.
struct ScaleLinks {
  double* links;
  const int32_t* slots;
  int dims[4];
  double weights[4];
  Complex<double> phases[kDirections];

  template <class Target>
  QUARKD_INLINE void Run(int64_t site) const {
    using One = OneLane<double>;
    double* link = links + SlotOffset<kLinkComponents>(slots[site]);
    for (int mu = 0; mu < 4; site /= dims[mu++]) {
      for (int backward = 0; backward < 2; ++backward) {
        const bool leaves = site % dims[mu] == (backward != 0 ? 0 : dims[mu] - 1);
        const auto factor =
            Scaled(leaves ? phases[2 * mu + backward] : Complex<double>{1, 0}, weights[mu]);
        for (int i = 0; i < kMatrixComponents; ++i, link += kChunkReals) {
          One::Store(link, One::Load(link) * factor);
        }
      }
    }
  }
};

}  // namespace quarkd
