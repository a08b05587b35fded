// Links in 18, 12 or 8 reals, for iterations in single precision and below.
//
// A link of the hopping term is f U, where f holds the weight of its axis and, if it leaves the
// lattice, the boundary phase. Where U is in SU(3):
//
//   12 reals are the first two rows. The third is conj(row 0 x row 1) f / conj(f)^2.
//   8 reals are the stereographic coordinates of U's first row, a point on the 5-sphere, and of its
//   second row on the 3-sphere orthogonal to that. Decoding needs no root and no sine.
#pragma once

#include "kernels/dirac/link_kernels.h"

namespace quarkd {

struct LinkFormat {
  int components = kMatrixComponents;   // Complex numbers per link: 9, 6 or 4.
  const uint32_t* crossings = nullptr;  // Per slot, a bit for each direction that leaves.
  // Per direction, for a link that stays and one that leaves.
  Complex<float> factors[kDirections][2] = {};
  Complex<float> third_row_factors[kDirections][2] = {};

  // Turns the stored numbers, at the start of `link`, into its nine entries.
  template <class L>
  QUARKD_INLINE void Expand(typename L::Value* link, uint32_t slot, int direction) const {
    if (components == kMatrixComponents) return;
    if (components == 4) ExpandRows<L>(link, Pick<L>(factors, slot, direction));
    const auto factor = Pick<L>(third_row_factors, slot, direction);
    QUARKD_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3;
      const int k = (i + 2) % 3;
      link[6 + i] = Conj(MulAdd(Negated(link[k]), link[3 + j], link[j] * link[3 + k])) * factor;
    }
  }

  template <class L>
  QUARKD_INLINE typename L::Value Pick(const Complex<float> (&table)[kDirections][2], uint32_t slot,
                                       int direction) const {
    return L::Where(crossings + slot, direction, table[direction][1], table[direction][0]);
  }

  // Stored are (p, q), z1, z2 and y. With n = 1 + p^2 + |z|^2, row 0 is 2 (1 + ip, z) / n -
  // (1,0,0), and likewise beta from q and y. Row 1 is (0, beta) - (beta . conj(a1, a2)) (1 + ip, z)
  // / (1 - ip).
  template <class L>
  QUARKD_INLINE static void ExpandRows(typename L::Value* link, const typename L::Value& factor) {
    using Value = typename L::Value;
    const auto p = link[0].re;
    const auto q = link[0].im;
    const auto one = typename L::Vector{} + 1;
    const Value ray[3] = {{one, p}, link[1], link[2]};
    const auto height = Norm2(ray[0]);
    const auto reach = 2 / (height + Norm2(ray[1]) + Norm2(ray[2]));
    const auto second_reach = 2 / (one + q * q + Norm2(link[3]));
    const Value beta[3] = {{}, {second_reach - 1, second_reach * q}, Scaled(link[3], second_reach)};
    const Value overlap = ConjMulAdd(ray[1], beta[1], Conj(ray[2]) * beta[2]);
    const Value along = Scaled(overlap * ray[0], -reach / height);
    QUARKD_UNROLL
    for (int i = 0; i < 3; ++i) {
      Value first = Scaled(ray[i], reach);
      if (i == 0) first.re -= 1;
      link[i] = first * factor;
      link[3 + i] = MulAdd(along, ray[i], beta[i]) * factor;
    }
  }
};

// Writes the links in `format`, and sets *lossy if that changes any by more than rounding: it is
// then not in SU(3), or lies at a pole of the coordinates. One task per site.
struct CompressLinks {
  static constexpr double kTolerance = 4e-6;  // Files in single precision come to about 1e-6.

  float* compressed;
  const double* links;
  const int32_t* slots;
  LinkFormat format;
  int* lossy;

  template <class Target>
  QUARKD_INLINE void Run(int64_t site) const {
    using One = OneLane<float>;
    const uint32_t slot = slots[site];
    float* out = compressed + SlotOffset<float>(slot, kDirections * format.components);
    const double* in = links + SlotOffset<kLinkComponents>(slot);
    for (int direction = 0; direction < kDirections; ++direction) {
      Complex<double> link[kMatrixComponents];
      Complex<double> packed[6];
      for (int i = 0; i < kMatrixComponents; ++i, in += kChunkReals) {
        link[i] = OneLane<double>::Load(in);
        if (i < 6) packed[i] = link[i];
      }
      const Complex<float> factor = format.Pick<One>(format.factors, slot, direction);
      if (format.components == 4) Project(packed, {factor.re, factor.im});

      Complex<float> decoded[kMatrixComponents] = {};
      for (int i = 0; i < format.components; ++i, out += kChunkReals) {
        decoded[i] = {One::Cast(packed[i].re), One::Cast(packed[i].im)};
        One::Store(out, decoded[i]);
      }
      format.Expand<One>(decoded, slot, direction);
      for (int i = 0; i < kMatrixComponents; ++i) {
        const Complex<double> error = {decoded[i].re - link[i].re, decoded[i].im - link[i].im};
        if (!(Norm2(error) <= kTolerance * kTolerance * Norm2(factor))) *lossy = 1;
      }
    }
  }

  // The inverse of ExpandRows.
  QUARKD_INLINE static void Project(Complex<double>* rows, const Complex<double>& factor) {
    for (int i = 0; i < 6; ++i) rows[i] = Scaled(rows[i] * Conj(factor), 1 / Norm2(factor));
    const double scale = InverseHeight(rows[0], Norm2(rows[1]) + Norm2(rows[2]));
    const Complex<double> ray[3] = {
        {1, scale * rows[0].im}, Scaled(rows[1], scale), Scaled(rows[2], scale)};
    Complex<double> along = {};
    for (int i = 0; i < 3; ++i) along = ConjMulAdd(ray[i], rows[3 + i], along);
    along = Scaled(along * Conj(ray[0]), -1 / Norm2(ray[0]));
    const Complex<double> beta[2] = {MulAdd(along, rows[1], rows[4]),
                                     MulAdd(along, rows[2], rows[5])};
    const double second_scale = InverseHeight(beta[0], Norm2(beta[1]));
    rows[0] = {ray[0].im, second_scale * beta[0].im};
    rows[1] = ray[1];
    rows[2] = ray[2];
    rows[3] = Scaled(beta[1], second_scale);
  }

  // 1 / (1 + Re first) for a unit vector, without cancellation near the pole.
  QUARKD_INLINE static double InverseHeight(const Complex<double>& first, double others_norm2) {
    return first.re >= 0 ? 1 / (1 + first.re)
                         : (1 - first.re) / (first.im * first.im + others_norm2);
  }
};

}  // namespace quarkd
