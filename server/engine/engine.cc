#include "server/engine/engine.h"

#include <utility>

#include "server/engine/guarded.h"

namespace quarkd {
namespace {

constexpr auto kLeaseCheckPeriod = std::chrono::milliseconds(250);

}  // namespace

Engine::Engine(std::shared_ptr<Backend> backend, const EngineOptions& options)
    : backend_(std::move(backend)),
      host_memory_(std::make_shared<HostMemory>(options.host_memory_limit)),
      gauges_(host_memory_),
      scheduler_(backend_, host_memory_, options.max_batch_width),
      expirer_([this] { ExpireLeases(); }) {}

Engine::~Engine() {
  stop_expiring_.Ring();
  expirer_.join();
}

void Engine::ExpireLeases() {
  while (!stop_expiring_.Wait(kLeaseCheckPeriod)) {
    // What a failed pass leaves behind, the next one takes.
    Guarded([this] {
      handles_.Expire(Clock::now());
      return absl::OkStatus();
    }).IgnoreError();
  }
}

}  // namespace quarkd
