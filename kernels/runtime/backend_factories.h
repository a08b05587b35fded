// The backends that Backend::Create chooses among.
#pragma once

#include "kernels/runtime/backend.h"

namespace quarkd {

absl::StatusOr<std::shared_ptr<Backend>> MakeCpuBackend(const BackendOptions& options);
absl::StatusOr<std::shared_ptr<Backend>> MakeEmulatedBackend(const BackendOptions& options);
absl::StatusOr<std::shared_ptr<Backend>> MakeCudaBackend(const BackendOptions& options);

// The limit asked for, or else 80% of `capacity`.
inline size_t MemoryLimit(const BackendOptions& options, size_t capacity) {
  return options.memory_limit != 0 ? options.memory_limit : capacity / 5 * 4;
}

// The machine's memory, or the limit of this process's control group if that is lower.
size_t HostMemoryBytes();

}  // namespace quarkd
