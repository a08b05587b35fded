#include "client/cli/npy.h"

#include <absl/strings/str_format.h>

#include <bit>

#include "client/cpp/files.h"
#include "kernels/runtime/status.h"

namespace quarkd::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

// Format 1.0: magic, version, the dictionary's 16-bit length, and the dictionary, which is padded
// with spaces and a newline so that the data start at a multiple of 64 bytes.
std::string Header(const client::Dims& dims) {
  constexpr size_t kSize = 128;  // Enough for extents of eight digits.
  std::string header("\x93NUMPY\x01\x00", 8);
  header += {static_cast<char>(kSize - 10), 0};
  absl::StrAppendFormat(
      &header, "{'descr': '<c16', 'fortran_order': False, 'shape': (%d, %d, %d, %d, 4, 4, 3, 3)}",
      dims[3], dims[2], dims[1], dims[0]);
  header.resize(kSize - 1, ' ');
  return header + "\n";
}

}  // namespace

absl::Status WritePropagator(const client::Job& job, const client::Dims& dims,
                             const std::filesystem::path& path) {
  return client::WriteAtomically(path, [&](const client::ByteSink& sink) {
    const std::string header = Header(dims);
    QUARKD_RETURN_IF_ERROR(sink(std::as_bytes(std::span(header))));
    return job.StreamPropagator([&](auto sites) { return sink(std::as_bytes(sites)); });
  });
}

}  // namespace quarkd::cli
