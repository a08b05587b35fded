// The K-cycle: a coarse correction, itself found by preconditioned GCR, and then smoothing.
#pragma once

#include <memory>

#include "kernels/multigrid/transfer.h"
#include "server/solvers/multigrid_options.h"
#include "server/solvers/polynomial.h"

namespace quarkd {

// One lattice of the hierarchy, and the way down to the next.
struct MultigridLevel {
  CoarseningOptions options;
  std::shared_ptr<const Stencil> stencil;
  InversePolynomial smoother;
  // An even-odd residual is zero on the odd sites, so these touch the even ones alone.
  Transfer restriction;
  Transfer prolongation;
  std::shared_ptr<const Stencil> coarse;
  std::shared_ptr<const MultigridLevel> next;  // On `coarse`. Null if that is the coarsest.
  InversePolynomial coarsest_preconditioner;   // Used where `next` is null.
};

// Directions that GCR keeps on a coarse lattice.
inline constexpr int kCoarseRestart = 12;

// Approximates the inverse of the level's ReducedSystem. It is not a fixed linear map.
class MultigridCycle final : public Operator {
 public:
  explicit MultigridCycle(const MultigridLevel& level) : level_(level) {}

  void Apply(Context& context, const Batch& out, const Batch& in) const override;
  // The coarse correction alone, and the residual that it leaves.
  void Correct(Context& context, const Batch& correction, const Batch& remainder,
               const Batch& residual) const;

 private:
  Batch SolveCoarse(Context& context, const Batch& sources) const;

  const MultigridLevel& level_;
};

}  // namespace quarkd
