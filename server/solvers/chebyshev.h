// A Chebyshev polynomial in a Hermitian operator, which magnifies the low end of its spectrum.
#pragma once

#include "server/solvers/operator.h"

namespace quarkd {

struct SpectralRange {
  double low = 0;
  double high = 1;
};

// From a short Lanczos run on `noise`. No eigenvalue lies above the range; a few may lie just
// below.
SpectralRange EstimateSpectrum(Context& context, const Operator& hermitian, const Field& noise);

// At most 1 in size from a cut up, and rising to about 10 at the low end of the range. A higher
// degree puts the cut lower.
class ChebyshevFilter final : public Operator {
 public:
  // `hermitian` must outlive the filter.
  ChebyshevFilter(const Operator& hermitian, SpectralRange range, int degree);

  void Apply(Context& context, const Batch& out, const Batch& in) const override;

 private:
  const Operator* hermitian_;
  int degree_;
  double cut_;
  double high_;
};

}  // namespace quarkd
