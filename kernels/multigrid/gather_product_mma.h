// GatherProduct on tensor cores, written against the warp interface of warp_emulator.h.
//
// A warp computes 16 rows of up to 16 columns with mma.m16n8k8. Each operand is split into two
// TF32 numbers, and three of their four products give single-precision accuracy.
//
// With group = lane / 4 and member = lane % 4, a thread holds
//   a[i]: row group + 8 (i % 2),  k = member + 4 (i / 2)
//   b[i]: k = member + 4 i,       column group
//   c[i]: row group + 8 (i / 2),  column 2 member + i % 2
#pragma once

#include "kernels/multigrid/gather_product.h"

#ifdef __CUDACC__
#define QUARKD_WARP_INLINE __device__ __forceinline__
#else
#define QUARKD_WARP_INLINE inline
#endif

namespace quarkd {

inline constexpr int kMmaRows = 16;
inline constexpr int kMmaColumns = 8;
inline constexpr int kMmaDepth = 8;
inline constexpr int kMmaColumnTiles = 2;

QUARKD_INLINE int64_t MmaProductWarps(const GatherProduct& product) {
  return product.items() * CeilDiv(product.rows, kMmaRows) *
         CeilDiv(product.column_count, kMmaColumns * kMmaColumnTiles);
}

template <int Size>
struct SplitFragment {
  float high[Size];
  float low[Size];

  template <class Warp>
  QUARKD_WARP_INLINE void Set(int i, float value) {
    high[i] = Warp::RoundToTf32(value);
    low[i] = Warp::RoundToTf32(value - high[i]);
  }
};

template <class Warp>
QUARKD_WARP_INLINE void AddSplitProduct(Warp& warp, float (&sum)[4], const SplitFragment<4>& a,
                                        const SplitFragment<2>& b) {
  warp.Mma(sum, a.low, b.high);
  warp.Mma(sum, a.high, b.low);
  warp.Mma(sum, a.high, b.high);
}

template <class Warp>
QUARKD_WARP_INLINE void RunMmaProduct(const GatherProduct& product, Warp& warp, int64_t index) {
  using One = OneLane<float>;
  const int group = warp.lane() / 4;
  const int member = warp.lane() % 4;
  const int64_t row_tiles = CeilDiv(product.rows, kMmaRows);
  const int64_t column_blocks = CeilDiv(product.column_count, kMmaColumns * kMmaColumnTiles);
  const int first_column = index % column_blocks * kMmaColumns * kMmaColumnTiles;
  const int first_row = index / column_blocks % row_tiles * kMmaRows;
  const int64_t item = index / column_blocks / row_tiles;
  const int64_t site = item / product.chiralities;
  const int chirality = item % product.chiralities;

  const int64_t matrix = item * product.matrix_stride + first_row + group;
  const int32_t* in_entries = product.in.Entries(site);
  const int64_t in_base = product.in.Base(site, chirality);
  const float* inputs[kMmaColumnTiles];
  QUARKD_UNROLL
  for (int tile = 0; tile < kMmaColumnTiles; ++tile) {
    const int column = first_column + tile * kMmaColumns + group;
    inputs[tile] = column < product.column_count ? product.columns[column].in : nullptr;
  }

  Complex<float[4]> sums[kMmaColumnTiles] = {};
  for (int first_k = 0; first_k < product.depth; first_k += kMmaDepth) {
    Complex<SplitFragment<4>> a;
    QUARKD_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int k = first_k + member + 4 * (i / 2);
      const auto entry = k < product.depth
                             ? product.Entry(matrix + k * product.reals_per_k() / 2 + 8 * (i % 2))
                             : Complex<float>{};
      a.re.Set<Warp>(i, entry.re);
      a.im.Set<Warp>(i, entry.im);
    }
    QUARKD_UNROLL
    for (int tile = 0; tile < kMmaColumnTiles; ++tile) {
      if (first_column + tile * kMmaColumns >= product.column_count) continue;
      Complex<SplitFragment<2>> b;
      SplitFragment<2> minus_b_im;
      QUARKD_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int k = first_k + member + 4 * i;
        const bool present = inputs[tile] != nullptr && k < product.depth && in_entries[k] >= 0;
        const auto entry = present ? One::Load(inputs[tile] + RealIndex(in_base + in_entries[k]))
                                   : Complex<float>{};
        b.re.Set<Warp>(i, entry.re);
        b.im.Set<Warp>(i, entry.im);
        minus_b_im.high[i] = -b.im.high[i];
        minus_b_im.low[i] = -b.im.low[i];
      }
      // Tensor cores truncate as they accumulate, so the long sum is kept outside them.
      Complex<float[4]> step = {};
      AddSplitProduct(warp, step.re, a.re, b.re);
      AddSplitProduct(warp, step.re, a.im, minus_b_im);
      AddSplitProduct(warp, step.im, a.re, b.im);
      AddSplitProduct(warp, step.im, a.im, b.re);
      QUARKD_UNROLL
      for (int i = 0; i < 4; ++i) {
        sums[tile].re[i] += step.re[i];
        sums[tile].im[i] += step.im[i];
      }
    }
  }

  const int32_t* out_entries = product.out.Entries(site);
  QUARKD_UNROLL
  for (int tile = 0; tile < kMmaColumnTiles; ++tile) {
    QUARKD_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + group + 8 * (i / 2);
      const int column = first_column + tile * kMmaColumns + 2 * member + i % 2;
      if (row >= product.rows || column >= product.column_count || out_entries[row] < 0) continue;
      product.Finish<One>(product.columns[column],
                          product.out.Base(site, chirality) + out_entries[row],
                          {sums[tile].re[i], sums[tile].im[i]});
    }
  }
}

}  // namespace quarkd
