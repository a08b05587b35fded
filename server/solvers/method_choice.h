// Chooses between BiCGStab and multigrid by what each would cost, or CG where both would fail.
//
// The critical mass of a gauge field is not known, so a mass says little. A few iterations on noise
// say how hard the operator is, and they stop as soon as the choice is clear.
#pragma once

#include <string>

#include "server/solvers/batch_solver.h"

namespace quarkd {

// How far BiCGStab has been taken on one operator.
struct Probe {
  int iterations = 0;
  double residual = 1;  // The lowest so far.
};

struct Workload {
  int64_t columns = 0;
  double decades = 0;          // Of residual that they must lose, summed over the columns.
  int iteration_cap = 0;       // The lowest among them, or 0.
  int64_t columns_before = 0;  // Solved on this operator without a multigrid.
  enum class Setup { kNone, kAtAnotherMass, kResident } setup = Setup::kNone;
};

struct MethodChoice {
  Method method;
  std::string reason;  // For people.
};

// Takes `probe` further if it must. Needs the memory of one BiCGStab column.
absl::StatusOr<MethodChoice> ChooseMethod(Context& context, const DiracSystem& system,
                                          const Workload& work, Probe& probe);

}  // namespace quarkd
