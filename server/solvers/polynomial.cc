#include "server/solvers/polynomial.h"

#include <Eigen/Cholesky>

#include "kernels/blas/blas.h"

namespace quarkd {
namespace {

// The Gram matrix is known to about single precision.
constexpr double kRidge = 3e-7;
// Powers of K that are smaller than this, relative to the sample, count as zero.
constexpr double kNegligible = 1e-12;

void Horner(Context& context, const ReducedSystem& system, const std::vector<double>& coefficients,
            const Batch& out, const Batch& in, const Batch* offset) {
  Batch sum = in;
  double factor = coefficients.back();
  for (size_t power = coefficients.size() - 2; power > 0; --power) {
    const bool in_place = system.stencil().parts() == 2 && sum[0].data() != in[0].data();
    const Batch next = in_place ? sum : MakeBatch(context, system.shape(), in.size());
    system.ApplyK(context, next, factor, sum, {{{coefficients[power], &in}}});
    sum = next;
    factor = 1;
  }
  system.ApplyK(context, out, factor, sum, {{{1, offset}, {coefficients[0], &in}}});
}

}  // namespace

// The remainder q minimises |q(K) sample| subject to q(1) = 1. The spectrum is symmetric about the
// real axis, so real coefficients do.
InversePolynomial::InversePolynomial(Context& context, const ReducedSystem& system,
                                     const Field& sample, int terms) {
  Batch powers = {sample};
  for (int power = 1; power <= terms; ++power) {
    powers.emplace_back(context, system.shape());
    system.ApplyK(context, {powers[power]}, 1, {powers[power - 1]});
  }
  Batch left;
  Batch right;
  for (int i = 0; i <= terms; ++i) {
    left.insert(left.end(), i + 1, powers[i]);
    right.insert(right.end(), powers.begin(), powers.begin() + i + 1);
  }
  const auto dots = Dots(context, left, right);
  Eigen::MatrixXd gram = Eigen::MatrixXd::Zero(terms + 1, terms + 1);
  for (int i = 0, next = 0; i <= terms; ++i) {
    for (int j = 0; j <= i; ++j) gram(i, j) = dots[next++].real();
    gram(i, i) += kRidge * gram(i, i) + kNegligible * kNegligible * dots[0].real();
  }
  Eigen::VectorXd q = gram.ldlt().solve(Eigen::VectorXd::Ones(terms + 1));
  q /= q.sum();
  if (!q.allFinite()) q = Eigen::VectorXd::Unit(terms + 1, terms);  // The Neumann series.

  remainder_.assign(q.begin(), q.end());
  double rest = 1;
  for (int power = 0; power < terms; ++power) inverse_.push_back(rest -= q[power]);
}

void InversePolynomial::Apply(Context& context, const ReducedSystem& system, const Batch& out,
                              const Batch& in, const Batch* offset) const {
  Horner(context, system, inverse_, out, in, offset);
}

void InversePolynomial::ApplyRemainder(Context& context, const ReducedSystem& system,
                                       const Batch& out, const Batch& in) const {
  Horner(context, system, remainder_, out, in, nullptr);
}

}  // namespace quarkd
