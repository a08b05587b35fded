#include "server/solvers/method_choice.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "kernels/runtime/status.h"
#include "server/solvers/krylov.h"

namespace quarkd {
namespace {

// Costs, in BiCGStab iterations on one column of a wide batch. docs/performance.md has the times
// that they come from.
constexpr double kSetupCost = 900;
constexpr double kOtherMassCost = 400;
// A decade costs multigrid this much, or this fraction of BiCGStab's cost if that is less.
constexpr double kMultigridCostPerDecade = 5.5;
constexpr double kMultigridFraction = 0.75;
// One multigrid iteration is several of BiCGStab, so nothing is gained below this rate.
constexpr double kLowestPayingRate = 2;
// A batch costs this many columns more than it has, for reading the links.
constexpr double kBatchOverhead = 0.6;
// Some of a setup's cost does not shrink with the lattice. This many sites stand for it.
constexpr double kSetupOverheadSites = 1024;

// Past this, the probe's rate is taken as the final one.
constexpr double kProbeDecades = 5;
constexpr int kLongestProbe = 400;
// Above the critical mass, noise loses more than this in so many iterations. Past it, the spectrum
// surrounds the origin, and only CG is sure to converge.
constexpr double kStuckResidual = 0.1;
constexpr int kStuckIterations = 24;
constexpr uint64_t kProbeSeed = 0x9806e;

// Bounds on BiCGStab's iterations per decade. It slows down as it goes, so the rate so far is a
// lower bound, and an early one says little.
struct Rate {
  explicit Rate(const Probe& probe) {
    const double decades = std::max(-std::log10(probe.residual + 1e-30), 0.5);
    const double doubt = std::max(1.0, kProbeDecades / decades);
    low = probe.iterations / decades;
    high = decades < 1.5 ? INFINITY : probe.iterations / decades * doubt * doubt;
  }
  double low;
  double high;
};

// The iterations per decade at which the two methods cost the same.
double BreakEvenRate(const Workload& work, const Dims& dims) {
  const double setup = work.setup == Workload::Setup::kAtAnotherMass ? kOtherMassCost : kSetupCost;
  // As many columns are expected to come as have come.
  const double columns = work.columns + work.columns_before + kBatchOverhead;
  const double decades = std::max(1.0, work.decades / work.columns);
  const double saving = setup * (1 + kSetupOverheadSites / Volume(dims)) / (columns * decades);
  const double rate = std::min(saving + kMultigridCostPerDecade,
                               std::max(kLowestPayingRate, saving / (1 - kMultigridFraction)));
  return work.iteration_cap > 0 ? std::min(rate, 0.5 * work.iteration_cap / decades) : rate;
}

}  // namespace

absl::StatusOr<MethodChoice> ChooseMethod(Context& context, const DiracSystem& system,
                                          const Workload& work, Probe& probe) {
  if (work.setup == Workload::Setup::kResident) {
    return MethodChoice{Method::kMultigrid, "its setup is resident"};
  }
  const double break_even = BreakEvenRate(work, system.dims());
  const auto undecided = [&] {
    if (probe.residual > kStuckResidual) return probe.iterations < kStuckIterations;
    const Rate rate(probe);
    return probe.iterations < kLongestProbe && rate.low <= break_even && break_even < rate.high;
  };
  if (undecided()) {
    const ReducedSystem reduced(*system.sloppy());
    const auto method = MakeBiCgStab(reduced);
    KrylovColumn column = {.residual = reduced.Noise(context, 1, kProbeSeed)[0]};
    const double start = Norms(context, {column.residual})[0];
    for (probe = {}; undecided(); ++probe.iterations) {
      QUARKD_RETURN_IF_ERROR(method->Step(context, {&column}));
      probe.residual = std::fmin(probe.residual, column.residual_norm / start);
    }
  }
  if (probe.residual > kStuckResidual) {
    return MethodChoice{Method::kCg,
                        "BiCGStab makes no headway; the mass may be past the critical one"};
  }
  const bool multigrid = Rate(probe).low > break_even;
  return MethodChoice{
      multigrid ? Method::kMultigrid : Method::kBiCgStab,
      absl::StrFormat("BiCGStab took %d iterations to bring noise down to %.1e. With %d columns "
                      "waiting, multigrid pays above %.0f iterations a decade",
                      probe.iterations, probe.residual, work.columns, break_even)};
}

}  // namespace quarkd
