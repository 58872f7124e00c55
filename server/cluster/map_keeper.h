#ifndef HOTROW_SERVER_CLUSTER_MAP_KEEPER_H_
#define HOTROW_SERVER_CLUSTER_MAP_KEEPER_H_

#include "absl/functional/function_ref.h"
#include "server/cluster/node_state.h"

namespace hotrow::cluster {

// The one way by which a node's map changes. Every member needs the node's mutex, and releases it
// for I/O.
class MapKeeper {
 public:
  // Returns whether it has changed the map, which is a copy of the node's.
  using Edit = absl::FunctionRef<absl::StatusOr<bool>(ClusterMap&)>;

  explicit MapKeeper(NodeState& node) : node_(node) {}

  // Makes `map`, which etcd has held, the node's if it is newer: first its tables, then its roles.
  absl::Status Adopt(const MapPtr& map);

  // The same without waiting for the disk: a map with other tables is left for AdoptOffered.
  void Offer(const MapPtr& map);
  void AdoptOffered();

  // Adopts what etcd holds now.
  absl::Status Refresh();

  // Swaps in the map that `edit` makes, starting again whenever another node was quicker. Shards
  // whose records it changes get their next epoch. After an error the change may yet happen.
  absl::Status Update(Edit edit);

  // Marks a map to which etcd has gone back. A node that has been away since would else take it for
  // the latest, and serve what it had then.
  void Abandon(const ClusterMap& stored);

  // Keeps a copy on the disk, from which a map that etcd has lost is rebuilt.
  absl::Status SaveCopy(const MapPtr& map);
  absl::StatusOr<MapPtr> ReadCopy();

 private:
  void FollowRecord(Shard shard, const ShardRecord* before);
  void YieldToLaterRun();
  absl::Status NoteEtcd(absl::Status status);

  NodeState& node_;
  MapPtr offered_;
  bool updating_ = false;
  bool saving_ = false;
  uint64_t stored_tables_version_ = 0;
  uint64_t saved_version_ = 0;
};

// The file with a node's copy of the map.
inline constexpr std::string_view kMapNote = "MAP";

// A map that is rebuilt leaves out at least this many versions, epochs and generations, since a
// node that did not answer may have used the next ones.
inline constexpr uint64_t kRebuildGap = 1'000'000;

inline bool IsRebuiltSince(const ClusterMap& known, const ClusterMap& later) {
  return later.version >= known.version + kRebuildGap / 2;
}

// Whether `stored` is `known` or has come from it. Once etcd `was_lost`, a higher version shows
// nothing, unless it is that of a rebuilt map: an older one may have been changed again.
bool Continues(const ClusterMap& known, const ClusterMap& stored, bool was_lost);

// Raises the version of a map that was `before` until node `author` edited it, and the epochs to go
// with it.
void StampChanges(const ClusterMap& before, const std::string& author, ClusterMap& edited);

// Has StampChanges raise the epoch even if nothing else changes. With `new_term` the primary starts
// over, as if it had just been elected.
void RaiseEpoch(ShardRecord& record, bool new_term);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_MAP_KEEPER_H_
