// 3x3 complex matrices for host code that makes or checks links. Everything is straight-line
// arithmetic, so a loop that calls it can be vectorised; std::complex would branch on NaN.
#pragma once

#include <cmath>
#include <complex>

namespace quarkd::su3 {

template <typename Real>
struct Complex {
  Real re;
  Real im;

  friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend Complex operator*(Real a, Complex b) { return {a * b.re, a * b.im}; }
  friend Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  friend Complex Conj(Complex a) { return {a.re, -a.im}; }
  friend Real SquaredNorm(Complex a) { return a.re * a.re + a.im * a.im; }
};

template <typename Real>
struct Row {
  Complex<Real> x, y, z;

  friend Row operator+(const Row& a, const Row& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
  friend Row operator-(const Row& a, const Row& b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
  template <typename Factor>
  friend Row operator*(Factor a, const Row& b) {
    return {a * b.x, a * b.y, a * b.z};
  }
  friend Row Conj(const Row& a) { return {Conj(a.x), Conj(a.y), Conj(a.z)}; }
  // The sum of a conj(b).
  friend Complex<Real> Dot(const Row& a, const Row& b) {
    return a.x * Conj(b.x) + a.y * Conj(b.y) + a.z * Conj(b.z);
  }
  friend Row Normalised(const Row& a) { return (1 / std::sqrt(Dot(a, a).re)) * a; }
  // The row that completes two orthonormal ones to an SU(3) matrix.
  friend Row ThirdRow(const Row& a, const Row& b) {
    return Conj(Row{a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x});
  }
};

template <typename Real>
struct Matrix {
  Row<Real> x, y, z;

  friend Matrix operator+(const Matrix& a, const Matrix& b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z};
  }
  friend Matrix operator*(const Matrix& a, const Matrix& b) {
    const auto times_b = [&](const Row<Real>& r) { return r.x * b.x + r.y * b.y + r.z * b.z; };
    return {times_b(a.x), times_b(a.y), times_b(a.z)};
  }
  friend Matrix Adjoint(const Matrix& a) {
    return {Conj(Row<Real>{a.x.x, a.y.x, a.z.x}), Conj(Row<Real>{a.x.y, a.y.y, a.z.y}),
            Conj(Row<Real>{a.x.z, a.y.z, a.z.z})};
  }
  friend Complex<Real> Determinant(const Matrix& a) { return Dot(a.z, ThirdRow(a.x, a.y)); }
  friend Real RealTrace(const Matrix& a) { return a.x.x.re + a.y.y.re + a.z.z.re; }
  // Re tr (a b^+).
  friend Real RealOverlap(const Matrix& a, const Matrix& b) {
    return Dot(a.x, b.x).re + Dot(a.y, b.y).re + Dot(a.z, b.z).re;
  }
  // Gram-Schmidt on the first two rows. NaN if they are linearly dependent.
  friend Matrix Reunitarised(const Matrix& a) {
    const Row<Real> first = Normalised(a.x);
    const Row<Real> second = Normalised(a.y - Dot(a.y, first) * first);
    return {first, second, ThirdRow(first, second)};
  }
};

// From and to nine row-major numbers.
inline Matrix<double> Load(const std::complex<double>* link) {
  const auto at = [&](int i) { return Complex<double>{link[i].real(), link[i].imag()}; };
  return {{at(0), at(1), at(2)}, {at(3), at(4), at(5)}, {at(6), at(7), at(8)}};
}

inline void Store(const Matrix<double>& m, std::complex<double>* link) {
  const auto put = [](const Row<double>& row, std::complex<double>* out) {
    out[0] = {row.x.re, row.x.im};
    out[1] = {row.y.re, row.y.im};
    out[2] = {row.z.re, row.z.im};
  };
  put(m.x, link);
  put(m.y, link + 3);
  put(m.z, link + 6);
}

}  // namespace quarkd::su3
