// The expensive, reusable part of an adaptive aggregation multigrid. Immutable once built.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/solvers/dirac_system.h"
#include "server/solvers/multigrid_options.h"

namespace quarkd {

struct MultigridLevel;

// Near-null vectors that go through the operator together.
inline constexpr size_t kSetupBatch = 12;

class MultigridSetup {
 public:
  // Hears the stage that begins and the fraction of the work done.
  using Progress = std::function<void(const std::string& stage, double fraction)>;

  // `plan` comes from PlanMultigrid. The context's interrupt stops the work and frees its memory.
  static absl::StatusOr<std::shared_ptr<const MultigridSetup>> Build(
      Context& context, const DiracSystem& system, const MultigridOptions& plan,
      const Progress& progress = nullptr);
  // The most backend memory that Build needs.
  static size_t BytesNeeded(const Dims& dims, const MultigridOptions& plan);

  const MultigridOptions& plan() const { return plan_; }
  const MultigridLevel& finest() const { return *finest_; }

 private:
  MultigridOptions plan_;
  std::shared_ptr<const MultigridLevel> finest_;
};

}  // namespace quarkd
