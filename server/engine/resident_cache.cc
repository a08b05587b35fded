#include "server/engine/resident_cache.h"

#include <algorithm>
#include <utility>

#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

// Keeps look-ups and status reports short when lattices are tiny beside the budget.
constexpr size_t kMaxEntries = 256;

SolvePlan KeyOf(JobStage kind, const SolvePlan& plan) {
  if (kind == JobStage::kSetup) return plan;
  SolvePlan key{plan.gauge_digest, plan.dims};
  if (kind == JobStage::kOperator) key.parameters = plan.parameters;
  return key;
}

bool IsPinned(const std::shared_ptr<const ResidentCache::Entry>& entry) {
  return entry.use_count() > 1;
}

MultigridSetup::Progress SetupProgress(const ResidentCache::BuildObserver& observer) {
  return [&](const std::string& detail, double fraction) {
    observer.progress(JobStage::kSetup, detail, fraction);
  };
}

}  // namespace

std::shared_ptr<const DiracSystem> ResidentCache::Pins::dirac_system() const {
  return std::static_pointer_cast<const DiracSystem>(system->object);
}

std::shared_ptr<const MultigridSetup> ResidentCache::Pins::multigrid_setup() const {
  return setup ? std::static_pointer_cast<const MultigridSetup>(setup->object) : nullptr;
}

size_t ResidentCache::BytesToComplete(const SolvePlan& plan, const Pins& pins) {
  size_t bytes = 0;
  if (!pins.gauge) bytes += GaugeField::BytesNeeded(plan.dims);
  if (!pins.system) bytes += DiracSystem::BytesNeeded(plan.dims, plan.parameters);
  if (!pins.setup && plan.method == Method::kMultigrid) {
    bytes += MultigridSetup::BytesNeeded(plan.dims, plan.multigrid);
  }
  return bytes;
}

ResidentCache::Pins ResidentCache::Pin(const SolvePlan& plan) const {
  const std::lock_guard lock(mutex_);
  const auto find = [&](JobStage kind) -> std::shared_ptr<const Entry> {
    const SolvePlan key = KeyOf(kind, plan);
    for (const auto& entry : entries_) {
      if (entry->info.kind == kind && entry->info.key == key) return entry;
    }
    return nullptr;
  };
  return {find(JobStage::kGauge), find(JobStage::kOperator), find(JobStage::kSetup)};
}

template <class Build>
absl::Status ResidentCache::BuildIfMissing(Context& context, JobStage kind, const SolvePlan& plan,
                                           const BuildObserver& observer,
                                           std::shared_ptr<const Entry>& pin, Build build) {
  if (pin) return absl::OkStatus();
  const size_t before = context.backend().memory().in_use;
  QUARKD_ASSIGN_OR_RETURN(std::shared_ptr<const void> object, build());
  QUARKD_RETURN_IF_ERROR(context.backend().Wait());
  const size_t bytes = std::max(context.backend().memory().in_use, before) - before;
  {
    const std::lock_guard lock(mutex_);
    pin = std::make_shared<const Entry>(
        Entry{{kind, ++last_id_, KeyOf(kind, plan), bytes}, std::move(object)});
    entries_.push_back(pin);
    bytes_ += bytes;
    ++built_[kind];
    while (entries_.size() > kMaxEntries && EvictOne()) {
    }
  }
  observer.built(kind);
  return absl::OkStatus();
}

absl::Status ResidentCache::Complete(Context& context, const SolvePlan& plan,
                                     const HostGauge& links, const BuildObserver& observer,
                                     Pins& pins) {
  QUARKD_RETURN_IF_ERROR(BuildIfMissing(context, JobStage::kGauge, plan, observer, pins.gauge, [&] {
    observer.progress(JobStage::kGauge, "gauge field", 0);
    return GaugeField::Upload(context, plan.dims, links.links);
  }));
  QUARKD_RETURN_IF_ERROR(
      BuildIfMissing(context, JobStage::kOperator, plan, observer, pins.system, [&] {
        observer.progress(JobStage::kOperator, "operator", 0);
        const auto& gauge = *static_cast<const GaugeField*>(pins.gauge->object.get());
        return DiracSystem::Build(context, gauge, plan.parameters);
      }));
  if (plan.method != Method::kMultigrid) return absl::OkStatus();
  return BuildIfMissing(context, JobStage::kSetup, plan, observer, pins.setup, [&] {
    const auto donor = FindDonor(plan);
    const DiracSystem& system = *pins.dirac_system();
    if (donor) {
      auto derived = donor->AtMassOf(context, system, SetupProgress(observer));
      if (!absl::IsFailedPrecondition(derived.status()) && !absl::IsAborted(derived.status()))
        return derived;
    }
    return MultigridSetup::Build(context, system, plan.multigrid, SetupProgress(observer));
  });
}

absl::Status ResidentCache::Improve(Context& context, const SolvePlan& plan,
                                    const BuildObserver& observer, Pins& pins) {
  std::shared_ptr<const Entry> improved;
  QUARKD_RETURN_IF_ERROR(BuildIfMissing(context, JobStage::kSetup, plan, observer, improved, [&] {
    return pins.multigrid_setup()->Improved(context, *pins.dirac_system(), SetupProgress(observer));
  }));
  const std::lock_guard lock(mutex_);
  improved->columns_served = pins.setup->columns_served;
  bytes_ -= pins.setup->info.bytes;
  entries_.remove(std::exchange(pins.setup, improved));
  return absl::OkStatus();
}

std::shared_ptr<const MultigridSetup> ResidentCache::FindDonor(const SolvePlan& plan) const {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const MultigridSetup> best;
  for (const auto& entry : entries_) {
    SolvePlan key = entry->info.key;
    key.parameters.mass = plan.parameters.mass;
    if (plan.multigrid.pinned || entry->info.kind != JobStage::kSetup || key != plan) continue;
    const auto setup = std::static_pointer_cast<const MultigridSetup>(entry->object);
    const auto distance = setup->DistanceTo(plan.parameters.mass);
    if (distance && (!best || distance < best->DistanceTo(plan.parameters.mass))) best = setup;
  }
  return best;
}

void ResidentCache::Unpin(Pins& pins) {
  const std::lock_guard lock(mutex_);
  for (const auto* pin : {&pins.setup, &pins.system, &pins.gauge}) {
    if (*pin) entries_.splice(entries_.end(), entries_, std::ranges::find(entries_, *pin));
  }
  pins = {};
}

bool ResidentCache::ShrinkTo(size_t bytes) {
  if (bytes_ <= bytes) return true;
  if (PinnedBytes() > bytes) return false;
  const std::lock_guard lock(mutex_);
  while (bytes_ > bytes && EvictOne()) {
  }
  return true;
}

size_t ResidentCache::PinnedBytes() const {
  const std::lock_guard lock(mutex_);
  size_t bytes = 0;
  for (const auto& entry : entries_) bytes += IsPinned(entry) ? entry->info.bytes : 0;
  return bytes;
}

bool ResidentCache::EvictOne() {
  const auto victim = std::ranges::find_if_not(entries_, IsPinned);
  if (victim == entries_.end()) return false;
  bytes_ -= (*victim)->info.bytes;
  entries_.erase(victim);
  ++evictions_;
  return true;
}

CacheSnapshot ResidentCache::Snapshot() const {
  const std::lock_guard lock(mutex_);
  CacheSnapshot snapshot{{}, built_, evictions_};
  for (const auto& entry : entries_) {
    snapshot.residents.emplace_back(entry->info).in_use = IsPinned(entry);
  }
  return snapshot;
}

}  // namespace quarkd
