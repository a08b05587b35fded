// The reference operator, and its inverse on unit links.
#include <cmath>
#include <numbers>

#include "tests/reference/algebra.h"
#include "tests/reference/wilson_reference.h"

namespace quarkd::reference {
namespace {

using SiteMatrix = Matrix<12>;  // Row and column are 3 * spin + colour.

SiteMatrix Kronecker(const SpinMatrix& spin, const ColourMatrix& colour) {
  SiteMatrix product;
  for (int i = 0; i < 12; ++i) {
    for (int j = 0; j < 12; ++j) product(i, j) = spin(i / 3, j / 3) * colour(i % 3, j % 3);
  }
  return product;
}

ColourMatrix FieldStrength(const Extents& dims, const Links& links, const Site& x, int mu, int nu) {
  const ColourMatrix q =
      Loop(dims, links, x, {mu, +1}, {nu, +1}) + Loop(dims, links, x, {nu, +1}, {mu, -1}) +
      Loop(dims, links, x, {mu, -1}, {nu, -1}) + Loop(dims, links, x, {nu, -1}, {mu, +1});
  return Complex(1.0 / 8) * (q - Dagger(q));
}

SiteMatrix LocalTerm(const Extents& dims, const Links& links, const WilsonParameters& parameters,
                     const Site& x) {
  const double diagonal = parameters.mass + 1 + 3 * parameters.nu / parameters.xi;
  SiteMatrix local = Complex(diagonal) * SiteMatrix::Identity();
  for (int mu = 0; mu < 4; ++mu) {
    for (int nu = mu + 1; nu < 4; ++nu) {
      const double csw = nu == 3 ? parameters.csw_t : parameters.csw / parameters.xi;
      if (csw == 0) continue;
      local = local + Kronecker(Complex(-csw / 2) * Gamma(mu) * Gamma(nu),
                                FieldStrength(dims, links, x, mu, nu));
    }
  }
  return local;
}

// out(to) += (spin x colour) in(from).
void AddHop(const SpinMatrix& spin, const ColourMatrix& colour, const Spinor& in, int64_t from,
            Spinor& out, int64_t to) {
  for (int s = 0; s < 4; ++s) {
    for (int a = 0; a < 3; ++a) {
      Complex moved = 0;
      for (int b = 0; b < 3; ++b) moved += colour(a, b) * in[12 * from + 3 * s + b];
      for (int r = 0; r < 4; ++r) out[12 * to + 3 * r + a] += spin(r, s) * moved;
    }
  }
}

// Calls visit(x, y, spin, colour) for each term M(x, y) = spin x colour between neighbours.
template <typename Visit>
void ForEachHop(const Extents& dims, const Links& links, const std::array<double, 4>& hopping,
                const Visit& visit) {
  const std::vector<Site> sites = AllSites(dims);
  for (int mu = 0; mu < 4; ++mu) {
    const Complex factor = -hopping[mu] / 2;
    const SpinMatrix forward = factor * (SpinMatrix::Identity() - Gamma(mu));
    const SpinMatrix backward = factor * (SpinMatrix::Identity() + Gamma(mu));
    for (const Site& x : sites) {
      const Site ahead = Shifted(dims, x, mu, +1);
      const Site behind = Shifted(dims, x, mu, -1);
      visit(IndexOf(dims, x), IndexOf(dims, ahead), forward, Link(dims, links, x, mu));
      visit(IndexOf(dims, x), IndexOf(dims, behind), backward,
            Dagger(Link(dims, links, behind, mu)));
    }
  }
}

double Momentum(const Extents& dims, const WilsonParameters& parameters, int mu, int n) {
  return std::numbers::pi * (2 * n + parameters.boundary[mu]) / dims[mu];
}

}  // namespace

WilsonOperator::WilsonOperator(const Extents& dims, const Links& links,
                               const WilsonParameters& parameters)
    : dims_(dims), hopping_(), phased_links_(links), local_(144 * SiteCount(dims)) {
  for (int mu = 0; mu < 4; ++mu) hopping_[mu] = HoppingFactor(parameters, mu);
  for (const Site& x : AllSites(dims)) {
    LocalTerm(dims, links, parameters, x).Store(local_, IndexOf(dims, x));
    for (int mu = 0; mu < 4; ++mu) {
      if (x[mu] != dims[mu] - 1) continue;
      const Complex phase = std::exp(kI * std::numbers::pi * parameters.boundary[mu]);
      (phase * Link(dims, links, x, mu)).Store(phased_links_, 4 * IndexOf(dims, x) + mu);
    }
  }
}

Spinor WilsonOperator::Apply(const Spinor& in) const {
  Spinor out(in.size());
  for (int64_t x = 0; x < SiteCount(dims_); ++x) {
    for (int i = 0; i < 12; ++i) {
      for (int j = 0; j < 12; ++j) out[12 * x + i] += local_[144 * x + 12 * i + j] * in[12 * x + j];
    }
  }
  ForEachHop(dims_, phased_links_, hopping_,
             [&](int64_t x, int64_t y, const SpinMatrix& spin, const ColourMatrix& colour) {
               AddHop(spin, colour, in, y, out, x);
             });
  return out;
}

Spinor WilsonOperator::ApplyAdjoint(const Spinor& in) const {
  Spinor out(in.size());
  for (int64_t x = 0; x < SiteCount(dims_); ++x) {
    for (int i = 0; i < 12; ++i) {
      for (int j = 0; j < 12; ++j) {
        out[12 * x + j] += std::conj(local_[144 * x + 12 * i + j]) * in[12 * x + i];
      }
    }
  }
  ForEachHop(dims_, phased_links_, hopping_,
             [&](int64_t x, int64_t y, const SpinMatrix& spin, const ColourMatrix& colour) {
               AddHop(Dagger(spin), Dagger(colour), in, x, out, y);
             });
  return out;
}

double WilsonOperator::Residual(const Spinor& x, const Spinor& b) const {
  return RelativeDistance(Apply(x), b);
}

Spinor FreePropagator(const Extents& dims, const WilsonParameters& parameters, const Site& site,
                      int spin, int colour) {
  // On a plane wave M is a + i slash, whose inverse is (a - i slash) / (a^2 + slash^2).
  const std::vector<Site> sites = AllSites(dims);
  Spinor field(12 * sites.size());
  for (const Site& n : sites) {
    double a = parameters.mass;
    SpinMatrix slash;
    for (int mu = 0; mu < 4; ++mu) {
      const double p = Momentum(dims, parameters, mu, n[mu]);
      a += HoppingFactor(parameters, mu) * (1 - std::cos(p));
      slash = slash + Complex(HoppingFactor(parameters, mu) * std::sin(p)) * Gamma(mu);
    }
    const SpinMatrix inverse =
        1.0 / (a * a + (slash * slash)(0, 0)) * (Complex(a) * SpinMatrix::Identity() - kI * slash);
    for (int s = 0; s < 4; ++s) field[12 * IndexOf(dims, n) + 3 * s + colour] = inverse(s, spin);
  }
  // The sum over momenta, one axis at a time.
  for (int mu = 0; mu < 4; ++mu) {
    Spinor summed(field.size());
    for (const Site& x : sites) {
      Site n = x;
      for (n[mu] = 0; n[mu] < dims[mu]; ++n[mu]) {
        const Complex wave =
            std::polar(1.0 / dims[mu], Momentum(dims, parameters, mu, n[mu]) * (x[mu] - site[mu]));
        for (int i = 0; i < 12; ++i) {
          summed[12 * IndexOf(dims, x) + i] += wave * field[12 * IndexOf(dims, n) + i];
        }
      }
    }
    field = summed;
  }
  return field;
}

}  // namespace quarkd::reference
