// etcd's own calls for its alarms and its size are not used: some releases allow them only to root.

#include "server/cluster/etcd_upkeep.h"

#include <algorithm>
#include <chrono>

#include "common/logging.h"
#include "hotrow/size.h"

namespace hotrow::cluster {
namespace {

constexpr auto kProbeInterval = std::chrono::milliseconds(100);
constexpr auto kMeasurementInterval = std::chrono::seconds(5);

uint64_t CompactionThreshold(const MapStoreHealth& health) {
  return std::min(health.quota_bytes / 8, 32 * kMiB);
}

}  // namespace

void EtcdUpkeep::Run() {
  bool probes = false;
  bool measures = false;
  {
    const MutexLock lock(mutex_);
    if (std::exchange(running_, true)) return;
    probes = next_probe_.expired();
    measures = next_measurement_.expired() ||
               (health_.quota_bytes != 0 && unmeasured_bytes_ > CompactionThreshold(health_) / 4);
    if (measures) unmeasured_bytes_ = 0;
  }
  const absl::Status writes = probes ? etcd_.CheckWritable(probe_key_) : absl::OkStatus();
  if (measures) Measure();

  const MutexLock lock(mutex_);
  running_ = false;
  if (measures) next_measurement_ = Deadline::After(kMeasurementInterval);
  if (!probes) return;
  next_probe_ = Deadline::After(kProbeInterval);
  health_.writes = writes;
  health_.is_full = IsEtcdFull(writes);
}

void EtcdUpkeep::Measure() {
  const absl::StatusOr<EtcdSize> size = etcd_.ReadSize();
  if (!size.ok()) return;
  MapStoreHealth before;
  MapStoreHealth after;
  {
    const MutexLock lock(mutex_);
    before = health_;
    health_.used_bytes = size->used_bytes;
    health_.quota_bytes = size->quota_bytes;
    after = health_;
  }
  if (after.IsNearlyFull() && !before.IsNearlyFull()) LogWarning(after.DescribeUse());
  if (after.quota_bytes != 0 && after.used_bytes > CompactionThreshold(after)) {
    CompactUnlessShared();
  }
}

void EtcdUpkeep::CompactUnlessShared() {
  if (is_shared_) return;
  // As the start of a range this is the first key, and as its end it means all the rest.
  const std::string zero(1, '\0');
  std::string past_root(kEtcdRoot);
  ++past_root.back();
  // A user who may not read the other keys does not get past this either.
  const absl::StatusOr<EtcdReply> others =
      etcd_.Run({.counts = {{zero, std::string(kEtcdRoot)}, {past_root, zero}}});
  if (!others.ok()) return;
  is_shared_ = others->count != 0;
  // It also fails if another node has just done the same.
  if (!is_shared_) etcd_.Compact(others->revision).IgnoreError();
}

void EtcdUpkeep::NoteWritten(uint64_t bytes) {
  const MutexLock lock(mutex_);
  unmeasured_bytes_ += bytes;
}

MapStoreHealth EtcdUpkeep::health() const {
  const MutexLock lock(mutex_);
  return health_;
}

}  // namespace hotrow::cluster
