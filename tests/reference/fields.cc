// Seeded test fields, gauge transformations and norms.
#include <cmath>
#include <numbers>
#include <random>

#include "tests/reference/algebra.h"
#include "tests/reference/wilson_reference.h"

namespace quarkd::reference {
namespace {

// Unit variance in each part. Box-Muller, as std::normal_distribution differs between libraries.
Complex Gaussian(std::mt19937_64& random) {
  const auto uniform = [&] { return static_cast<double>((random() >> 11) + 1) * 0x1p-53; };
  const double radius = std::sqrt(-2 * std::log(uniform()));
  return std::polar(radius, 2 * std::numbers::pi * uniform());
}

void NormaliseRow(ColourMatrix& m, int row) {
  const double norm = std::sqrt(std::norm(m(row, 0)) + std::norm(m(row, 1)) + std::norm(m(row, 2)));
  for (int j = 0; j < 3; ++j) m(row, j) /= norm;
}

ColourMatrix RandomSu3(std::mt19937_64& random, double disorder) {
  ColourMatrix m = ColourMatrix::Identity();
  for (Complex& entry : m.entries) entry += disorder * Gaussian(random);
  NormaliseRow(m, 0);
  Complex overlap = 0;
  for (int j = 0; j < 3; ++j) overlap += std::conj(m(0, j)) * m(1, j);
  for (int j = 0; j < 3; ++j) m(1, j) -= overlap * m(0, j);
  NormaliseRow(m, 1);
  for (int j = 0; j < 3; ++j) {
    const int k = (j + 1) % 3;
    const int l = (j + 2) % 3;
    m(2, j) = std::conj(m(0, k) * m(1, l) - m(0, l) * m(1, k));
  }
  return m;
}

std::vector<Complex> RandomMatrices(int64_t count, uint64_t seed, double disorder) {
  std::mt19937_64 random(seed);
  std::vector<Complex> matrices(9 * count);
  for (int64_t i = 0; i < count; ++i) RandomSu3(random, disorder).Store(matrices, i);
  return matrices;
}

}  // namespace

Links UnitLinks(const Extents& dims) {
  Links links(36 * SiteCount(dims));
  for (int64_t i = 0; i < 4 * SiteCount(dims); ++i) ColourMatrix::Identity().Store(links, i);
  return links;
}

Links RandomLinks(const Extents& dims, uint64_t seed, double disorder) {
  return RandomMatrices(4 * SiteCount(dims), seed, disorder);
}

double Plaquette(const Extents& dims, const Links& links) {
  double sum = 0;
  for (const Site& x : AllSites(dims)) {
    for (int mu = 0; mu < 4; ++mu) {
      for (int nu = mu + 1; nu < 4; ++nu) {
        const ColourMatrix loop = Loop(dims, links, x, {mu, +1}, {nu, +1});
        sum += (loop(0, 0) + loop(1, 1) + loop(2, 2)).real() / 3;
      }
    }
  }
  return sum / static_cast<double>(6 * SiteCount(dims));
}

Spinor RandomSpinor(const Extents& dims, uint64_t seed) {
  std::mt19937_64 random(seed);
  Spinor spinor(12 * SiteCount(dims));
  for (Complex& entry : spinor) entry = Gaussian(random);
  return spinor;
}

Spinor PointSource(const Extents& dims, const Site& site, int spin, int colour) {
  Spinor source(12 * SiteCount(dims));
  source[12 * IndexOf(dims, site) + 3 * spin + colour] = 1;
  return source;
}

Spinor Gamma5(const Spinor& in) {
  const SpinMatrix gamma5 = Gamma(0) * Gamma(1) * Gamma(2) * Gamma(3);
  Spinor out(in.size());
  for (size_t site = 0; site < in.size(); site += 12) {
    for (int i = 0; i < 12; ++i) {
      for (int s = 0; s < 4; ++s) out[site + i] += gamma5(i / 3, s) * in[site + 3 * s + i % 3];
    }
  }
  return out;
}

Transformation RandomTransformation(const Extents& dims, uint64_t seed) {
  return RandomMatrices(SiteCount(dims), seed, 10);
}

Links TransformLinks(const Extents& dims, const Transformation& g, const Links& links) {
  Links out(links.size());
  for (const Site& x : AllSites(dims)) {
    for (int mu = 0; mu < 4; ++mu) {
      const ColourMatrix here = ColourMatrix::Load(g, IndexOf(dims, x));
      const ColourMatrix ahead = ColourMatrix::Load(g, IndexOf(dims, Shifted(dims, x, mu, +1)));
      (here * Link(dims, links, x, mu) * Dagger(ahead)).Store(out, 4 * IndexOf(dims, x) + mu);
    }
  }
  return out;
}

Spinor TransformSpinor(const Transformation& g, const Spinor& in) {
  Spinor out(in.size());
  for (size_t site = 0; site < in.size() / 12; ++site) {
    for (int i = 0; i < 12; ++i) {
      for (int b = 0; b < 3; ++b) {
        out[12 * site + i] += g[9 * site + 3 * (i % 3) + b] * in[12 * site + 3 * (i / 3) + b];
      }
    }
  }
  return out;
}

Complex Dot(const std::vector<Complex>& a, const std::vector<Complex>& b) {
  Complex sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::conj(a[i]) * b.at(i);
  return sum;
}

double Norm(const std::vector<Complex>& a) { return std::sqrt(Dot(a, a).real()); }

double RelativeDistance(const std::vector<Complex>& a, const std::vector<Complex>& b) {
  if (a.size() != b.size()) return INFINITY;
  std::vector<Complex> difference = a;
  for (size_t i = 0; i < a.size(); ++i) difference[i] -= b[i];
  return Norm(difference) / Norm(b);
}

}  // namespace quarkd::reference
