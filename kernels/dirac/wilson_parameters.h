// The parameters of the Wilson and clover operators. docs/conventions.md has the formulas.
#pragma once

#include <absl/status/status.h>

#include <array>

namespace quarkd {

struct WilsonParameters {
  double mass = 0;
  double csw = 0;    // Spatial planes. Plain Wilson has csw = csw_t = 0.
  double csw_t = 0;  // Planes that include time.
  double xi = 1;
  double nu = 1;
  std::array<double, 4> boundary = {0, 0, 0, 1};  // Angles in units of pi.

  bool operator==(const WilsonParameters&) const = default;
};

// The error names the parameter that is not finite or out of range.
absl::Status Validate(const WilsonParameters& parameters);

}  // namespace quarkd
