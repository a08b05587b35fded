// Propagators as NumPy files.
#pragma once

#include "client/cpp/client.h"

namespace quarkd::cli {

// Streams the job's propagator to a complex128 .npy file, which appears whole or not at all.
absl::Status WritePropagator(const client::Job& job, const client::Dims& dims,
                             const std::filesystem::path& path);

}  // namespace quarkd::cli
