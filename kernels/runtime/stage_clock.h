// Where the time goes: stages are ranges for a profiler, and totals where the context has a clock.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include "kernels/runtime/context.h"

namespace quarkd {

struct StageClock {
  struct Total {
    double seconds = 0;  // The stages inside it included.
    int64_t visits = 0;
  };
  std::map<std::string, Total> totals;  // By path, such as "/cycle/smoother".
  std::string path;
};

// Marks a stage for as long as it lives. With a clock, it waits for the backend at both ends.
class TimedStage {
 public:
  TimedStage(const Context& context, const char* name) : context_(context) {
    context.backend().BeginRange(name);
    if (context.clock() == nullptr) return;
    start_ = Now();
    context.clock()->path.append("/").append(name);
  }
  TimedStage(const TimedStage&) = delete;
  TimedStage& operator=(const TimedStage&) = delete;
  ~TimedStage() {
    context_.backend().EndRange();
    StageClock* clock = context_.clock();
    if (clock == nullptr) return;
    StageClock::Total& total = clock->totals[clock->path];
    total.seconds += std::chrono::duration<double>(Now() - start_).count();
    ++total.visits;
    clock->path.resize(clock->path.rfind('/'));
  }

 private:
  std::chrono::steady_clock::time_point Now() const {
    context_.backend().Wait().IgnoreError();  // The backend keeps it.
    return std::chrono::steady_clock::now();
  }

  const Context& context_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace quarkd
