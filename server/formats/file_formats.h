// The parser of each gauge file format, and the writers. A parser may be called only on a file that
// its Is function accepts.
#pragma once

#include "server/formats/link_checks.h"
#include "server/formats/stored_gauge.h"

namespace quarkd::formats {

// ILDG and SciDAC, in a LIME container (lime.h has IsLime). `given` serves if no record has a size.
absl::StatusOr<StoredGauge> ParseScidac(Bytes file, const std::optional<Dims>& given);

bool IsNersc(Bytes file);
absl::StatusOr<StoredGauge> ParseNersc(Bytes file);

bool IsMilc(Bytes file);
absl::StatusOr<StoredGauge> ParseMilc(Bytes file);

// There is no magic number, so this goes by a plausible header. Ask it last.
bool IsOpenQcd(Bytes file);
absl::StatusOr<StoredGauge> ParseOpenQcd(Bytes file);

// A field to write, already checked.
struct GaugeToWrite {
  Dims dims;
  std::span<const std::complex<double>> links;
  int precision;
  LinkAverages averages;
  std::string description;  // Printable ASCII.
};

absl::StatusOr<std::string> WriteIldg(const GaugeToWrite& gauge);
absl::StatusOr<std::string> WriteNersc(const GaugeToWrite& gauge);

}  // namespace quarkd::formats
