// A fixed polynomial in K that approximates (1 - K)^-1: the multigrid's smoother.
//
// It is the polynomial that GMRES would choose for a sample residual. Freezing it removes every
// reduction and every separate vector update: Horner's rule folds them into the stencil's sweeps.
#pragma once

#include <vector>

#include "server/solvers/reduced_system.h"

namespace quarkd {

class InversePolynomial {
 public:
  InversePolynomial() = default;
  // The best one for `sample` with this many terms, which is at least 2. Waits for the backend.
  InversePolynomial(Context& context, const ReducedSystem& system, const Field& sample, int terms);

  // out = p(K) in, plus `offset` if given, which may be `out`. Applies K terms - 1 times.
  void Apply(Context& context, const ReducedSystem& system, const Batch& out, const Batch& in,
             const Batch* offset = nullptr) const;
  // out = (1 - (1 - K) p(K)) in: the part of `in` that p cannot solve. Applies K terms times.
  void ApplyRemainder(Context& context, const ReducedSystem& system, const Batch& out,
                      const Batch& in) const;

 private:
  std::vector<double> inverse_;  // Lowest power first.
  std::vector<double> remainder_;
};

}  // namespace quarkd
