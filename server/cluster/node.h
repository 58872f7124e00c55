#ifndef HOTROW_SERVER_CLUSTER_NODE_H_
#define HOTROW_SERVER_CLUSTER_NODE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/cluster/backup.h"
#include "server/cluster/link.h"
#include "server/cluster/membership.h"
#include "server/cluster/operations.h"
#include "server/engine/catalog_changes.h"

namespace hotrow::cluster {

// One node's part in the protocol of docs/replication.md. Thread-safe.
class Node {
 public:
  // Joins or creates the cluster, waiting a while for etcd if need be.
  static absl::StatusOr<std::unique_ptr<Node>> Start(NodeSettings settings,
                                                     const Surroundings& surroundings);
  // No call may be under way.
  ~Node();

  absl::StatusOr<Reply> Answer(const Request& request);

  // As those of Primary.
  absl::Status Write(engine::Proposal& proposal, Duration timeout);
  absl::Status Read(std::span<const Shard> shards, Duration timeout,
                    absl::FunctionRef<absl::Status()> read);

  absl::Status Flush(Deadline deadline);

  // The epoch since which this node has been serving each shard, or 0 if it cannot read it now.
  std::vector<Epoch> ReadableTerms(std::span<const Shard> shards);

  // Fails while the node has only its own copy.
  absl::StatusOr<MapPtr> Map();
  // Looks whether etcd has newer tables, unless it has not been answering.
  absl::Status RefreshTables();
  // Changes the tables in the map, and gives the other nodes a moment to hear of it.
  absl::Status EditTables(engine::CatalogEdit edit);

  // Whether the node has left its shards because of a corrupt file. Close then has the next start
  // rebuild the store.
  bool AwaitsRebuild();

  Operations& operations() { return operations_; }

  // The steps of a clean stop, in order. Leave hands over what others can take, for a few seconds
  // at most. Stop ends the node's own tasks and makes calls fail. Close is for when none is left.
  void Leave();
  void Stop();
  absl::Status Close(Deadline deadline);

 private:
  Node(NodeSettings settings, const Surroundings& surroundings)
      : state_(std::move(settings), surroundings) {}

  absl::Status CheckJoined() const;
  bool HasSoundCopyElsewhere(Shard shard) const;
  absl::Status RedirectIfCorrupt(absl::Status status, std::span<const Shard> shards);
  absl::Status CatchUpWith(const Request& request);
  void StartTasks();
  void KeepMap();
  void KeepLinks();

  NodeState state_;
  MapKeeper keeper_{state_};
  Membership membership_{state_, keeper_};
  Primary primary_{state_};
  Backup backup_{state_};
  Operations operations_{state_, keeper_, primary_};
  uint64_t copies_begun_ = 0;
  std::map<std::string, std::unique_ptr<Link>> links_;
  std::vector<std::unique_ptr<Task>> tasks_;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_NODE_H_
