#include "kernels/dirac/wilson_parameters.h"

#include <absl/strings/str_cat.h>

#include "kernels/lattice/dims.h"
#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

absl::Status CheckRange(const std::string& name, double value, double low, double high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", value, "; it must be a number from ", low, " to ", high));
}

}  // namespace

// The limits are far outside physics, and keep single-precision iterations from overflowing.
absl::Status Validate(const WilsonParameters& parameters) {
  QUARKD_RETURN_IF_ERROR(CheckRange("the mass", parameters.mass, -1e6, 1e6));
  QUARKD_RETURN_IF_ERROR(CheckRange("csw", parameters.csw, -100, 100));
  QUARKD_RETURN_IF_ERROR(CheckRange("csw_t", parameters.csw_t, -100, 100));
  QUARKD_RETURN_IF_ERROR(CheckRange("xi", parameters.xi, 0.01, 100));
  QUARKD_RETURN_IF_ERROR(CheckRange("nu", parameters.nu, -100, 100));
  for (int mu = 0; mu < 4; ++mu) {
    QUARKD_RETURN_IF_ERROR(CheckRange(absl::StrCat("the boundary angle along ", kAxisNames[mu]),
                                      parameters.boundary[mu], -1e6, 1e6));
  }
  return absl::OkStatus();
}

}  // namespace quarkd
