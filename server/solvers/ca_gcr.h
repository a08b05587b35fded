// Communication-avoiding GCR: several iterations' worth of progress for a single reduction.
//
// It builds the powers K^j r, takes all their inner products in one sweep, and finds the
// combination with the least residual on the host. K's spectrum fills a disc about the origin, so
// its powers are a well-conditioned basis.
#pragma once

#include <complex>
#include <vector>

#include "kernels/blas/blas.h"
#include "server/solvers/reduced_system.h"

namespace quarkd {

// One column's powers of K, and the polynomial q with q(1) = 1 that minimises |q(K) r|.
struct PowerFit {
  Batch powers;
  std::vector<std::complex<double>> remainder;  // q, lowest power first.

  // (1 - q(K)) / (1 - K), which has one term fewer.
  std::vector<std::complex<double>> Inverse() const;
  // The powers with these coefficients.
  std::vector<Term> Terms(const std::vector<std::complex<double>>& coefficients) const;
};

// Applies K `steps` times. With `real`, q has real coefficients. Waits for the backend.
std::vector<PowerFit> FitPowers(Context& context, const ReducedSystem& system,
                                const Batch& residuals, int steps, bool real = false);

}  // namespace quarkd
