#include "server/solvers/multigrid_setup.h"

#include "kernels/runtime/stage_clock.h"
#include "kernels/runtime/status.h"
#include "server/solvers/krylov.h"
#include "server/solvers/level_builder.h"

namespace quarkd {
namespace {

// A level costs more to build than to use, so each refines the vectors this often.
constexpr int kRefinementsPerBuild = 2;
// Vectors serve any heavier mass, and those that are lighter by no more than this.
constexpr double kLighterMassReach = 0.1;
constexpr double kLighterMassPenalty = 10;
// A generation costs about as much as 10 columns, and may save a tenth of each. Each one waits
// for four times as many columns as the last.
constexpr int64_t kColumnsPerImprovement = 96;
constexpr int kLastGeneration = 3;
constexpr int kTrialIterations = 8;
// A multigrid with its own vectors leaves about a tenth of this.
constexpr double kWorstTrial = 0.02;
constexpr uint64_t kTrialSeed = 0x7e57;

// The factor by which the second half of a few iterations shrinks noise. The first half flatters.
absl::StatusOr<double> TrialResidual(Context& context, const MultigridLevel& level) {
  const ReducedSystem system(*level.stencil);
  const MultigridCycle cycle(level);
  const auto method = MakeGcr(system, &cycle, kTrialIterations);
  KrylovColumn column = {.residual = system.Noise(context, 1, kTrialSeed)[0]};
  // Rounding stops a quick solve early, which must not count against it.
  double halfway = 1e-4 * Norms(context, {column.residual})[0];
  while (!method->IsFull(column)) {
    QUARKD_RETURN_IF_ERROR(method->Step(context, {&column}));
    if (2 * column.steps == kTrialIterations) halfway = std::max(halfway, column.residual_norm);
  }
  return column.residual_norm / halfway;
}

}  // namespace

MultigridSetup::Result MultigridSetup::Build(Context& context, const DiracSystem& system,
                                             const MultigridOptions& plan,
                                             const Progress& progress) {
  const TimedStage stage(context, "setup");
  if (progress) progress("near-null vectors", 0);
  auto setup = std::make_shared<MultigridSetup>();
  setup->plan_ = plan;
  setup->vector_mass_ = system.parameters().mass;
  LevelBuilder builder(context, system.sloppy(), plan, 0, {});
  QUARKD_RETURN_IF_ERROR(builder.FindVectors());
  QUARKD_RETURN_IF_ERROR(setup->Finish(builder, plan.refinements, progress));
  return setup;
}

std::optional<double> MultigridSetup::DistanceTo(double mass) const {
  if (mass < vector_mass_ - kLighterMassReach) return std::nullopt;
  return mass >= vector_mass_ ? mass - vector_mass_ : kLighterMassPenalty * (vector_mass_ - mass);
}

MultigridSetup::Result MultigridSetup::AtMassOf(Context& context, const DiracSystem& system,
                                                const Progress& progress) const {
  const TimedStage stage(context, "setup");
  auto setup = std::make_shared<MultigridSetup>();
  setup->plan_ = plan_;
  setup->vector_mass_ = vector_mass_;
  setup->vectors_reused_ = true;
  LevelBuilder builder(context, system.sloppy(), plan_, 0, vectors_);
  QUARKD_RETURN_IF_ERROR(setup->Finish(builder, 0, progress));
  QUARKD_ASSIGN_OR_RETURN(const double residual, TrialResidual(context, *setup->finest_));
  if (!(residual < kWorstTrial))
    return absl::FailedPreconditionError("the vectors do not suit this mass");
  return setup;
}

bool MultigridSetup::WorthImproving(int64_t columns) const {
  return !plan_.pinned && generation_ < kLastGeneration &&
         columns >= kColumnsPerImprovement << 2 * generation_;
}

MultigridSetup::Result MultigridSetup::Improved(Context& context, const DiracSystem& system,
                                                const Progress& progress) const {
  const TimedStage stage(context, "setup");
  auto setup = std::make_shared<MultigridSetup>(*this);
  setup->vector_mass_ = system.parameters().mass;
  ++setup->generation_;
  LevelBuilder builder(context, system.sloppy(), plan_, 0, vectors_);
  QUARKD_RETURN_IF_ERROR(setup->Finish(builder, kRefinementsPerBuild, progress));
  QUARKD_ASSIGN_OR_RETURN(const double before, TrialResidual(context, *finest_));
  QUARKD_ASSIGN_OR_RETURN(const double after, TrialResidual(context, *setup->finest_));
  if (!(after < before))
    return absl::FailedPreconditionError("the setup gains nothing from refinement");
  return setup;
}

absl::Status MultigridSetup::Finish(LevelBuilder& builder, int refinements,
                                    const Progress& progress) {
  const auto report = [&](const char* stage, double passes) {
    if (progress) progress(stage, (passes + 1) / (refinements + 3));
  };
  for (int pass = 0; pass < refinements; ++pass) {
    report("refining vectors", pass);
    if (finest_ == nullptr) {
      QUARKD_ASSIGN_OR_RETURN(finest_, builder.Build(/*deflate=*/false));
    }
    QUARKD_RETURN_IF_ERROR(builder.Refine(*finest_));
    if ((refinements - 1 - pass) % kRefinementsPerBuild == 0) finest_ = nullptr;
  }
  report("coarse operator", refinements);
  QUARKD_ASSIGN_OR_RETURN(finest_, builder.Build(/*deflate=*/true));
  vectors_ = builder.OwnVectors();
  return absl::OkStatus();
}

}  // namespace quarkd
