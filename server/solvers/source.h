// Right-hand sides, as described by a caller and as fields on the backend.
#pragma once

#include <complex>
#include <span>
#include <variant>

#include "kernels/lattice/dims.h"
#include "kernels/lattice/field.h"

namespace quarkd {

class SiteLayout;

struct PointSource {
  Coordinate site = {};
  int spin = 0;
  int colour = 0;
};
// (T,Z,Y,X,spin,colour)
using ArraySource = std::span<const std::complex<double>>;
using Source = std::variant<PointSource, ArraySource>;

// A source times a power of two that puts it well inside single precision's range. Sources that
// differ by such a factor therefore take exactly the same iterations.
struct ScaledSource {
  Field field;
  double scale = 1;
};

// The error names a wrong size, a point outside the lattice, or the first entry that is not finite.
absl::StatusOr<ScaledSource> MakeSource(Context& context, const SiteLayout& layout,
                                        const Source& source);

}  // namespace quarkd
