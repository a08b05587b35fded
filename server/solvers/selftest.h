// Checks a backend against the cpu backend: each kernel, then a small multigrid solve.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kernels/runtime/backend.h"

namespace quarkd {

struct SelfTestCheck {
  std::string name;
  absl::Status status;    // Not OK if the check could not run or the difference is too large.
  double difference = 0;  // Relative.
  double allowed = 0;
};

// Reports each check as it ends, and goes on after a failure. Returns whether all passed.
bool RunSelfTest(const std::shared_ptr<Backend>& device,
                 const std::function<void(const SelfTestCheck&)>& report);

// The kernels alone, without the solves. The error names the first check that fails.
absl::Status CheckBeforeServing(const std::shared_ptr<Backend>& device);

}  // namespace quarkd
