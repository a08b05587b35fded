// Finds the user's own daemon, or starts a private one.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/files.h"

namespace quarkd::client {

// The address of the daemon at the default socket. UNAVAILABLE if none runs there, and
// PERMISSION_DENIED if the socket could be someone else's.
absl::StatusOr<std::string> FindOwnDaemon();

// A daemon on a socket of its own, which ends when this object does or this process dies.
class PrivateDaemon {
 public:
  // An empty `program` takes the quarkd beside this program, else the one on PATH.
  static absl::StatusOr<std::unique_ptr<PrivateDaemon>> Start(
      const std::filesystem::path& program, const std::vector<std::string>& arguments);
  ~PrivateDaemon();

  const std::string& address() const { return address_; }

 private:
  PrivateDaemon() = default;

  pid_t pid_ = 0;
  Descriptor lifeline_;  // The daemon's standard input. It exits when that closes.
  std::string address_;
};

}  // namespace quarkd::client
