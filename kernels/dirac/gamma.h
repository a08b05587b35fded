// The DeGrand-Rossi gamma matrices. Row `spin` of gamma_mu has one entry: i^GammaPower, in column
// GammaColumn.
#pragma once

#include "kernels/runtime/lanes.h"

namespace quarkd {

inline constexpr int kSpinorComponents = 12;  // spin * 3 + colour

QUARKD_INLINE constexpr int GammaColumn(int mu, int spin) { return mu < 2 ? 3 - spin : spin ^ 2; }

QUARKD_INLINE constexpr int GammaPower(int mu, int spin) {
  switch (mu) {
    case 0:
      return spin < 2 ? 1 : 3;
    case 1:
      return spin == 0 || spin == 3 ? 2 : 0;
    case 2:
      return spin == 0 || spin == 3 ? 1 : 3;
    default:
      return 0;
  }
}

}  // namespace quarkd
