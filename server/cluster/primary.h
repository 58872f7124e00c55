#ifndef HOTROW_SERVER_CLUSTER_PRIMARY_H_
#define HOTROW_SERVER_CLUSTER_PRIMARY_H_

#include <list>
#include <span>
#include <vector>

#include "server/cluster/node_state.h"

namespace hotrow::cluster {

// What a node does for the shards that it leads: it orders their writes, commits them, and says
// when they may be read. A shard has at most one uncommitted entry, and the next is computed from
// its result. Every member needs the node's mutex, and releases it to wait.
//
// What cannot be done here and now fails with Unavailable.
class Primary {
 public:
  explicit Primary(NodeState& node) : node_(node) {}

  // Returns once every member of the proposal's shards has logged it.
  absl::Status Write(engine::Proposal& proposal, Time deadline);

  // Calls `read`, without the mutex, at a time when the shards' rows here are the latest.
  absl::Status Read(std::span<const Shard> shards, Time deadline,
                    absl::FunctionRef<absl::Status()> read);

  // Gives the writes that are waiting a moment to be logged. Without it, holds on one shard after
  // another would keep out for good a write that spans them.
  void AwaitEarlierWrites();

  bool CanRead(Shard shard, Time now);

  // Applies the entries that every follower has logged.
  void CommitReady();

  // Syncs the log if a shard is down to this copy, for the writes from when it had more.
  void SyncLastCopies();

  // Takes new terms a step further: the entry that a term inherits is committed, then a marker of
  // its own, which cuts off whatever else its backups had, and then older leases are waited out.
  void StartTerms();

 private:
  struct Waiter {
    engine::Proposal* proposal;
    Time deadline;
    Time queued;
    bool taken = false;
    std::shared_ptr<std::vector<Outcome>> outcomes;  // Set once its group has been logged.
  };

  absl::Status NotLed(Shard shard) const;
  absl::Status CheckWritable(const Waiter& waiter);
  absl::Status AwaitLogging(Waiter& self);
  absl::Status AwaitCommit(const Waiter& self);
  std::vector<Waiter*> ReadyGroup();
  void LogGroup(std::span<Waiter* const> group);
  void DoubtRefusal(engine::Proposal& proposal, std::span<const Epoch> terms);
  bool IsLastCopy(Shard shard) const;
  bool LeasesAreOver(Shard shard);
  void WakeFollowers();

  NodeState& node_;
  std::list<Waiter*> queue_;
};

// Keeps a shard's writes waiting for as long as it lives. Both ends need the node's mutex.
class WriteHold {
 public:
  WriteHold(NodeState& node, Shard shard, Epoch since);
  ~WriteHold();
  WriteHold(const WriteHold&) = delete;
  WriteHold& operator=(const WriteHold&) = delete;

  // Waits until the write in flight, if any, is committed.
  absl::Status AwaitQuiet();

 private:
  NodeState& node_;
  const Shard shard_;
  const Epoch since_;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_PRIMARY_H_
