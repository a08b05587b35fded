// Upper bounds on backend memory, so that work can be refused or narrowed before it starts.
#include <algorithm>

#include "kernels/dirac/gamma.h"
#include "kernels/lattice/lattice.h"
#include "kernels/multigrid/galerkin.h"
#include "server/solvers/batch_solver.h"
#include "server/solvers/multigrid_cycle.h"

namespace quarkd {
namespace {

constexpr size_t kComplexBytes = 2 * sizeof(float);
// Scalars and argument tables.
constexpr size_t kSmallBlocks = size_t{128} << 10;

struct LevelSize {
  int64_t sites;
  int components;
  size_t field;  // Bytes of a single-precision field on the whole lattice,
  size_t part;   // and on the reduced system.
};

std::vector<LevelSize> LevelSizes(Dims dims, const MultigridOptions& plan) {
  const size_t fine = Lattice::SlotCount(dims) * kSpinorComponents * kComplexBytes;
  std::vector<LevelSize> sizes = {{Volume(dims), kSpinorComponents, fine, fine / 2}};
  for (const CoarseningOptions& options : plan.coarsenings) {
    for (int mu = 0; mu < 4; ++mu) dims[mu] /= options.block[mu];
    const bool halved = std::ranges::all_of(dims, [](int extent) { return extent % 2 == 0; });
    const size_t field =
        RoundUp(Volume(dims) * RoundUp(2 * options.vectors, kChunk) * kComplexBytes, 512);
    sizes.push_back({Volume(dims), 2 * options.vectors, field, halved ? field / 2 : field});
  }
  return sizes;
}

// What a cycle on level `depth` needs for one column.
size_t CycleBytes(const std::vector<LevelSize>& sizes, size_t depth) {
  size_t bytes = 3 * sizes[depth].part;
  for (size_t level = depth + 1; level < sizes.size(); ++level) {
    bytes += 2 * sizes[level].field + (2 * kCoarseRestart + 6) * sizes[level].part;
  }
  return bytes + kSmallBlocks;
}

}  // namespace

size_t BatchSolver::BytesPerColumn(const Dims& dims, Method method, const MultigridOptions& plan) {
  const std::vector<LevelSize> sizes = LevelSizes(dims, plan);
  // In halves of a single-precision field: b and x in double, the residual and the correction.
  constexpr size_t kHeld = 4 + 4 + 1 + 1;
  // An update's residuals, or the solution in natural order.
  constexpr size_t kPassing = 2 + 4 + 1;
  if (method == Method::kMultigrid) {
    return (kHeld + 2 * plan.restart) * sizes[0].part +
           std::max(CycleBytes(sizes, 0), kPassing * sizes[0].part + kSmallBlocks);
  }
  const size_t vectors = method == Method::kGcr ? 2 * kPlainRestart : 4;
  return (kHeld + vectors + kPassing) * sizes[0].part + kSmallBlocks;
}

size_t MultigridSetup::BytesNeeded(const Dims& dims, const MultigridOptions& plan) {
  const std::vector<LevelSize> sizes = LevelSizes(dims, plan);
  size_t above = 0;  // What the finer levels hold.
  size_t peak = 0;
  size_t refining = 0;
  for (size_t depth = 0; depth < plan.coarsenings.size(); ++depth) {
    const CoarseningOptions& options = plan.coarsenings[depth];
    const LevelSize& fine = sizes[depth];
    const LevelSize& coarse = sizes[depth + 1];
    const auto entries = [&](int64_t sites) {
      return 2 * coarse.sites * RoundUp(sites * fine.components / 2, kChunk);
    };
    const int64_t block = Volume(options.block);
    size_t galerkin_entries = entries(block);
    for (const int extent : options.block) galerkin_entries += 2 * entries(block / extent);
    const size_t kept_entries = entries(fine.part == fine.field ? block : CeilDiv(block, 2));
    const size_t rows = RoundUp(options.vectors, kChunk);
    const size_t matrix = coarse.field * coarse.components;

    const size_t vectors = options.vectors * (fine.part + coarse.field) + kSmallBlocks +
                           (galerkin_entries + kept_entries) * sizeof(int32_t);
    const size_t basis = options.vectors * fine.field;
    const size_t stencil = 10 * matrix + 9 * coarse.sites * coarse.components * sizeof(int32_t);
    const size_t kept = stencil + kept_entries * (rows + options.vectors) * kComplexBytes;
    const size_t galerkin =
        galerkin_entries * rows * kComplexBytes + 3 * kGalerkinBatch * fine.field + stencil;
    const size_t fitting = (std::max(options.smoother_steps, 8) + 4) * fine.part;
    peak = std::max(peak, above + vectors + basis + std::max({galerkin, kept + 8 * matrix, basis}));
    above += vectors + kept;
    refining = std::max({refining, fitting, kSetupBatch * (fine.part + CycleBytes(sizes, depth))});
  }
  return std::max(peak, above + refining);
}

}  // namespace quarkd
