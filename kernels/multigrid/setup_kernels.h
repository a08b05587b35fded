// The kernels that only a multigrid setup needs.
#pragma once

#include "kernels/blas/small_inverse.h"
#include "kernels/lattice/site_kernels.h"
#include "kernels/multigrid/gather_product.h"

namespace quarkd {

inline constexpr int kMaxNullVectors = 96;

// The elements of one chirality of each aggregate, in a set of vectors.
struct BlockView {
  float* const* vectors;
  int count;
  Gather gather;
  int length;         // Entries per aggregate; a multiple of 16.
  bool whole_chunks;  // Whether every 16 entries are one chunk.

  // Between 16 entries of one vector and a chunk. Padding reads as zero.
  template <class L, bool ToChunk>
  QUARKD_INLINE void Move(float* chunk, int vector, int64_t item, int first) const {
    const int32_t* entries = gather.Entries(item / 2) + first;
    const int64_t base = gather.Base(item / 2, item % 2);
    if (ToChunk) {  // Aggregates are walked in order, and their elements are scattered.
      const int32_t ahead = entries[Min(2 * kChunk, length - 1 - first)];
      const float* later = vectors[vector] + RealIndex(base + (ahead & -kChunk));
      QUARKD_UNROLL
      for (int line = 0; line < 4; ++line) L::Prefetch(later + line * kChunk);
    }
    if (whole_chunks) {
      for (int i = 0; i < kChunk; i += L::kWidth) {
        MoveLanes<L, ToChunk>(chunk + i, vectors[vector] + RealIndex(base + entries[0]) + i);
      }
      return;
    }
    for (int i = 0; i < kChunk; ++i) {
      if (entries[i] >= 0) {
        MoveLanes<OneLane<float>, ToChunk>(chunk + i,
                                           vectors[vector] + RealIndex(base + entries[i]));
      } else if (ToChunk) {
        OneLane<float>::Store(chunk + i, {0, 0});
      }
    }
  }

  template <class L, bool ToChunk>
  QUARKD_INLINE static void MoveLanes(float* chunk, float* field) {
    L::Store(ToChunk ? chunk : field, L::Load(ToChunk ? field : chunk));
  }
};

// Modified Gram-Schmidt on each chirality of each aggregate, in place. Each of `workers` tasks
// takes its share of those items, through its own scratch.
struct OrthonormaliseBlocks {
  // A vector that loses more of its squared norm than this is orthogonalised again.
  static constexpr float kSafeFraction = 1e-3F;
  static constexpr int kMaxPasses = 4;

  BlockView blocks;
  float* scratch;
  int64_t items;
  int64_t workers;

  template <class Target>
  QUARKD_INLINE void Run(int64_t worker) const {
    using L = typename Target::template LanesOf<float>;
    const int64_t reals = 2 * blocks.length;
    float* basis = scratch + worker * blocks.count * reals;
    for (int64_t item = items * worker / workers; item < items * (worker + 1) / workers; ++item) {
      for (int v = 0; v < blocks.count; ++v) {
        float* vector = basis + v * reals;
        for (int i = 0; i < blocks.length; i += kChunk) {
          blocks.Move<L, true>(vector + 2 * i, v, item, i);
        }
        if (!(Dot<L>(vector, vector).re > 0)) Randomise(vector, item, v);
        for (int pass = 0; pass < kMaxPasses; ++pass) {
          const float before = Dot<L>(vector, vector).re;
          for (int u = 0; u < v; ++u) {
            const float* earlier = basis + u * reals;
            Update<L>(vector, 1, Scaled(Dot<L>(earlier, vector), -1), earlier);
          }
          const float after = Dot<L>(vector, vector).re;
          if (after > 0) {
            Update<L>(vector, 1 / __builtin_sqrtf(after), {0, 0}, vector);
            if (after > kSafeFraction * before) break;
          } else {
            Randomise(vector, item, v);
          }
        }
        for (int i = 0; i < blocks.length; i += kChunk) {
          blocks.Move<L, false>(vector + 2 * i, v, item, i);
        }
      }
    }
  }

  // Stands in for a vector that adds nothing to the basis, as on a free field.
  QUARKD_INLINE void Randomise(float* vector, int64_t item, int number) const {
    const int32_t* entries = blocks.gather.Entries(item / 2);
    const uint64_t stream = MixBits(item * kMaxNullVectors + number);
    for (int i = 0; i < blocks.length; ++i) {
      OneLane<float>::Store(vector + RealIndex(i),
                            entries[i] < 0 ? Complex<float>{} : NoiseAt(stream + i));
    }
  }

  template <class L>
  QUARKD_INLINE Complex<float> Dot(const float* left, const float* right) const {
    typename L::Value straight = {};
    typename L::Value crossed = {};
    for (int i = 0; i < blocks.length; i += L::kWidth) {
      const auto a = L::Load(left + RealIndex(i));
      const auto b = L::Load(right + RealIndex(i));
      straight = {straight.re + a.re * b.re, straight.im + a.im * b.im};
      crossed = {crossed.re + a.re * b.im, crossed.im + a.im * b.re};
    }
    return {L::Sum(straight.re + straight.im), L::Sum(crossed.re - crossed.im)};
  }

  // y = keep * y + factor * x
  template <class L>
  QUARKD_INLINE void Update(float* y, float keep, Complex<float> factor, const float* x) const {
    for (int i = 0; i < blocks.length; i += L::kWidth) {
      float* at = y + RealIndex(i);
      L::Store(at, MulAdd(factor, L::Load(x + RealIndex(i)), Scaled(L::Load(at), keep)));
    }
  }
};

// Lays block vectors out as the matrices of a GatherProduct: [vector][entry] to prolong, or
// conjugated and [entry][vector] to restrict. One task per 16 entries of an item.
struct PackBasis {
  BlockView blocks;
  float* matrices;
  bool restriction;

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    using L = typename Target::template LanesOf<float>;
    const int64_t item = task / (blocks.length / kChunk);
    const int first = task % (blocks.length / kChunk) * kChunk;
    if (!restriction) {
      for (int v = 0; v < blocks.count; ++v) {
        blocks.Move<L, true>(matrices + 2 * ((item * blocks.count + v) * blocks.length + first), v,
                             item, first);
      }
      return;
    }
    const int64_t rows = RoundUp(blocks.count, kChunk);
    float* out = matrices + 2 * (item * blocks.length + first) * rows;
    for (int first_vector = 0; first_vector < rows; first_vector += kChunk) {
      alignas(64) float tile[kChunk][kChunkReals] = {};
      for (int v = 0; v < Min(kChunk, blocks.count - first_vector); ++v) {
        blocks.Move<L, true>(tile[v], first_vector + v, item, first);
      }
      for (int i = 0; i < kChunk; ++i) {
        for (int v = 0; v < kChunk; ++v) {
          OneLane<float>::Store(out + 2 * (i * rows + first_vector) + v,
                                Conj(OneLane<float>::Load(&tile[v][i])));
        }
      }
    }
  }
};

// By gamma_5-hermiticity, a backward hop is gamma_5 F^+ gamma_5, where F is the forward hop of the
// site behind. One task per site of one part and matrix column.
struct ReflectHops {
  float* backward;
  const float* forward;  // On the other part.
  const float* ghosts;
  const int32_t* neighbours;  // As a coarse stencil keeps them.
  int64_t sites;
  int components;
  int direction;

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    using One = OneLane<float>;
    const int64_t rows = RoundUp(components, kChunk);
    const int column = task % components;
    const int64_t behind =
        neighbours[(task / components * kDirections + direction) * components] / rows;
    const float* from = (behind < sites ? forward : ghosts) +
                        2 * (behind < sites ? behind : behind - sites) * components * rows;
    for (int row = 0; row < components; ++row) {
      const bool mixed = (2 * row < components) != (2 * column < components);
      One::Store(
          backward + RealIndex(task * rows + row),
          Scaled(Conj(One::Load(from + RealIndex(row * rows + column))), mixed ? -1.0F : 1.0F));
    }
  }
};

// Inverts each site's matrix in place. One task per site. Sets *singular if one has no inverse.
struct InvertSiteMatrices {
  static constexpr float kThreshold = 1e-7F;

  float* matrices;
  int size;
  int* singular;

  template <class Target>
  QUARKD_INLINE void Run(int64_t site) const {
    using L = typename Target::template LanesOf<float>;
    float* matrix = matrices + site * size * 2 * RoundUp(size, kChunk);
    if (!InvertInPlace<L, 2 * kMaxNullVectors>(matrix, size, kThreshold)) *singular = 1;
  }
};

}  // namespace quarkd
