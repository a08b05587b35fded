// The clock of deadlines, leases and stage times.
#pragma once

#include <chrono>

namespace quarkd {

using Clock = std::chrono::steady_clock;

inline double ToSeconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// `seconds` must be finite, and below a century or so.
inline Clock::duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace quarkd
