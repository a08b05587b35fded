// The one kernel behind every form of the Wilson and clover operators. On the sites of one parity,
//
//   out = after * (hop * Hop(in) + site * before * x) + factors[0] * y[0] + factors[1] * y[1]
//
// where `before` and `after` are clover blocks or absent, and the links carry the weights and
// phases. `out` may be x or a y.
#pragma once

#include "kernels/dirac/clover_kernels.h"

namespace quarkd {

template <class Real>
struct WilsonColumn {
  Real* out;
  const Real* in;  // Any of these may be null, in all columns at once.
  const Real* ghosts;
  const Real* x;
  const Real* y[2];
};

template <class Real>
struct WilsonKernel {
  const WilsonColumn<Real>* columns;
  int column_count;
  const Real* links;
  const Real* before;
  const Real* after;
  NeighbourTable neighbours;
  Real hop;
  Real site;
  Real factors[2];
  unsigned directions;  // One bit each.
  bool adjoint;
  // With SIMD lanes a task sweeps a tile of bricks, a few columns at a time: the tile's links stay
  // in the L2 cache, and a brick's in L1. With threads a task is one site of one column.
  int tile_bricks;
  int columns_together;

  QUARKD_INLINE int64_t Tasks(int lane_count) const {
    return lane_count == 1 ? RoundUp(neighbours.slots, kWarp) * column_count
                           : CeilDiv(neighbours.slots, tile_bricks * kChunk);
  }

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    using L = typename Target::template LanesOf<Real>;
    if constexpr (L::kWidth == 1) {
      // Neighbouring warps take the same sites of different columns, and share their links.
      const int64_t warp = task / kWarp;
      const int32_t slot = warp / column_count * kWarp + task % kWarp;
      if (slot < neighbours.slots) RunGroup<L>(columns[warp % column_count], slot);
    } else {
      const int32_t begin = task * tile_bricks * kChunk;
      const int32_t end = Min(neighbours.slots, begin + tile_bricks * kChunk);
      for (int first = 0; first < column_count; first += columns_together) {
        for (int32_t slot = begin; slot < end; slot += L::kWidth) {
          for (int c = first; c < Min(column_count, first + columns_together); ++c) {
            RunGroup<L>(columns[c], slot);
          }
        }
      }
    }
  }

  template <class L>
  QUARKD_INLINE void RunGroup(const WilsonColumn<Real>& column, int32_t slot) const {
    using Value = typename L::Value;
    Value sum[kSpinorComponents] = {};
    if (column.in != nullptr) AddHops<L, 0>(sum, column, slot);

    QUARKD_UNROLL
    for (int chirality = 0; chirality < 2; ++chirality) {
      const int64_t at = SlotOffset<kSpinorComponents>(slot) + chirality * kBlockSize * kChunkReals;
      const int64_t block =
          SlotOffset<kCloverComponents>(slot) + chirality * kBlockComponents * kChunkReals;
      Value half[kBlockSize];
      Value product[kBlockSize];
      QUARKD_UNROLL
      for (int i = 0; i < kBlockSize; ++i) half[i] = Scaled(sum[chirality * kBlockSize + i], hop);
      if (before != nullptr) {
        Value x[kBlockSize];
        QUARKD_UNROLL
        for (int i = 0; i < kBlockSize; ++i) x[i] = L::Load(column.x + at + i * kChunkReals);
        MultiplyByBlock<L>(product, before + block, x);
        QUARKD_UNROLL
        for (int i = 0; i < kBlockSize; ++i) half[i] = half[i] + Scaled(product[i], site);
      } else if (column.x != nullptr) {
        AddScaled<L>(half, site, column.x + at);
      }
      if (after != nullptr) {
        MultiplyByBlock<L>(product, after + block, half);
        QUARKD_UNROLL
        for (int i = 0; i < kBlockSize; ++i) half[i] = product[i];
      }
      if (column.y[0] != nullptr) AddScaled<L>(half, factors[0], column.y[0] + at);
      if (column.y[1] != nullptr) AddScaled<L>(half, factors[1], column.y[1] + at);
      QUARKD_UNROLL
      for (int i = 0; i < kBlockSize; ++i) L::Store(column.out + at + i * kChunkReals, half[i]);
    }
  }

  template <class L>
  QUARKD_INLINE static void AddScaled(typename L::Value* half, Real factor, const Real* from) {
    QUARKD_UNROLL
    for (int i = 0; i < kBlockSize; ++i) {
      half[i] = half[i] + Scaled(L::Load(from + i * kChunkReals), factor);
    }
  }

  // Adds the hops with projectors from number `Projector` on: 1 - gamma_mu is number 2 mu, and
  // 1 + gamma_mu follows it. The adjoint pairs each with the opposite direction.
  template <class L, int Projector>
  QUARKD_INLINE void AddHops(typename L::Value* sum, const WilsonColumn<Real>& column,
                             int32_t slot) const {
    constexpr int kMu = Projector / 2;
    constexpr int kSign = Projector % 2 == 0 ? 2 : 0;  // As a power of i.
    const int direction = Projector ^ static_cast<int>(adjoint);
    if ((directions >> direction & 1) != 0) {
      const NeighbourReader<L, kSpinorComponents, Real> psi(neighbours, slot, direction, column.in,
                                                            column.ghosts);
      const Real* link =
          links + SlotOffset<kLinkComponents>(slot) + direction * kMatrixComponents * kChunkReals;
      // A projector has rank two: each upper spin also fixes one lower spin.
      QUARKD_UNROLL
      for (int upper = 0; upper < 2; ++upper) {
        const int lower = GammaColumn(kMu, upper);
        typename L::Value projected[3];
        QUARKD_UNROLL
        for (int c = 0; c < 3; ++c) {
          projected[c] =
              AddRotated(psi[upper * 3 + c], kSign + GammaPower(kMu, upper), psi[lower * 3 + c]);
        }
        QUARKD_UNROLL
        for (int row = 0; row < 3; ++row) {
          auto moved = L::Load(link + row * 3 * kChunkReals) * projected[0];
          moved = MulAdd(L::Load(link + (row * 3 + 1) * kChunkReals), projected[1], moved);
          moved = MulAdd(L::Load(link + (row * 3 + 2) * kChunkReals), projected[2], moved);
          sum[upper * 3 + row] = sum[upper * 3 + row] + moved;
          sum[lower * 3 + row] =
              AddRotated(sum[lower * 3 + row], kSign + GammaPower(kMu, lower), moved);
        }
      }
    }
    if constexpr (Projector + 1 < kDirections) AddHops<L, Projector + 1>(sum, column, slot);
  }
};

}  // namespace quarkd
