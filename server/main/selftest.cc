#include "server/solvers/selftest.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <cstdio>

#include "kernels/runtime/status.h"
#include "server/main/commands.h"

namespace quarkd {
namespace {

absl::StatusOr<std::shared_ptr<Backend>> CreateDevice(BackendOptions options) {
  if (options.kind != BackendKind::kAuto) return Backend::Create(options);
  options.kind = BackendKind::kCuda;
  absl::StatusOr<std::shared_ptr<Backend>> gpu = Backend::Create(options);
  if (gpu.ok()) return gpu;
  absl::PrintF("No GPU can be used (%s), so the emulated backend is tested instead.\n",
               gpu.status().message());
  options.kind = BackendKind::kEmulated;
  return Backend::Create(options);
}

}  // namespace

absl::Status SelfTest(const DaemonOptions& options) {
  QUARKD_ASSIGN_OR_RETURN(const auto device, CreateDevice(options.backend));
  absl::PrintF("Checking %s (%s) against cpu.\n", device->name(), device->description());
  int checks = 0;
  int failures = 0;
  const bool passed = RunSelfTest(device, [&](const SelfTestCheck& check) {
    ++checks;
    absl::PrintF("%-4s  %-44s  difference %.1e, allowed %.1e\n", check.status.ok() ? "ok" : "FAIL",
                 check.name, check.difference, check.allowed);
    if (!check.status.ok()) {
      ++failures;
      absl::PrintF("      %s\n", check.status.ToString());
    }
    std::fflush(stdout);
  });
  if (!passed) return absl::InternalError(absl::StrCat(failures, " of ", checks, " checks failed"));
  absl::PrintF("All %d checks passed on %s.\n", checks, device->name());
  return absl::OkStatus();
}

}  // namespace quarkd
