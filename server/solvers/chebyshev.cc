#include "server/solvers/chebyshev.h"

#include <algorithm>
#include <cmath>

#include "kernels/blas/blas.h"
#include "server/solvers/dense.h"

namespace quarkd {
namespace {

constexpr int kEstimateSteps = 16;
// Of the range. The highest Ritz value is about a hundredth short after those steps.
constexpr double kTopMargin = 0.06;
// The gain at the low end is the hyperbolic cosine of this.
constexpr double kGainExponent = 3;

}  // namespace

SpectralRange EstimateSpectrum(Context& context, const Operator& hermitian, const Field& noise) {
  std::vector<double> diagonal;
  std::vector<double> lengths = Norms(context, {noise});
  Field current = Converted(context, noise, noise.precision());
  Field previous = Field::Zeros(context, noise.shape());
  Field next(context, noise.shape());
  for (int step = 0; step < kEstimateSteps && lengths.back() > 0; ++step) {
    Scale(context, {current}, {1 / lengths.back()});
    hermitian.Apply(context, {next}, {current});
    diagonal.push_back(Dots(context, {current}, {next})[0].real());
    BlasPass pass(noise.shape());
    pass.NextColumn();
    pass.Assign(
        previous,
        {next, {current, Constant(-diagonal.back())}, {previous, Constant(-lengths.back())}});
    pass.Run(context);
    std::swap(previous, current);
    lengths.push_back(Norms(context, {current})[0]);
    if (lengths.back() < 1e-5 * std::abs(diagonal.back())) break;  // An invariant subspace.
  }
  if (diagonal.empty() || !context.backend().ok()) return {};
  SmallMatrix tridiagonal(diagonal.size(), diagonal.size());
  for (size_t i = 0; i < diagonal.size(); ++i) {
    tridiagonal(i, i) = diagonal[i];
    if (i > 0) tridiagonal(i - 1, i) = lengths[i];
  }
  const std::vector<double> values = Diagonalise(tridiagonal).values;
  const double width = std::max(values.back() - values.front(), 1e-3 * std::abs(values.back()));
  return {values.front(), values.back() + (width > 0 ? kTopMargin * width : 1)};
}

ChebyshevFilter::ChebyshevFilter(const Operator& hermitian, SpectralRange range, int degree)
    : hermitian_(&hermitian),
      degree_(degree),
      cut_(range.low +
           (range.high - range.low) * std::pow(std::tanh(kGainExponent / (2 * degree)), 2)),
      high_(range.high) {}

// The recurrence in y = (high + cut - 2 A) / (high - cut).
void ChebyshevFilter::Apply(Context& context, const Batch& out, const Batch& in) const {
  const FieldShape shape = in[0].shape();
  const Batch images = MakeBatch(context, shape, in.size());
  const Batch spare = MakeBatch(context, shape, in.size());
  const auto term = [&](int n) -> const Batch& {
    return n == 0 ? in : (degree_ - n) % 2 == 0 ? out : spare;
  };
  for (int n = 1; n <= degree_; ++n) {
    hermitian_->Apply(context, images, term(n - 1));
    const double factor = (n == 1 ? 1 : 2) / (high_ - cut_);
    BlasPass pass(shape);
    for (size_t c = 0; c < in.size(); ++c) {
      std::vector<Term> terms = {{images[c], Constant(-2 * factor)},
                                 {term(n - 1)[c], Constant((high_ + cut_) * factor)}};
      if (n > 1) terms.emplace_back(term(n - 2)[c], Constant(-1));
      pass.NextColumn();
      pass.Assign(term(n)[c], terms);
    }
    pass.Run(context);
  }
}

}  // namespace quarkd
