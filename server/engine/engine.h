// Everything that the daemon holds, with no knowledge of the wire. Thread-safe.
#pragma once

#include <memory>
#include <thread>

#include "kernels/runtime/backend.h"
#include "server/engine/gauge_store.h"
#include "server/engine/handle_table.h"
#include "server/engine/host_memory.h"
#include "server/engine/scheduler.h"

namespace quarkd {

struct EngineOptions {
  size_t host_memory_limit = 0;  // In bytes. 0 takes half of the machine's memory.
  size_t max_batch_width = 24;
};

class Engine {
 public:
  // The engine takes over driving `backend`, whose memory limit is its budget.
  explicit Engine(std::shared_ptr<Backend> backend, const EngineOptions& options = {});
  ~Engine();

  const Backend& backend() const { return *backend_; }
  HostMemory& host_memory() { return *host_memory_; }
  GaugeStore& gauges() { return gauges_; }
  HandleTable& handles() { return handles_; }
  Scheduler& scheduler() { return scheduler_; }
  double uptime_seconds() const { return ToSeconds(Clock::now() - started_); }

 private:
  void ExpireLeases();

  const Clock::time_point started_ = Clock::now();
  const std::shared_ptr<Backend> backend_;
  const std::shared_ptr<HostMemory> host_memory_;
  GaugeStore gauges_;
  HandleTable handles_;
  Scheduler scheduler_;
  // Leases have their own thread, because the worker may be deep in a setup.
  Doorbell stop_expiring_;
  std::thread expirer_;
};

}  // namespace quarkd
