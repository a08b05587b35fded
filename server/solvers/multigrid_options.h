// The parameters of a multigrid. A zero means "choose for me"; PlanMultigrid fills them all in.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "kernels/lattice/dims.h"

namespace quarkd {

// One step from a lattice to the next coarser one.
struct CoarseningOptions {
  Dims block = {};              // Sites per aggregate. Each extent must divide the finer lattice's.
  int vectors = 0;              // Near-null vectors; a coarse site has twice as many components.
  int setup_iterations = 0;     // Relaxation steps that make the first vectors.
  int smoother_steps = 0;       // Operator applications after each coarse correction.
  double coarse_tolerance = 0;  // Relative residual at which a solve on the coarser lattice stops,
  int coarse_iterations = 0;    // and its iteration cap.

  bool operator==(const CoarseningOptions&) const = default;
};

struct MultigridOptions {
  int levels = 0;                              // 2 or 3.
  std::vector<CoarseningOptions> coarsenings;  // Finest first; at most levels - 1.
  int refinements = -1;  // Passes that improve the vectors with the multigrid. Here -1 chooses.
  int restart = 0;       // Directions that the outer GCR keeps.
  uint64_t seed = 0;     // Of the random starting vectors.

  bool operator==(const MultigridOptions&) const = default;
};

// Checks what the user set, and chooses the rest. What was set is never changed.
absl::StatusOr<MultigridOptions> PlanMultigrid(const Dims& dims, const MultigridOptions& requested);

}  // namespace quarkd
