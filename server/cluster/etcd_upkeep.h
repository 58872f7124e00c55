#ifndef HOTROW_SERVER_CLUSTER_ETCD_UPKEEP_H_
#define HOTROW_SERVER_CLUSTER_ETCD_UPKEEP_H_

#include <cstdint>
#include <string>

#include "common/mutex.h"
#include "server/cluster/etcd_client.h"
#include "server/cluster/map_store.h"

namespace hotrow::cluster {

// Every key of every cluster starts with this.
inline constexpr std::string_view kEtcdRoot = "/hotrow/";

// Watches whether etcd takes writes and how full it is, and keeps the old maps from filling it.
//
// etcd keeps every revision until it is compacted, which can only be done to all keys at once. So
// this compacts an etcd that holds hotrow's keys alone, and leaves any other to its operator.
// Thread-safe.
class EtcdUpkeep {
 public:
  // `probe_key` is one that this user may write. It never is written.
  EtcdUpkeep(EtcdClient& etcd, std::string probe_key)
      : etcd_(etcd), probe_key_(std::move(probe_key)) {}

  // Does what is due, which is often nothing. What fails is tried again when it is next due.
  void Run();

  // Brings the next measurement forward.
  void NoteWritten(uint64_t bytes);

  MapStoreHealth health() const;

 private:
  void Measure();
  void CompactUnlessShared();

  EtcdClient& etcd_;
  const std::string probe_key_;

  mutable Mutex mutex_;
  MapStoreHealth health_ ABSL_GUARDED_BY(mutex_);
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  Deadline next_probe_ ABSL_GUARDED_BY(mutex_) = Deadline::After({});
  Deadline next_measurement_ ABSL_GUARDED_BY(mutex_) = Deadline::After({});
  uint64_t unmeasured_bytes_ ABSL_GUARDED_BY(mutex_) = 0;

  // Once it has been, since another application's keys may come and go. Only for who is `running_`.
  bool is_shared_ = false;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_ETCD_UPKEEP_H_
