// A gauge field in host memory, in natural order.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/lattice/dims.h"

namespace quarkd {

inline constexpr int kNumbersPerLink = 9;
inline constexpr int kNumbersPerGaugeSite = 4 * kNumbersPerLink;

struct HostGauge {
  Dims dims{};
  std::vector<std::complex<double>> links;  // (T,Z,Y,X,mu,3,3)
};

inline size_t HostGaugeBytes(const Dims& dims) {
  return Volume(dims) * kNumbersPerGaugeSite * sizeof(std::complex<double>);
}

// A field of zeros. `dims` must be valid. Fails only if the memory cannot be had.
absl::StatusOr<HostGauge> AllocateHostGauge(const Dims& dims);

// Checks the extents, and that `links` has the size they ask for.
absl::Status ValidateGaugeShape(const Dims& dims, std::span<const std::complex<double>> links);

}  // namespace quarkd
