#ifndef HOTROW_SERVER_CLUSTER_BACKUP_H_
#define HOTROW_SERVER_CLUSTER_BACKUP_H_

#include "server/cluster/node_state.h"

namespace hotrow::cluster {

// What a node does for the primaries of other shards. It believes only its own map, which the
// caller has brought up to the sender's. Every member needs the node's mutex, and releases it for
// I/O.
class Backup {
 public:
  explicit Backup(NodeState& node) : node_(node) {}

  HeartbeatReply GrantLeases(const Member& from, const Heartbeat& heartbeat);
  absl::StatusOr<AppendReply> LogEntries(const Append& append);
  absl::StatusOr<CopyReply> TakeCopy(const Copy& copy);
  absl::StatusOr<DigestReply> DigestAt(const Digest& digest);

  // Erases the shards whose copies are all in place elsewhere.
  absl::Status EraseUnwanted();

 private:
  bool Obeys(const ShardEpoch& record) const;
  bool IsUnwanted(Shard shard) const;
  absl::Status TakeCopyStep(const Copy& copy);
  absl::Status Discard(std::span<const Shard> shards);
  absl::Status FlushBulk(Shard shard);

  NodeState& node_;
};

// The checksums of a stretch of this node's replica, which must not change meanwhile. `stretch` is
// left with their number, and where the next begins.
absl::StatusOr<DigestReply> DigestStretch(NodeState& node, Shard shard, engine::RowCursor from,
                                          engine::Stretch& stretch);

ReplicaReport ReportOf(const engine::ReplicaState& replica);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_BACKUP_H_
