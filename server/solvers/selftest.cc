#include "server/solvers/selftest.h"

#include <cmath>
#include <limits>
#include <utility>

#include "kernels/blas/blas.h"
#include "kernels/dirac/gamma.h"
#include "kernels/dirac/link_kernels.h"
#include "kernels/multigrid/coarse_stencil.h"
#include "kernels/multigrid/transfer.h"
#include "kernels/runtime/status.h"
#include "server/solvers/batch_solver.h"

namespace quarkd {
namespace {

using Numbers = std::vector<std::complex<double>>;

// A partial brick, a batch that fills no tile, and a basis that fills no chunk.
constexpr Dims kDims = {6, 4, 4, 4};
constexpr Dims kBlock = {3, 2, 2, 2};
constexpr int kColumns = 3;
constexpr int kVectors = 10;
constexpr WilsonParameters kWilson = {.mass = 0.2, .boundary = {0.3, 0, 0, 1}};
constexpr WilsonParameters kClover = {.mass = 0.1, .csw = 1.2, .csw_t = 0.8, .xi = 1.5, .nu = 0.9};

// Each link is the identity plus noise. The operators do not need it to be unitary.
Numbers NoisyLinks() {
  Numbers links(Volume(kDims) * kGaugeComponents);
  for (size_t i = 0; i < links.size(); ++i) {
    const Complex<float> noise = NoiseAt(i);
    links[i] = {0.25 * noise.re + (i % kMatrixComponents % 4 == 0 ? 0.8 : 0), 0.25 * noise.im};
  }
  return links;
}

// Each link is a product of rotations in its three pairs of colours.
Numbers UnitaryLinks() {
  Numbers links(Volume(kDims) * kGaugeComponents);
  for (size_t first = 0; first < links.size(); first += kMatrixComponents) {
    std::complex<double>* link = &links[first];
    link[0] = link[4] = link[8] = 1;
    for (int row = 0; row < 3; ++row) {
      const Complex<float> noise = NoiseAt(first + row);
      const auto cosine = std::polar<double>(std::cos(double{noise.re}), noise.im);
      const double sine = std::sin(double{noise.re});
      for (int column = 0; column < 3; ++column) {
        auto& upper = link[3 * row + column];
        auto& lower = link[3 * ((row + 1) % 3) + column];
        upper =
            cosine * upper + sine * std::exchange(lower, std::conj(cosine) * lower - sine * upper);
      }
    }
  }
  return links;
}

// Computes the outputs of the checks on one backend, in natural order.
class Probe {
 public:
  using Output = absl::StatusOr<Numbers>;

  Probe(const std::shared_ptr<Backend>& backend, bool halos)
      : context_(backend, std::make_shared<SingleRank>(std::array{halos, halos, halos, halos})) {}

  Output ReorderAndConvert() {
    QUARKD_RETURN_IF_ERROR(Load(kWilson));
    return Read(sloppy(), Noise(exact(), kColumns));
  }

  Output Blas(Precision precision) {
    QUARKD_RETURN_IF_ERROR(Load(kWilson));
    const Stencil& stencil = precision == Precision::kDouble ? exact() : sloppy();
    const Batch v = Noise(stencil, kColumns);
    const auto sums = context_.Allocate<Scalar>(2);
    QUARKD_RETURN_IF_ERROR(context_.Wait());
    BlasPass reduce(stencil.shape());
    reduce.NextColumn();
    reduce.Assign(v[0], {v[0], {v[1], Constant({0.5, -2})}});
    reduce.Dot(sums.data(), v[0], v[1]);
    reduce.Dot(sums.data() + 1, v[2], v[2]);
    reduce.Run(context_);
    BlasPass combine(stencil.shape());
    combine.NextColumn();
    combine.Assign(v[1], {v[0], {v[2], Ratio(-1, sums.data(), sums.data() + 1)}});
    combine.Run(context_);
    return Read(stencil, v);
  }

  Output Operator(const WilsonParameters& parameters, Precision precision, bool adjoint) {
    QUARKD_RETURN_IF_ERROR(Load(parameters));
    const Stencil& stencil = precision == Precision::kDouble ? exact() : sloppy();
    const Batch out = MakeBatch(context_, stencil.shape(), kColumns);
    stencil.Apply(context_, out, Noise(stencil, kColumns), adjoint);
    return Read(stencil, out);
  }

  // Unitary links in `link_reals` reals, with matrices and fields in `precision`.
  Output CompressedOperator(int link_reals, Precision precision) {
    QUARKD_RETURN_IF_ERROR(Load(kClover, UnitaryLinks(), link_reals));
    const auto half = sloppy().WithHalfMatrices(context_);
    return InverseSweep(precision == Precision::kHalf ? *half : sloppy(), kColumns);
  }

  Output InverseClover() {
    QUARKD_RETURN_IF_ERROR(Load(kClover));
    return InverseSweep(exact(), kColumns);
  }

  Output Orthonormalisation() {
    QUARKD_RETURN_IF_ERROR(Coarsen());
    return Read(sloppy(), basis_);
  }

  Output Transfers(int columns, Precision storage = Precision::kSingle) {
    QUARKD_RETURN_IF_ERROR(Coarsen());
    const Batch fine = Noise(sloppy(), columns, 100);
    const Batch coarse = Noise(*coarse_, columns);
    const SiteSelection& sites = aggregation_->all_sites();
    Transfer(context_, Transfer::Way::kRestrict, sites, basis_, storage)
        .Apply(context_, coarse, fine);
    Transfer(context_, Transfer::Way::kProlong, sites, basis_, storage)
        .Apply(context_, fine, coarse);
    return Read(sloppy(), fine);
  }

  Output CoarseOperator(int columns) {
    QUARKD_RETURN_IF_ERROR(Coarsen());
    return InverseSweep(*coarse_, columns);
  }

  Output Solve(Method method, const MultigridOptions& options = {}) {
    QUARKD_RETURN_IF_ERROR(Load(kClover));
    std::shared_ptr<const MultigridSetup> setup;
    if (method == Method::kMultigrid) {
      QUARKD_ASSIGN_OR_RETURN(const auto plan, PlanMultigrid(kDims, options));
      QUARKD_ASSIGN_OR_RETURN(setup, MultigridSetup::Build(context_, *system_, plan));
    }
    BatchSolver solver(context_, system_, method, setup);
    QUARKD_RETURN_IF_ERROR(solver.Admit(PointSource{{5, 2, 1, 3}, 2, 1}, {1e-12, 300}).status());
    while (true) {
      QUARKD_ASSIGN_OR_RETURN(auto results, solver.Advance());
      if (results.empty()) continue;
      QUARKD_RETURN_IF_ERROR(results[0].status);
      return std::move(results[0].solution);
    }
  }

 private:
  const Stencil& exact() const { return *system_->exact(); }
  const Stencil& sloppy() const { return *system_->sloppy(); }

  absl::Status Load(const WilsonParameters& parameters, const Numbers& links = NoisyLinks(),
                    int link_reals = DiracSystem::kLinkReals) {
    context_.backend().ClearFailure();
    QUARKD_ASSIGN_OR_RETURN(const auto gauge, GaugeField::Upload(context_, kDims, links));
    QUARKD_ASSIGN_OR_RETURN(system_, DiracSystem::Build(context_, *gauge, parameters, link_reals));
    return absl::OkStatus();
  }

  absl::Status Coarsen() {
    QUARKD_RETURN_IF_ERROR(Load(kClover));
    aggregation_ = std::make_unique<Aggregation>(context_, sloppy(), kBlock);
    basis_ = Noise(sloppy(), kVectors);
    OrthonormaliseOnBlocks(context_, *aggregation_, basis_);
    QUARKD_ASSIGN_OR_RETURN(coarse_,
                            CoarseStencil::Build(context_, sloppy(), *aggregation_, basis_));
    return absl::OkStatus();
  }

  Batch Noise(const Stencil& stencil, int columns, int seed = 0) {
    Batch batch;
    for (int column = 0; column < columns; ++column) {
      const Field noise = stencil.layout().Noise(context_, stencil.components(), seed + column);
      batch.push_back(Converted(context_, noise, stencil.precision()));
    }
    return batch;
  }

  Output InverseSweep(const Stencil& stencil, int columns) {
    const Batch fields = Noise(stencil, columns);
    const Batch even = Halves(fields, 0);
    const Batch odd = Halves(fields, 1);
    const Batch other = Halves(Noise(stencil, columns, 100), 1);
    stencil.Run(context_, odd,
                {.part = 1,
                 .form = Sweep::Form::kInverseDiagonal,
                 .hop = {2, &even},
                 .site = {-1, &other},
                 .addends = {{{0.1, &odd}, {0.2, &other}}}});
    return Read(stencil, fields);
  }

  Output Read(const Stencil& stencil, const Batch& batch) {
    const size_t size = Volume(stencil.layout().dims()) * stencil.components();
    Numbers numbers(size * batch.size());
    for (size_t i = 0; i < batch.size(); ++i) {
      stencil.layout().Export(context_, {&numbers[i * size], size},
                              Converted(context_, batch[i], Precision::kDouble));
    }
    QUARKD_RETURN_IF_ERROR(context_.Wait());
    return numbers;
  }

  Context context_;
  std::shared_ptr<const DiracSystem> system_;
  std::unique_ptr<Aggregation> aggregation_;
  Batch basis_;
  std::shared_ptr<const Stencil> coarse_;
};

constexpr double kSolved = 1e-10;  // Allowed of whole solves, and of nothing else.

struct Case {
  const char* name;
  double allowed;
  std::function<Probe::Output(Probe&)> run;
  bool halos = false;  // The device wraps every axis through its halos.
};

std::vector<Case> Cases() {
  using enum Precision;
  constexpr double kExact = 1e-13;
  constexpr double kRounded = 1e-6;
  constexpr double kDerived = 1e-5;  // Through a whole setup in single precision.
  constexpr double kHalfRounded = 4e-3;
  return {
      {"noise, conversion and reordering", 0, &Probe::ReorderAndConvert},
      {"blas, double", kExact, [](Probe& p) { return p.Blas(kDouble); }},
      {"blas, single", kRounded, [](Probe& p) { return p.Blas(kSingle); }},
      {"wilson, double", kExact, [](Probe& p) { return p.Operator(kWilson, kDouble, false); }},
      {"wilson, single", kRounded, [](Probe& p) { return p.Operator(kWilson, kSingle, false); }},
      {"clover, double", kExact, [](Probe& p) { return p.Operator(kClover, kDouble, false); }},
      {"clover adjoint, single", kRounded,
       [](Probe& p) { return p.Operator(kClover, kSingle, true); }},
      {"clover inverse", kExact, &Probe::InverseClover},
      {"clover through halos", kExact, &Probe::InverseClover, true},
      {"links in 12 reals", kRounded, [](Probe& p) { return p.CompressedOperator(12, kSingle); }},
      {"links in 8 reals", kRounded, [](Probe& p) { return p.CompressedOperator(8, kSingle); }},
      {"clover, 16 bits", kHalfRounded, [](Probe& p) { return p.CompressedOperator(12, kHalf); }},
      {"block orthonormalisation", kDerived, &Probe::Orthonormalisation},
      {"restriction and prolongation, 1 column", kDerived, [](Probe& p) { return p.Transfers(1); }},
      {"restriction and prolongation, 19 columns", kDerived,
       [](Probe& p) { return p.Transfers(19); }},
      {"restriction and prolongation, 16 bits", kHalfRounded,
       [](Probe& p) { return p.Transfers(kColumns, kHalf); }},
      {"coarse operator, 19 columns", kDerived, [](Probe& p) { return p.CoarseOperator(19); }},
      {"coarse operator through halos", kDerived, [](Probe& p) { return p.CoarseOperator(2); },
       true},
      {"cg solve", kSolved, [](Probe& p) { return p.Solve(Method::kCg); }},
      {"bicgstab solve", kSolved, [](Probe& p) { return p.Solve(Method::kBiCgStab); }},
      {"three-level multigrid solve", kSolved,
       [](Probe& p) {
         return p.Solve(Method::kMultigrid, {3, {{kBlock, kVectors}}, /*refinements=*/1});
       }},
      {"deflated multigrid solve with Schwarz smoothing", kSolved,
       [](Probe& p) {
         return p.Solve(Method::kMultigrid, {.coarsenings = {{.block = kBlock,
                                                              .vectors = kVectors,
                                                              .smoother = SmootherKind::kSap}},
                                             .refinements = 0,
                                             .coarsest_solver = CoarsestSolver::kCaGcr,
                                             .deflation = 2});
       }},
  };
}

absl::StatusOr<double> Difference(const Case& check, const std::shared_ptr<Backend>& device) {
  QUARKD_ASSIGN_OR_RETURN(const auto host, Backend::Create({BackendKind::kCpu}));
  Probe host_probe(host, false);
  Probe device_probe(device, check.halos);
  QUARKD_ASSIGN_OR_RETURN(const Numbers expected, check.run(host_probe));
  QUARKD_ASSIGN_OR_RETURN(const Numbers found, check.run(device_probe));
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::norm(found[i] - expected[i]);
    size += std::norm(expected[i]);
  }
  return std::sqrt(error / size);
}

SelfTestCheck RunCase(const Case& check, const std::shared_ptr<Backend>& device) {
  const absl::StatusOr<double> difference = Difference(check, device);
  SelfTestCheck outcome = {check.name, difference.status(),
                           difference.value_or(std::numeric_limits<double>::quiet_NaN()),
                           check.allowed};
  if (difference.ok() && !(*difference <= check.allowed)) {
    outcome.status = absl::InternalError(absl::StrCat(check.name, " differs from the host"));
  }
  return outcome;
}

}  // namespace

bool RunSelfTest(const std::shared_ptr<Backend>& device,
                 const std::function<void(const SelfTestCheck&)>& report) {
  bool passed = true;
  for (const Case& check : Cases()) {
    const SelfTestCheck outcome = RunCase(check, device);
    passed = passed && outcome.status.ok();
    report(outcome);
  }
  return passed;
}

absl::Status CheckBeforeServing(const std::shared_ptr<Backend>& device) {
  for (const Case& check : Cases()) {
    if (check.allowed == kSolved) continue;
    const absl::Status status = RunCase(check, device).status;
    if (status.ok()) continue;
    return absl::FailedPreconditionError(absl::StrCat(device->description(), " fails the check \"",
                                                      check.name, "\": ", status.message()));
  }
  return absl::OkStatus();
}

}  // namespace quarkd
