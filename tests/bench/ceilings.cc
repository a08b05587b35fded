#include "tests/bench/ceilings.h"

#include <omp.h>

#include "kernels/runtime/lanes.h"

namespace quarkd {
namespace {

constexpr int kChains = 12;  // Enough to fill the pipelines, and few enough for 16 registers.
constexpr int kSteps = 2'000'000;

// Returns the floating-point operations done.
template <int Width>
QUARKD_INLINE double MultiplyAndAdd() {
  using L = Lanes<float, Width>;
  volatile float opaque = 0.5F;
  const typename L::Vector half = typename L::Vector{} + opaque;
  typename L::Vector sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = half + static_cast<float>(chain);
  for (int step = 0; step < kSteps; ++step) {
    QUARKD_UNROLL
    for (auto& sum : sums) sum = sum * half + half;
  }
  QUARKD_UNROLL
  for (const auto& sum : sums) opaque = opaque + L::Sum(sum);
  return 2.0 * Width * kChains * kSteps;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] double MultiplyAndAddAvx512() { return MultiplyAndAdd<16>(); }
[[gnu::target("avx2,fma")]] double MultiplyAndAddAvx2() { return MultiplyAndAdd<8>(); }
#endif

double MultiplyAndAddWidest() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return MultiplyAndAddAvx512();
  if (__builtin_cpu_supports("avx2")) return MultiplyAndAddAvx2();
#endif
  return MultiplyAndAdd<4>();
}

}  // namespace

double HostFmaGflops() {
  double flop = 0;
  const double seconds = BestSeconds([&] {
    flop = 0;
#pragma omp parallel reduction(+ : flop)
    flop += MultiplyAndAddWidest();
  });
  return flop / seconds / 1e9;
}

}  // namespace quarkd
