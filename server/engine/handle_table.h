// Unguessable names for what clients keep in the daemon, with leases that free what they abandon.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "kernels/runtime/status.h"
#include "server/engine/clock.h"
#include "server/engine/job.h"

namespace quarkd {

struct Lease {
  double seconds = 0;   // Since the last use. 0 takes the default.
  std::string session;  // If not empty, the handle lasts exactly as long as this session.
};

struct HandleCounts {
  size_t sessions = 0;
  size_t gauges = 0;
  size_t fields = 0;
  size_t jobs = 0;

  bool operator==(const HandleCounts&) const = default;
};

// Thread-safe. A job is cancelled when its handle ends.
class HandleTable {
 public:
  struct Session {};
  using Object = std::variant<std::shared_ptr<Session>, std::shared_ptr<const HeldGauge>,
                              std::shared_ptr<const HostField>, std::shared_ptr<Job>>;

  // Whether Add would take this lease now.
  absl::Status Check(const Lease& lease);
  absl::StatusOr<std::string> Add(Object object, const Lease& lease);

  // T is one of Object's element types. The lease does not run while the result is held.
  template <class T>
  absl::StatusOr<std::shared_ptr<T>> Find(const std::string& handle) {
    QUARKD_ASSIGN_OR_RETURN(const std::shared_ptr<Entry> entry,
                            Use(handle, Object(std::shared_ptr<T>()).index()));
    return std::shared_ptr<T>(entry, std::get<std::shared_ptr<T>>(entry->object).get());
  }

  absl::Status Renew(const std::string& handle);
  // Releasing a session releases the handles leased to it. An unknown handle is ignored.
  void Release(const std::string& handle);
  // Releases the handles whose lease ran out before `now`.
  void Expire(Clock::time_point now);

  HandleCounts counts() const;

 private:
  struct Entry {
    Object object;
    std::string session;
    Clock::duration lease{};
    Clock::time_point last_use;
  };

  absl::StatusOr<std::shared_ptr<Entry>> Use(const std::string& handle, size_t kind);
  absl::Status CheckLocked(const Lease& lease) const;
  // Removes an entry, and its handles if it is a session. Needs `mutex_`.
  void Remove(const std::string& handle, std::vector<std::shared_ptr<Entry>>& removed);

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
};

}  // namespace quarkd
