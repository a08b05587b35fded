// Gauge fields in host memory. Fields with one digest share one copy of the links.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "kernels/gauge/heatbath.h"
#include "server/engine/host_memory.h"
#include "server/formats/gauge_reader.h"

namespace quarkd {

struct HeldGauge {
  std::shared_ptr<const HostGauge> field;
  std::string digest;
  GaugeReport report;
  std::string origin;  // How a generated field was made; otherwise empty.
};

// Thread-safe. The work is done on the caller's thread.
class GaugeStore {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const HeldGauge>>;

  explicit GaugeStore(std::shared_ptr<HostMemory> memory) : memory_(std::move(memory)) {}

  // Room for the links of one field.
  absl::StatusOr<HostReservation> Reserve(const Dims& dims);

  Result ReadFile(std::span<const std::byte> file, const GaugeLoadOptions& options);
  // `reservation` comes from Reserve.
  Result LoadArray(HostGauge array, HostReservation reservation, const GaugeLoadOptions& options);
  Result Generate(const HeatbathOptions& options, const HeatbathObserver& observer = nullptr);

 private:
  std::shared_ptr<HeldGauge> Keep(LoadedGauge loaded, HostReservation reservation);

  std::shared_ptr<HostMemory> memory_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const HostGauge>> by_digest_;
};

}  // namespace quarkd
