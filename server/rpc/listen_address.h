// Where the daemon listens: a Unix socket for its owner alone, or loopback TCP.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

namespace quarkd {

// An address that is safe to bind. For a socket, this holds the lock that keeps other daemons off
// its path, and on destruction removes whatever it created.
class ListenAddress {
 public:
  using Result = absl::StatusOr<std::unique_ptr<ListenAddress>>;

  // "unix:PATH" or "HOST:PORT".
  static Result Claim(const std::string& address);
  // $XDG_RUNTIME_DIR/quarkd/quarkd.sock, or else /tmp/quarkd-UID/quarkd.sock.
  static Result ClaimDefault();
  // A socket in a new temporary directory.
  static Result ClaimTemporary();

  ListenAddress(const ListenAddress&) = delete;
  ListenAddress& operator=(const ListenAddress&) = delete;
  ~ListenAddress();

  bool is_socket() const { return !socket_path_.empty(); }
  // As gRPC wants it. For TCP, the port may be 0.
  std::string ToString() const { return WithPort(port_); }
  std::string WithPort(int port) const;

 private:
  ListenAddress() = default;

  absl::Status ClaimSocket(const std::string& path);
  absl::Status ClaimLoopback(const std::string& address);
  absl::Status Lock();

  std::string host_;
  int port_ = 0;
  std::string socket_path_;
  std::string temporary_directory_;
  int lock_ = -1;
  bool owns_socket_path_ = false;
};

// Creates `path` if need be, and checks that it is a real directory that only its owner, this
// user, can enter.
absl::Status EnsurePrivateDirectory(const std::string& path);

}  // namespace quarkd
