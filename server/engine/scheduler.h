// The one thread that drives the backend. It builds what jobs need, and gives batches turns.
//
// Backend memory is promised before it is used: the cache's entries plus the worst case of every
// running column stay within the backend's limit. A batch is as wide as that allows. A batch that
// has no room to start makes younger jobs wait until it has.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/runtime/context.h"
#include "server/engine/job_batch.h"
#include "server/engine/resident_cache.h"

namespace quarkd {

struct SchedulerSnapshot {
  CacheSnapshot cache;
  uint64_t active_jobs = 0;
  uint64_t running_columns = 0;
  // Since the start.
  uint64_t jobs = 0;
  uint64_t batches = 0;
  uint64_t columns_solved = 0;
  uint64_t columns_failed = 0;
  uint64_t iterations = 0;
};

// The public functions are thread-safe.
class Scheduler {
 public:
  Scheduler(std::shared_ptr<Backend> backend, std::shared_ptr<HostMemory> host_memory,
            size_t max_batch_width);
  ~Scheduler();

  // Refuses a request that is invalid, or that could not run even with the backend to itself.
  absl::StatusOr<std::shared_ptr<Job>> Submit(SolveRequest request);
  // Refuses new jobs, and soon ends all others with UNAVAILABLE.
  void Shutdown();
  bool is_shutting_down() const { return shutting_down_; }

  SchedulerSnapshot Snapshot() const;

 private:
  static constexpr uint64_t kNoJob = UINT64_MAX;

  // A batch with the scheduler's notes on it.
  struct Lane {
    explicit Lane(const SolvePlan& plan) : batch(plan) {}

    JobBatch batch;
    ResidentCache::Pins pins;
    uint64_t starved_job = kNoJob;  // Its oldest job, if it found no room to open.
    Clock::duration iteration_time{};
  };

  void Run();
  // Moves submitted jobs into their batches. Returns whether there were any.
  bool TakeSubmissions();
  Lane& LaneFor(const SolvePlan& plan);

  // These three return whether they changed anything.
  bool RunRound();
  bool GuardedStep(Lane& lane);
  bool Step(Lane& lane, std::vector<FinishedColumn>& finished);

  void Open(Lane& lane, uint64_t oldest_job);
  absl::Status Build(Lane& lane);
  // Moves an undecided batch's columns to the batch of the method that suits them.
  void Decide(Lane& lane);
  void ImproveIfDue(Lane& lane);
  // Does `work` for the lane's waiting jobs, for as long as any is left. If it is `required`, its
  // failure is theirs.
  using Preparation =
      std::function<absl::Status(const JobTask&, const ResidentCache::BuildObserver&)>;
  absl::Status WorkFor(Lane& lane, bool required, const Preparation& work);
  void Close(Lane& lane);
  void Advance(Lane& lane, std::vector<FinishedColumn>& finished);
  void Deliver(const SolvePlan& plan, FinishedColumn& finished);

  // Jobs from this id up must leave memory to an older one.
  uint64_t JobLimit() const;
  // To the running columns.
  size_t PromisedBytes() const;
  bool MakeRoom(size_t bytes);

  const std::shared_ptr<HostMemory> host_memory_;
  const size_t max_batch_width_;
  const size_t memory_limit_;
  const std::shared_ptr<JobBoard> board_ = std::make_shared<JobBoard>();

  // The worker's own.
  Context context_;
  ResidentCache cache_;
  std::list<Lane> lanes_;

  mutable std::mutex mutex_;
  std::list<std::shared_ptr<const JobTask>> submitted_;
  SchedulerSnapshot counters_;
  std::atomic<bool> shutting_down_ = false;

  std::thread worker_;
};

absl::Status ShuttingDownError();

}  // namespace quarkd
