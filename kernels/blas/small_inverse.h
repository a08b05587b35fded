// The inverse of one small dense matrix, for kernels that hold a matrix per task.
#pragma once

#include "kernels/runtime/lanes.h"

namespace quarkd {

// Gauss-Jordan elimination with partial pivoting, in place. A row is a run of chunks with zero
// padding, and L spans it. Returns false if a pivot is not above `threshold` times the largest
// entry.
template <class L, int MaxSize, class Real>
QUARKD_INLINE bool InvertInPlace(Real* matrix, int size, Real threshold) {
  using One = OneLane<Real>;
  const int64_t stride = 2 * RoundUp(size, kChunk);
  Real largest = 0;
  for (int row = 0; row < size; ++row) {
    for (int j = 0; j < size; ++j) {
      const Real entry = Norm2(One::Load(matrix + row * stride + RealIndex(j)));
      largest = entry > largest ? entry : largest;
    }
  }
  int pivots[MaxSize];
  for (int k = 0; k < size; ++k) {
    Real* column = matrix + RealIndex(k);
    Real best = 0;
    pivots[k] = k;
    for (int row = k; row < size; ++row) {
      const Real entry = Norm2(One::Load(column + row * stride));
      if (entry > best) {
        best = entry;
        pivots[k] = row;
      }
    }
    if (!(best > threshold * threshold * largest)) return false;

    Real* top = matrix + k * stride;
    Real* chosen = matrix + pivots[k] * stride;
    const Complex<Real> inverse = Scaled(Conj(One::Load(chosen + RealIndex(k))), 1 / best);
    One::Store(chosen + RealIndex(k), {1, 0});
    for (int j = 0; j < size; j += L::kWidth) {
      const auto entry = L::Load(chosen + RealIndex(j));
      L::Store(chosen + RealIndex(j), L::Load(top + RealIndex(j)));
      L::Store(top + RealIndex(j), MulAdd(inverse, entry, typename L::Value{}));
    }
    for (int row = 0; row < size; ++row) {
      if (row == k) continue;
      Real* target = matrix + row * stride;
      const Complex<Real> factor = Scaled(One::Load(target + RealIndex(k)), -1);
      for (int j = 0; j < size; j += L::kWidth) {
        Real* at = target + RealIndex(j);
        L::Store(at, MulAdd(factor, L::Load(top + RealIndex(j)), L::Load(at)));
      }
      One::Store(target + RealIndex(k), factor * inverse);
    }
  }
  for (int k = size - 1; k >= 0; --k) {
    for (int row = 0; row < size && pivots[k] != k; ++row) {
      Real* a = matrix + row * stride + RealIndex(k);
      Real* b = matrix + row * stride + RealIndex(pivots[k]);
      const Complex<Real> kept = One::Load(a);
      One::Store(a, One::Load(b));
      One::Store(b, kept);
    }
  }
  return true;
}

}  // namespace quarkd
