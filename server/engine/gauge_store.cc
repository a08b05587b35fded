#include "server/engine/gauge_store.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

struct ReservedLinks {
  HostReservation reservation;
  HostGauge gauge;
};

}  // namespace

absl::StatusOr<HostReservation> GaugeStore::Reserve(const Dims& dims) {
  QUARKD_RETURN_IF_ERROR(ValidateDims(dims));
  return memory_->Reserve(HostGaugeBytes(dims), "the links");
}

GaugeStore::Result GaugeStore::ReadFile(std::span<const std::byte> file,
                                        const GaugeLoadOptions& options) {
  QUARKD_ASSIGN_OR_RETURN(const Dims dims, PeekGaugeDims(file, options));
  QUARKD_ASSIGN_OR_RETURN(HostReservation reservation, Reserve(dims));
  QUARKD_ASSIGN_OR_RETURN(LoadedGauge loaded, ReadGaugeFile(file, options));
  return Keep(std::move(loaded), std::move(reservation));
}

GaugeStore::Result GaugeStore::LoadArray(HostGauge array, HostReservation reservation,
                                         const GaugeLoadOptions& options) {
  QUARKD_ASSIGN_OR_RETURN(LoadedGauge loaded, LoadGaugeArray(std::move(array), options));
  return Keep(std::move(loaded), std::move(reservation));
}

GaugeStore::Result GaugeStore::Generate(const HeatbathOptions& options,
                                        const HeatbathObserver& observer) {
  QUARKD_RETURN_IF_ERROR(Validate(options));
  QUARKD_ASSIGN_OR_RETURN(HostReservation reservation,
                          memory_->Reserve(HeatbathBytesNeeded(options.dims), "the heatbath"));
  QUARKD_ASSIGN_OR_RETURN(auto links, GenerateQuenchedLinks(options, observer));
  reservation.ShrinkTo(HostGaugeBytes(options.dims));
  QUARKD_ASSIGN_OR_RETURN(LoadedGauge loaded, LoadGaugeArray({options.dims, std::move(links)}));

  const std::shared_ptr<HeldGauge> held = Keep(std::move(loaded), std::move(reservation));
  held->report.format = "generated";
  held->origin =
      absl::StrCat("quenched Wilson action, beta ", options.beta, ", seed ", options.seed, ", ",
                   options.sweeps, " sweeps with ", options.overrelaxation, " overrelaxations");
  return held;
}

std::shared_ptr<HeldGauge> GaugeStore::Keep(LoadedGauge loaded, HostReservation reservation) {
  auto held = std::make_shared<HeldGauge>();
  held->digest = std::move(loaded.digest);
  held->report = std::move(loaded.report);

  const std::lock_guard lock(mutex_);
  std::erase_if(by_digest_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const HostGauge>& known = by_digest_[held->digest];
  held->field = known.lock();
  if (!held->field) {
    const auto links = std::make_shared<ReservedLinks>();
    *links = {std::move(reservation), std::move(loaded.gauge)};
    known = held->field = {links, &links->gauge};
  }
  return held;
}

}  // namespace quarkd
