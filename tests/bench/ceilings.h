// What the host's cores can do at best, to set beside measured kernels.
#pragma once

#include <algorithm>
#include <chrono>

namespace quarkd {

// The shortest of repeated runs that together take about `budget` seconds.
template <class Work>
double BestSeconds(Work work, double budget = 0.5) {
  using Clock = std::chrono::steady_clock;
  double best = 1e30;
  for (int run = 0; run < 3 || budget > 0; ++run) {
    const auto start = Clock::now();
    work();
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    best = std::min(best, seconds);
    budget -= seconds;
  }
  return best;
}

// Single-precision fused multiply-adds, on all threads, in the widest SIMD there is.
double HostFmaGflops();

}  // namespace quarkd
