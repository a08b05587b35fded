// Serves an engine over gRPC, with health checking and reflection.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "server/rpc/listen_address.h"

namespace quarkd {

class Engine;

class Server {
 public:
  // Hears of each call as it ends, on that call's thread.
  using CallObserver =
      std::function<void(const char* method, const absl::Status& status, double seconds)>;

  // Narrows the process's umask while it binds, so no other thread should be creating files.
  // `engine` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Engine& engine,
                                                       std::unique_ptr<ListenAddress> address,
                                                       CallObserver observer);
  // Ends every job and call with UNAVAILABLE, and waits for the handlers to return.
  virtual ~Server() = default;

  // For clients: with the port that was chosen, if any.
  virtual std::string address() const = 0;
};

}  // namespace quarkd
