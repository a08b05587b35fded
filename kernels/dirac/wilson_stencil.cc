#include "kernels/dirac/wilson_stencil.h"

#include <cmath>
#include <numbers>

#include "kernels/blas/blas.h"
#include "kernels/lattice/lattice.h"
#include "kernels/runtime/kernel_list.h"
#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

constexpr double kSmallestDiagonal = 1e-6;
constexpr int kTileBricks = 32;
constexpr int kColumnsTogether = 2;

bool HasClover(const WilsonParameters& parameters) {
  return parameters.csw != 0 || parameters.csw_t != 0;
}

absl::Status SingularDiagonal() {
  return absl::InvalidArgumentError(
      "the site-diagonal term of the operator is singular at this mass and csw");
}

int64_t DoubleGroups(const Context& context, const Lattice& lattice) {
  return lattice.slots_per_parity() / context.backend().LaneCount(sizeof(double));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const WilsonStencil>> WilsonStencil::Build(
    Context& context, const GaugeField& gauge, const WilsonParameters& parameters) {
  QUARKD_RETURN_IF_ERROR(Validate(parameters));
  auto stencil = std::make_shared<WilsonStencil>();
  stencil->lattice_ = gauge.lattice();
  stencil->diagonal_ = parameters.mass + 1 + 3 * parameters.nu / parameters.xi;
  stencil->BuildLinks(context, gauge);
  if (HasClover(parameters)) {
    QUARKD_RETURN_IF_ERROR(stencil->BuildCloverTerm(context, parameters));
  } else if (std::abs(stencil->diagonal_) < kSmallestDiagonal) {
    return SingularDiagonal();
  }
  stencil->ApplyWeights(context, parameters);
  QUARKD_RETURN_IF_ERROR(context.Wait());
  return stencil;
}

size_t WilsonStencil::Bytes(const Dims& dims, const WilsonParameters& parameters,
                            Precision precision) {
  const int components = kLinkComponents + (HasClover(parameters) ? 2 * kCloverComponents : 0);
  return FieldShape{Lattice::SlotCount(dims) * components, precision}.bytes();
}

void WilsonStencil::BuildLinks(Context& context, const GaugeField& gauge) {
  links_ = Field(context, layout().Shape(kLinkComponents, Precision::kDouble));
  for (int parity = 0; parity < 2; ++parity) {
    const Field other = gauge.links().Half(1 - parity);
    const Field ghosts = lattice_->halo(parity).Fetch(context, other);
    context.backend().Launch(
        {DoubleLinks{links_.Half(parity).data<double>(), gauge.links().Half(parity).data<double>(),
                     other.data<double>(), ghosts.data<double>(),
                     lattice_->Neighbours(parity, Precision::kDouble)},
         DoubleGroups(context, *lattice_), 8 * kLinkComponents});
  }
}

absl::Status WilsonStencil::BuildCloverTerm(Context& context, const WilsonParameters& parameters) {
  Backend& backend = context.backend();
  clover_ = Field(context, layout().Shape(kCloverComponents, Precision::kDouble));
  for (int parity = 0; parity < 2; ++parity) {
    const Field other = links_.Half(1 - parity);
    const Field ghosts = lattice_->halo(parity).Fetch(context, other);
    backend.Launch(
        {BuildClover{clover_.Half(parity).data<double>(), links_.Half(parity).data<double>(),
                     other.data<double>(), ghosts.data<double>(),
                     lattice_->Neighbours(parity, Precision::kDouble), diagonal_,
                     parameters.csw / parameters.xi, parameters.csw_t},
         DoubleGroups(context, *lattice_), 100 * kLinkComponents});
  }
  inverse_clover_ = Field(context, clover_.shape());
  int singular = 0;
  const auto flag = context.Upload(std::vector{singular});
  backend.Launch({InvertClover{inverse_clover_.data<double>(), clover_.data<double>(), flag.data()},
                  clover_.elements() / kBlockComponents, 500});
  backend.Download(&singular, flag.data(), sizeof singular);
  QUARKD_RETURN_IF_ERROR(context.Wait());
  return singular != 0 ? SingularDiagonal() : absl::OkStatus();
}

void WilsonStencil::ApplyWeights(Context& context, const WilsonParameters& parameters) const {
  ScaleLinks scale{links_.data<double>(), layout().device_slots()};
  const Communicator& ranks = context.communicator();
  for (int mu = 0; mu < 4; ++mu) {
    scale.dims[mu] = layout().dims()[mu];
    scale.weights[mu] = mu == 3 ? -0.5 : -0.5 * parameters.nu / parameters.xi;
    const double angle = std::numbers::pi * std::remainder(parameters.boundary[mu], 2);
    const Complex<double> phase = {std::cos(angle), std::sin(angle)};
    const Complex<double> none = {1, 0};
    scale.phases[2 * mu] = ranks.Position(mu) == ranks.Ranks(mu) - 1 ? phase : none;
    scale.phases[2 * mu + 1] = ranks.Position(mu) == 0 ? Conj(phase) : none;
  }
  context.backend().Launch({scale, Volume(layout().dims()), 2 * kLinkComponents});
}

std::shared_ptr<const WilsonStencil> WilsonStencil::InPrecision(Context& context,
                                                                Precision precision) const {
  auto copy = std::make_shared<WilsonStencil>(*this);
  for (Field* field : {&copy->links_, &copy->clover_, &copy->inverse_clover_}) {
    if (!field->empty()) *field = Converted(context, *field, precision);
  }
  return copy;
}

const SiteLayout& WilsonStencil::layout() const { return lattice_->layout(); }

int WilsonStencil::components() const { return kSpinorComponents; }

void WilsonStencil::Run(Context& context, const Batch& out, const Sweep& sweep) const {
  WithReal(precision(), [&]<class Real>(Real) { Launch<Real>(context, out, sweep); });
}

template <class Real>
void WilsonStencil::Launch(Context& context, const Batch& out, const Sweep& sweep) const {
  if (out.empty()) return;
  Batch ghosts(out.size());
  std::vector<WilsonColumn<Real>> columns;
  for (size_t c = 0; c < out.size(); ++c) {
    if (sweep.hop.batch != nullptr) {
      ghosts[c] = lattice_->halo(sweep.part).Fetch(context, (*sweep.hop.batch)[c]);
    }
    columns.push_back({out[c].data<Real>(),
                       sweep.hop.Data<Real>(c),
                       ghosts[c].data<Real>(),
                       sweep.site.Data<Real>(c),
                       {sweep.addends[0].Data<Real>(c), sweep.addends[1].Data<Real>(c)}});
  }
  const auto staged = context.Stage(columns);
  WilsonKernel<Real> kernel = {
      .columns = staged.data(),
      .column_count = static_cast<int>(columns.size()),
      .links = links_.Half(sweep.part).data<Real>(),
      .neighbours = lattice_->Neighbours(sweep.part, precision()),
      .hop = static_cast<Real>(sweep.hop.factor),
      .site = static_cast<Real>(sweep.site.factor),
      .factors = {static_cast<Real>(sweep.addends[0].factor),
                  static_cast<Real>(sweep.addends[1].factor)},
      .directions = sweep.direction == kAllDirections ? 0xffU : 1U << sweep.direction,
      .adjoint = sweep.adjoint,
      .tile_bricks = kTileBricks,
      .columns_together = kColumnsTogether};
  const bool inverse = sweep.form == Sweep::Form::kInverseDiagonal;
  if (clover_.empty()) {
    kernel.hop /= inverse ? diagonal_ : 1;
    kernel.site *= inverse ? 1 / diagonal_ : diagonal_;
  } else if (inverse) {
    kernel.after = inverse_clover_.Half(sweep.part).data<Real>();
  } else if (sweep.site.batch != nullptr) {
    kernel.before = clover_.Half(sweep.part).data<Real>();
  }
  const int64_t tasks = kernel.Tasks(context.backend().LaneCount(sizeof(Real)));
  context.backend().Launch({kernel, tasks, 10 * out[0].elements() * std::ssize(out) / tasks});
}

}  // namespace quarkd
