// The lowest eigenpairs of any Hermitian operator, by block Lanczos with thick restarts.
//
// The iteration runs on a Chebyshev filter of the operator, so nearly all the work is applying the
// operator to a whole block at once. The filter's degree falls by itself if its cut turns out to
// lie below wanted eigenvalues.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "server/solvers/operator.h"

namespace quarkd {

struct LanczosOptions {
  int count = 1;    // Pairs wanted. At most the dimension of the space.
  int block = 8;    // Vectors that go through the operator together.
  int degree = 16;  // Of the first filter.
  // A pair has converged once its residual under the filter is this, relative to its value there.
  double tolerance = 1e-3;
  int max_restarts = 100;             // After these, the best pairs so far are returned.
  std::optional<double> lower_bound;  // Of the spectrum, if it is known.
};

struct Eigenpairs {
  std::vector<double> values;     // Ascending.
  std::vector<double> residuals;  // |A v - value v|
  Batch vectors;                  // Orthonormal.
};

// Gives `count` new random vectors at each call.
using NoiseSource = std::function<Batch(size_t count)>;

// The most fields that LowestEigenpairs holds at once, besides the operator's own.
int LanczosFields(const LanczosOptions& options);

// `guesses` may be empty, and are left as they are. A level whose multiplicity is above the block
// size may be found incompletely.
absl::StatusOr<Eigenpairs> LowestEigenpairs(Context& context, const Operator& hermitian,
                                            const NoiseSource& noise, const Batch& guesses,
                                            const LanczosOptions& options);

}  // namespace quarkd
