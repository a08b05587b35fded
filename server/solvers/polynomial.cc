#include "server/solvers/polynomial.h"

#include "server/solvers/ca_gcr.h"

namespace quarkd {
namespace {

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

// The spectrum is symmetric about the real axis, so real coefficients do.
InversePolynomial::InversePolynomial(Context& context, const ReducedSystem& system,
                                     const Field& sample, int terms) {
  const PowerFit fit = FitPowers(context, system, {sample}, terms, /*real=*/true)[0];
  for (const auto& coefficient : fit.remainder) remainder_.push_back(coefficient.real());
  for (const auto& coefficient : fit.Inverse()) inverse_.push_back(coefficient.real());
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
