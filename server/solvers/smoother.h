// What follows each coarse correction: a cheap approximate inverse for the rough modes.
#pragma once

#include <memory>

#include "server/solvers/multigrid_options.h"
#include "server/solvers/reduced_system.h"

namespace quarkd {

class Smoother {
 public:
  virtual ~Smoother() = default;
  // Adds to the single-precision `solutions` about (1 - K)^-1 `residuals`, which have the
  // precision of `system`.
  virtual void Apply(Context& context, const ReducedSystem& system, const Batch& solutions,
                     const Batch& residuals) const = 0;
};

// One that applies K about `steps` times. `sample` is a typical residual, in the precision of
// `system`. Waits for the backend.
std::shared_ptr<const Smoother> MakeSmoother(Context& context, SmootherKind kind, int steps,
                                             const ReducedSystem& system, const Field& sample);

// The fields per column that Apply holds.
int SmootherFields(SmootherKind kind, int steps);

}  // namespace quarkd
