// Bulk data as a sequence of checksummed chunks.
#pragma once

#include <absl/status/status.h>

#include <complex>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "quarkd/v1/data.pb.h"
#include "server/rpc/array_layout.h"

namespace quarkd {

// The senders fill `chunk` and call `send`, again and again, so that one buffer serves throughout.
using SendChunk = std::function<absl::Status()>;

absl::Status SendBytes(const std::string& bytes, v1::Chunk& chunk, const SendChunk& send);
absl::Status SendArray(const ArrayLayout& layout, const std::complex<double>* field,
                       uint64_t offset, v1::Chunk& chunk, const SendChunk& send);

// Checks that `chunk` is intact, and continues an upload of which `received` of `size` bytes came.
absl::Status CheckChunk(const v1::Chunk& chunk, uint64_t received, uint64_t size);

}  // namespace quarkd
