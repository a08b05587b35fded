// Gauge fields, operators and multigrid setups on the backend, keyed by content.
//
// An entry is pinned while a Pins holds it. Pins hold a whole chain and refresh it from the setup
// up, so least-recently-used eviction never takes an entry before those that were built on it.
// One thread uses the cache; Snapshot may be called from any.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/engine/job.h"
#include "server/engine/solve_plan.h"
#include "server/solvers/method_choice.h"

namespace quarkd {

struct ResidentInfo {
  JobStage kind = JobStage::kGauge;  // The stage that builds it.
  uint64_t id = 0;
  SolvePlan key;  // Only the parts that this kind depends on are set.
  size_t bytes = 0;
  bool in_use = false;
};

struct CacheSnapshot {
  std::vector<ResidentInfo> residents;  // Least recently used first.
  PerStage<uint64_t> built;
  uint64_t evictions = 0;
};

class ResidentCache {
 public:
  struct Entry {
    ResidentInfo info;
    std::shared_ptr<const void> object;
    // The worker's notes. A column counts for its setup, or without one for its operator.
    mutable int64_t columns_served = 0;
    mutable Probe probe;                   // Of an operator.
    mutable int64_t next_improvement = 0;  // The columns that a setup waits for after a failed try.
  };

  // What one plan needs. A member is null if it is not resident, or not needed.
  struct Pins {
    std::shared_ptr<const Entry> gauge, system, setup;

    std::shared_ptr<const DiracSystem> dirac_system() const;
    std::shared_ptr<const MultigridSetup> multigrid_setup() const;
  };

  struct BuildObserver {
    std::function<void(JobStage stage, const std::string& detail, double fraction)> progress;
    std::function<void(JobStage stage)> built;
  };

  // The most backend memory that building whatever `pins` lacks can take.
  static size_t BytesToComplete(const SolvePlan& plan, const Pins& pins);

  Pins Pin(const SolvePlan& plan) const;
  // Builds whatever `pins` lacks. After a failure, the parts that were finished stay cached.
  absl::Status Complete(Context& context, const SolvePlan& plan, const HostGauge& links,
                        const BuildObserver& observer, Pins& pins);
  // Replaces the pinned setup by its next generation. After a failure it stays as it is.
  absl::Status Improve(Context& context, const SolvePlan& plan, const BuildObserver& observer,
                       Pins& pins);
  // The setup, at another mass, whose near-null vectors `plan` can take. May be null.
  std::shared_ptr<const MultigridSetup> FindDonor(const SolvePlan& plan) const;
  // Empties `pins`, and marks their entries as just used.
  void Unpin(Pins& pins);

  // Evicts until the cache takes at most `bytes`. If the pinned entries alone take more, evicts
  // nothing and returns false.
  bool ShrinkTo(size_t bytes);
  size_t PinnedBytes() const;
  size_t bytes() const { return bytes_; }

  CacheSnapshot Snapshot() const;

 private:
  template <class Build>
  absl::Status BuildIfMissing(Context& context, JobStage kind, const SolvePlan& plan,
                              const BuildObserver& observer, std::shared_ptr<const Entry>& pin,
                              Build build);
  // Evicts the least recently used entry that is not pinned, if there is one. Needs `mutex_`.
  bool EvictOne();

  mutable std::mutex mutex_;
  std::list<std::shared_ptr<const Entry>> entries_;  // Least recently used first.
  size_t bytes_ = 0;
  uint64_t last_id_ = 0;
  PerStage<uint64_t> built_;
  uint64_t evictions_ = 0;
};

}  // namespace quarkd
