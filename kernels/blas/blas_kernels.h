// The kernels behind BlasPass. They see a field as a run of chunks, whatever its lattice.
#pragma once

#include "kernels/runtime/lanes.h"

namespace quarkd {

// The result of a reduction. It stays in backend memory.
using Scalar = Complex<double>;

// factor * (above[0] / below[0]) * (above[1] / below[1]), over what is set. A ratio
// with a zero denominator is zero, so a column that has nothing left to solve stays finite.
struct Coefficient {
  Scalar factor = {1, 0};
  const Scalar* above[2] = {};
  const Scalar* below[2] = {};
};

// One task per coefficient.
struct EvaluateCoefficients {
  Scalar* values;
  const Coefficient* coefficients;

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    const Coefficient& coefficient = coefficients[task];
    Scalar value = coefficient.factor;
    for (int i = 0; i < 2 && coefficient.above[i] != nullptr; ++i) {
      const Scalar below = coefficient.below[i] != nullptr ? *coefficient.below[i] : Scalar{1, 0};
      const double norm2 = Norm2(below);
      value = value * Scaled(*coefficient.above[i] * Conj(below), norm2 == 0 ? 0 : 1 / norm2);
    }
    values[task] = value;
  }
};

// With `out`: the sum of `terms` inputs times their coefficients. Without: the inner product of
// two inputs, as reduction number `sum`.
struct BlasStep {
  void* out;
  int first_term;
  int terms;
  int sum;
};

// A task runs all the steps of one column on one segment, which stays in cache between them.
template <class Stored>
struct RunBlasSteps {
  using Real = ComputedAs<Stored>;
  static constexpr int kSegmentChunks = 48;

  const BlasStep* steps;
  const int* first_step;  // Per column, and one past the last.
  const void* const* inputs;
  const Scalar* coefficients;
  Scalar* partial_sums;  // [sum][task in its column]
  int64_t chunks;
  int64_t tasks_per_column;

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    using L = typename Target::template LanesOf<Real>;
    // SIMD lanes walk a segment from end to end. Threads take one lane of each of its chunks.
    constexpr int kSharers = L::kWidth == 1 ? kChunk : 1;
    const int64_t column = task / tasks_per_column;
    const int64_t piece = task % tasks_per_column;
    const int64_t first_chunk = piece / kSharers * kSegmentChunks;
    const int64_t begin = first_chunk * kChunkReals + RealIndex<Stored>(piece % kSharers);
    const int64_t end = Min(chunks, first_chunk + kSegmentChunks) * kChunkReals;
    for (int s = first_step[column]; s < first_step[column + 1]; ++s) {
      const BlasStep step = steps[s];
      if (step.out != nullptr) {
        Combine<L, kChunk / kSharers>(step, begin, end);
      } else {
        partial_sums[step.sum * tasks_per_column + piece] =
            Dot<L, kChunk / kSharers>(step, begin, end);
      }
    }
  }

  template <class L>
  QUARKD_INLINE static typename L::Value LoadAhead(const void* field, int64_t at) {
    const Stored* here = static_cast<const Stored*>(field) + at;
    L::Prefetch(here + kSegmentChunks * kChunkReals);
    if (!kIsHalf<Stored>) L::Prefetch(here + kSegmentChunks * kChunkReals + kChunk);
    return L::Load(here);
  }

  template <class L, int Span>
  QUARKD_INLINE void Combine(const BlasStep& step, int64_t begin, int64_t end) const {
    for (int64_t at = begin; at < end; at += kChunkReals) {
      typename L::Value sum[Span / L::kWidth] = {};
      for (int term = step.first_term; term < step.first_term + step.terms; ++term) {
        const Complex<Real> coefficient = {static_cast<Real>(coefficients[term].re),
                                           static_cast<Real>(coefficients[term].im)};
        QUARKD_UNROLL
        for (int i = 0; i < Span / L::kWidth; ++i) {
          const auto input = LoadAhead<L>(inputs[term], at + RealIndex<Stored>(i * L::kWidth));
          sum[i] = MulAdd(coefficient, input, sum[i]);
        }
      }
      QUARKD_UNROLL
      for (int i = 0; i < Span / L::kWidth; ++i) {
        L::Store(static_cast<Stored*>(step.out) + at + RealIndex<Stored>(i * L::kWidth), sum[i]);
      }
    }
  }

  template <class L, int Span>
  QUARKD_INLINE Scalar Dot(const BlasStep& step, int64_t begin, int64_t end) const {
    const void* left = inputs[step.first_term];
    const void* right = inputs[step.first_term + 1];
    typename L::Value straight = {};  // Four sums, so that the additions overlap.
    typename L::Value crossed = {};
    for (int64_t at = begin; at < end; at += kChunkReals) {
      QUARKD_UNROLL
      for (int lane = 0; lane < Span; lane += L::kWidth) {
        const auto a = LoadAhead<L>(left, at + RealIndex<Stored>(lane));
        const auto b = LoadAhead<L>(right, at + RealIndex<Stored>(lane));
        straight = {straight.re + a.re * b.re, straight.im + a.im * b.im};
        crossed = {crossed.re + a.re * b.im, crossed.im + a.im * b.re};
      }
    }
    return {L::Sum(straight.re + straight.im), L::Sum(crossed.re - crossed.im)};
  }
};

// Adds runs of partial sums in a fixed order. One task per run.
struct FoldSums {
  static constexpr int kRun = 64;

  Scalar* folded;
  const Scalar* partial_sums;
  int64_t length;  // Partial sums per reduction.

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    const int64_t runs = CeilDiv(length, kRun);
    const Scalar* values = partial_sums + task / runs * length;
    const int64_t first = task % runs * kRun;
    Scalar sum = {0, 0};
    for (int64_t i = first; i < Min(length, first + kRun); ++i) sum = sum + values[i];
    folded[task] = sum;
  }
};

// One task per reduction.
struct ScatterSums {
  Scalar* const* destinations;
  const Scalar* sums;

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    *destinations[task] = sums[task];
  }
};

// The scalars of a GCR recurrence with directions z and orthogonalised images q. Step k has
// q_i^+ A z_k for i < k, then |q_k|^2, then q_k^+ r.
struct GcrScalars {
  Scalar* values;
  int steps;

  QUARKD_INLINE static int Overlap(int i, int k) { return 1 + k * (k + 3) / 2 + i; }
  QUARKD_INLINE static int Norm2(int k) { return Overlap(k, k); }
  QUARKD_INLINE static int Projection(int k) { return Overlap(k + 1, k); }
};

// Replaces each projection by the weight of its direction in the solution. One task per column.
struct BackSubstitute {
  const GcrScalars* columns;

  template <class Target>
  QUARKD_INLINE void Run(int64_t column) const {
    using At = GcrScalars;
    Scalar* values = columns[column].values;
    const int steps = columns[column].steps;
    for (int k = steps - 1; k >= 0; --k) {
      Scalar sum = values[At::Projection(k)];
      for (int j = k + 1; j < steps; ++j) {
        sum = MulAdd(Negated(values[At::Overlap(k, j)]), values[At::Projection(j)], sum);
      }
      const double norm2 = values[At::Norm2(k)].re;
      values[At::Projection(k)] = Scaled(sum, norm2 == 0 ? 0 : 1 / norm2);
    }
  }
};

// out = in, or out += in, across precisions. A task takes `elements` complex numbers: whole chunks
// with SIMD lanes, and one with threads.
template <class To, class From>
struct ConvertField {
  To* out;
  const From* in;
  int elements;
  bool accumulate;

  template <class Target>
  QUARKD_INLINE void Run(int64_t task) const {
    using Wide = std::conditional_t<sizeof(To) + sizeof(From) == 12, double, float>;
    constexpr int kWidth = Target::template LanesOf<Wide>::kWidth;
    using In = Lanes<ComputedAs<From>, kWidth>;
    using Out = Lanes<ComputedAs<To>, kWidth>;
    for (int64_t i = task * elements; i < (task + 1) * elements; i += kWidth) {
      const auto read = In::Load(in + RealIndex<From>(i));
      const typename Out::Value value = {Out::Cast(read.re), Out::Cast(read.im)};
      To* to = out + RealIndex<To>(i);
      Out::Store(to, accumulate ? Out::Load(to) + value : value);
    }
  }
};

}  // namespace quarkd
