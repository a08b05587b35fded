#include "server/solvers/multigrid_cycle.h"

#include "server/solvers/krylov.h"

namespace quarkd {
namespace {

// A transfer writes no padding, which must be zero.
void ClearIfPadded(Context& context, const Stencil& stencil, const Batch& batch) {
  if (!stencil.layout().HasPadding(stencil.components())) return;
  for (const Field& field : batch) context.backend().Zero(field.data(), field.shape().bytes());
}

class CoarsePreconditioner final : public Operator {
 public:
  explicit CoarsePreconditioner(const MultigridLevel& above) : above_(above) {}

  void Apply(Context& context, const Batch& out, const Batch& in) const override {
    if (above_.next != nullptr) return MultigridCycle(*above_.next).Apply(context, out, in);
    above_.coarsest_preconditioner.Apply(context, ReducedSystem(*above_.coarse), out, in);
  }

 private:
  const MultigridLevel& above_;
};

}  // namespace

void MultigridCycle::Apply(Context& context, const Batch& out, const Batch& in) const {
  const ReducedSystem system(*level_.stencil);
  const Batch remainder = MakeBatch(context, system.shape(), in.size());
  Correct(context, out, remainder, in);
  level_.smoother.Apply(context, system, out, remainder, &out);
}

void MultigridCycle::Correct(Context& context, const Batch& correction, const Batch& remainder,
                             const Batch& residual) const {
  const Stencil& fine = *level_.stencil;
  // D times the reduced system's residual is that of M.
  fine.Run(context, remainder, {.site = {1, &residual}});
  const Batch coarse_sources = MakeBatch(context, level_.coarse->shape(), residual.size());
  ClearIfPadded(context, *level_.coarse, coarse_sources);
  level_.restriction.Apply(context, coarse_sources, remainder);
  ClearIfPadded(context, fine, correction);
  level_.prolongation.Apply(context, correction, SolveCoarse(context, coarse_sources));
  ReducedSystem(fine).ApplyK(context, remainder, 1, correction,
                             {{{1, &residual}, {-1, &correction}}});
}

Batch MultigridCycle::SolveCoarse(Context& context, const Batch& sources) const {
  const Stencil& coarse = *level_.coarse;
  const ReducedSystem system(coarse);
  const Batch reduced = MakeBatch(context, system.shape(), sources.size());
  system.ReduceSource(context, reduced, sources);
  Batch solutions = MakeBatch(context, coarse.shape(), sources.size());
  const CoarsePreconditioner preconditioner(level_);
  SolveRoughly(context, *MakeGcr(system, &preconditioner, kCoarseRestart),
               coarse.Part(solutions, 0), reduced, level_.options.coarse_tolerance,
               level_.options.coarse_iterations);
  system.CompleteSolution(context, solutions, &sources);
  return solutions;
}

}  // namespace quarkd
