// The expensive, reusable part of an adaptive aggregation multigrid. Immutable once built.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/solvers/dirac_system.h"
#include "server/solvers/multigrid_options.h"

namespace quarkd {

class LevelBuilder;
struct MultigridLevel;

class MultigridSetup {
 public:
  // Hears the stage that begins and the fraction of the work done.
  using Progress = std::function<void(const std::string& stage, double fraction)>;
  using Result = absl::StatusOr<std::shared_ptr<const MultigridSetup>>;

  // `plan` comes from PlanMultigrid. The context's interrupt stops the work and frees its memory.
  static Result Build(Context& context, const DiracSystem& system, const MultigridOptions& plan,
                      const Progress& progress = nullptr);
  // The most backend memory that Build, AtMassOf or Improved needs.
  static size_t BytesNeeded(const Dims& dims, const MultigridOptions& plan);

  // The lower this is, the better the near-null vectors suit `mass`. Empty if they cannot.
  std::optional<double> DistanceTo(double mass) const;
  // A setup with the same vectors, for an operator that differs from this one's in mass alone.
  // FAILED_PRECONDITION if a trial finds it poor, as it does with vectors from past the critical
  // mass.
  Result AtMassOf(Context& context, const DiracSystem& system,
                  const Progress& progress = nullptr) const;
  bool vectors_reused() const { return vectors_reused_; }

  // Whether this many columns, past and waiting, pay for another generation.
  bool WorthImproving(int64_t columns) const;
  // The next generation, with the vectors refined further. Fails if a trial finds it no better.
  Result Improved(Context& context, const DiracSystem& system,
                  const Progress& progress = nullptr) const;
  int generation() const { return generation_; }

  const MultigridOptions& plan() const { return plan_; }
  const MultigridLevel& finest() const { return *finest_; }

 private:
  // Refines the builder's vectors, starting with `finest_` if there is one, and builds on them.
  absl::Status Finish(LevelBuilder& builder, int refinements, const Progress& progress);

  MultigridOptions plan_;
  std::shared_ptr<const MultigridLevel> finest_;
  Batch vectors_;
  double vector_mass_ = 0;  // At which they were last refined.
  bool vectors_reused_ = false;
  int generation_ = 0;
};

}  // namespace quarkd
