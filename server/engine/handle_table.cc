#include "server/engine/handle_table.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

namespace quarkd {
namespace {

constexpr double kDefaultLeaseSeconds = 600;
constexpr double kLongestLeaseSeconds = 7 * 24 * 3600;
constexpr size_t kMaxHandles = 1 << 18;

// In the order of HandleTable::Object.
enum Kind : size_t { kSession, kGauge, kField, kJob };
constexpr std::array<const char*, 4> kKindNames = {"session", "gauge", "field", "job"};

absl::Status UnknownHandleError(const char* kind) {
  return absl::NotFoundError(absl::StrCat(
      "unknown ", kind, " handle: it was released, has expired or is from another daemon"));
}

absl::StatusOr<std::string> NewHandle(size_t kind) {
  std::string secret(16, '\0');
  if (getentropy(secret.data(), secret.size()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot draw a random handle");
  }
  return absl::StrCat(kKindNames[kind], "-", absl::BytesToHexString(secret));
}

}  // namespace

absl::Status HandleTable::Check(const Lease& lease) {
  const std::lock_guard lock(mutex_);
  return CheckLocked(lease);
}

absl::Status HandleTable::CheckLocked(const Lease& lease) const {
  if (!(lease.seconds >= 0 && lease.seconds <= kLongestLeaseSeconds)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the lease is ", lease.seconds, " seconds; it must be from 0 to ", kLongestLeaseSeconds));
  }
  if (!lease.session.empty()) {
    const auto session = entries_.find(lease.session);
    if (session == entries_.end() || session->second->object.index() != kSession) {
      return UnknownHandleError(kKindNames[kSession]);
    }
  }
  if (entries_.size() >= kMaxHandles) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon holds its limit of ", kMaxHandles, " handles"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> HandleTable::Add(Object object, const Lease& lease) {
  QUARKD_ASSIGN_OR_RETURN(std::string handle, NewHandle(object.index()));
  const std::lock_guard lock(mutex_);
  QUARKD_RETURN_IF_ERROR(CheckLocked(lease));
  const double seconds = lease.seconds > 0 ? lease.seconds : kDefaultLeaseSeconds;
  entries_[handle] = std::make_shared<Entry>(
      Entry{std::move(object), lease.session, FromSeconds(seconds), Clock::now()});
  return handle;
}

absl::StatusOr<std::shared_ptr<HandleTable::Entry>> HandleTable::Use(const std::string& handle,
                                                                     size_t kind) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end()) return UnknownHandleError(kKindNames[kind]);
  if (const size_t actual = found->second->object.index(); actual != kind) {
    return absl::InvalidArgumentError(absl::StrCat("a ", kKindNames[actual],
                                                   " handle was given where a ", kKindNames[kind],
                                                   " handle is needed"));
  }
  found->second->last_use = Clock::now();
  return found->second;
}

absl::Status HandleTable::Renew(const std::string& handle) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end()) return UnknownHandleError("gauge, field or job");
  found->second->last_use = Clock::now();
  return absl::OkStatus();
}

void HandleTable::Release(const std::string& handle) {
  std::vector<std::shared_ptr<Entry>> removed;  // Freed outside the lock.
  const std::lock_guard lock(mutex_);
  Remove(handle, removed);
}

void HandleTable::Expire(Clock::time_point now) {
  std::vector<std::shared_ptr<Entry>> removed;  // Freed outside the lock.
  const std::lock_guard lock(mutex_);
  std::vector<std::string> expired;
  for (const auto& [handle, entry] : entries_) {
    if (entry.use_count() > 1) entry->last_use = now;
    if (entry->session.empty() && now - entry->last_use > entry->lease) expired.push_back(handle);
  }
  for (const std::string& handle : expired) Remove(handle, removed);
}

void HandleTable::Remove(const std::string& handle, std::vector<std::shared_ptr<Entry>>& removed) {
  const auto node = entries_.extract(handle);
  if (node.empty()) return;
  const Object& object = removed.emplace_back(node.mapped())->object;
  if (object.index() == kJob) {
    std::get<kJob>(object)->Stop(absl::CancelledError("the job was released or its lease ended"));
  } else if (object.index() == kSession) {
    std::vector<std::string> members;
    for (const auto& [name, entry] : entries_) {
      if (entry->session == handle) members.push_back(name);
    }
    for (const std::string& member : members) Remove(member, removed);
  }
}

HandleCounts HandleTable::counts() const {
  std::array<size_t, kKindNames.size()> counts{};
  const std::lock_guard lock(mutex_);
  for (const auto& [handle, entry] : entries_) ++counts[entry->object.index()];
  return {counts[kSession], counts[kGauge], counts[kField], counts[kJob]};
}

}  // namespace quarkd
