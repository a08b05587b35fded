// Small dense matrices, the gamma basis and site arithmetic, private to the reference library.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/reference/wilson_reference.h"

namespace quarkd::reference {

inline constexpr Complex kI(0, 1);

template <int N>
struct Matrix {
  std::array<Complex, N * N> entries{};

  Complex& operator()(int row, int column) { return entries[row * N + column]; }
  const Complex& operator()(int row, int column) const { return entries[row * N + column]; }

  static Matrix Identity() {
    Matrix one;
    for (int i = 0; i < N; ++i) one(i, i) = 1;
    return one;
  }
  // Matrix number `index` of a field.
  static Matrix Load(const std::vector<Complex>& field, int64_t index) {
    Matrix m;
    for (int i = 0; i < N * N; ++i) m.entries[i] = field[index * N * N + i];
    return m;
  }
  void Store(std::vector<Complex>& field, int64_t index) const {
    for (int i = 0; i < N * N; ++i) field[index * N * N + i] = entries[i];
  }

  friend Matrix operator+(Matrix a, const Matrix& b) {
    for (int i = 0; i < N * N; ++i) a.entries[i] += b.entries[i];
    return a;
  }
  friend Matrix operator*(Complex factor, Matrix a) {
    for (Complex& entry : a.entries) entry *= factor;
    return a;
  }
  friend Matrix operator-(const Matrix& a, const Matrix& b) { return a + Complex(-1) * b; }
  friend Matrix operator*(const Matrix& a, const Matrix& b) {
    Matrix product;
    for (int i = 0; i < N; ++i) {
      for (int j = 0; j < N; ++j) {
        for (int k = 0; k < N; ++k) product(i, j) += a(i, k) * b(k, j);
      }
    }
    return product;
  }
  friend Matrix Dagger(const Matrix& a) {
    Matrix dagger;
    for (int i = 0; i < N; ++i) {
      for (int j = 0; j < N; ++j) dagger(i, j) = std::conj(a(j, i));
    }
    return dagger;
  }
};

using ColourMatrix = Matrix<3>;
using SpinMatrix = Matrix<4>;

// The DeGrand-Rossi basis.
inline SpinMatrix Gamma(int mu) {
  const Complex i = kI;
  // clang-format off
  const std::array<SpinMatrix, 4> gamma = {
      SpinMatrix{{0, 0, 0,  i,   0, 0, i,  0,    0, -i, 0, 0,   -i, 0, 0, 0}},
      SpinMatrix{{0, 0, 0, -1,   0, 0, 1,  0,    0,  1, 0, 0,   -1, 0, 0, 0}},
      SpinMatrix{{0, 0, i,  0,   0, 0, 0, -i,   -i,  0, 0, 0,    0, i, 0, 0}},
      SpinMatrix{{0, 0, 1,  0,   0, 0, 0,  1,    1,  0, 0, 0,    0, 1, 0, 0}}};
  // clang-format on
  return gamma[mu];
}

// The factor in front of H_mu.
inline double HoppingFactor(const WilsonParameters& parameters, int mu) {
  return mu == 3 ? 1 : parameters.nu / parameters.xi;
}

inline int64_t SiteCount(const Extents& dims) {
  return int64_t{dims[0]} * dims[1] * dims[2] * dims[3];
}

inline int64_t IndexOf(const Extents& dims, const Site& x) {
  int64_t index = 0;
  for (int mu = 3; mu >= 0; --mu) index = index * dims[mu] + x[mu];
  return index;
}

// Every site, in natural order.
inline std::vector<Site> AllSites(const Extents& dims) {
  std::vector<Site> sites;
  for (int t = 0; t < dims[3]; ++t) {
    for (int z = 0; z < dims[2]; ++z) {
      for (int y = 0; y < dims[1]; ++y) {
        for (int x = 0; x < dims[0]; ++x) sites.push_back({x, y, z, t});
      }
    }
  }
  return sites;
}

// `sign` is +1 or -1.
inline Site Shifted(const Extents& dims, Site x, int mu, int sign) {
  x[mu] = (x[mu] + sign + dims[mu]) % dims[mu];
  return x;
}

inline ColourMatrix Link(const Extents& dims, const Links& links, const Site& x, int mu) {
  return ColourMatrix::Load(links, 4 * IndexOf(dims, x) + mu);
}

struct Step {
  int mu;
  int sign;
};

// The product of links round the plaquette that leaves x by step a and then turns into step b.
inline ColourMatrix Loop(const Extents& dims, const Links& links, Site x, Step a, Step b) {
  ColourMatrix product = ColourMatrix::Identity();
  for (const Step step : {a, b, Step{a.mu, -a.sign}, Step{b.mu, -b.sign}}) {
    const Site next = Shifted(dims, x, step.mu, step.sign);
    product = product * (step.sign > 0 ? Link(dims, links, x, step.mu)
                                       : Dagger(Link(dims, links, next, step.mu)));
    x = next;
  }
  return product;
}

}  // namespace quarkd::reference
