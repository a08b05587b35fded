// Writes gauge files. The bytes depend only on the arguments: there is no date in them.
#pragma once

#include <absl/status/statusor.h>

#include <complex>
#include <span>
#include <string>

#include "server/formats/host_gauge.h"

namespace quarkd {

enum class GaugeFileFormat { kIldg, kNersc };

struct GaugeWriteOptions {
  GaugeFileFormat format = GaugeFileFormat::kIldg;
  int precision = 64;  // 32 or 64. A 64-bit file reads back to the same digest.
  // Free text for the header, such as how the field was made. At most 256 bytes; whatever is not
  // printable ASCII becomes a space.
  std::string description;
};

// The whole file, with full 3x3 links in big-endian order. `links` is (T,Z,Y,X,mu,3,3).
absl::StatusOr<std::string> WriteGaugeFile(const Dims& dims,
                                           std::span<const std::complex<double>> links,
                                           const GaugeWriteOptions& options = {});

}  // namespace quarkd
