#ifndef HOTROW_CLIENT_REMOTE_CALLER_H_
#define HOTROW_CLIENT_REMOTE_CALLER_H_

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/remote/exchange.h"
#include "client/remote/retries.h"
#include "client/remote/router.h"

namespace hotrow::internal {

// A call that one server answers.
struct Rpc {
  SendRequest send;
  ReceiveReply receive;
  // If so, an error is marked as of unknown outcome when an attempt was left in doubt.
  bool changes_store = false;
  // If not, it fails with Unavailable once every address has refused a connection.
  bool waits_for_server = true;
  // If so, it fails with Unavailable once the server is known to be a node of a cluster.
  bool needs_lone_server = false;
  PoolPtr first;  // The server to try first, or null for any.
};

// One node's part of one round of a call.
struct Piece {
  PoolPtr pool;
  std::vector<uint32_t> shards;  // In rising order.
};

// A call that is split between primaries. Each round, `split` is shown the pieces, and the others
// are then called with indexes of those.
struct SplitRpc {
  absl::FunctionRef<void(std::span<const Piece>)> split;
  absl::FunctionRef<void(size_t, wire::HotrowClient&, const wire::Call&)> send;
  absl::FunctionRef<void(size_t, wire::HotrowClient&)> receive;
};

// Sends a call that names shards, which come packed.
using SendToShards =
    absl::FunctionRef<void(wire::HotrowClient&, const wire::Call&, const std::string&)>;

// How far a split call has come.
struct ShardProgress {
  uint32_t shard_count = 0;       // Of the whole cluster.
  std::vector<uint32_t> pending;  // In rising order.
  std::set<uint32_t> in_doubt;    // Those pending that a failed attempt may have changed.
  bool some_done = false;
  PoolPtr refused_id;  // The last node to fail with Aborted.
};

// Makes calls to a server or a cluster, and repeats them through lost connections, restarts,
// failovers and moves until they are answered or their deadline passes. Every call must be safe to
// repeat. Thread-safe.
class Caller {
 public:
  Caller(std::vector<Address> addresses, wire::Credentials credentials)
      : router_(std::move(addresses), std::move(credentials)) {}

  Router& router() { return router_; }

  // Asks the lone server, or any node.
  absl::Status Call(const Rpc& rpc, Deadline deadline);

  // Makes the call at a lone server, or else runs `on_cluster`. So it does if the server turns out
  // to have become a node of a cluster, whose answer may cover only its own shards.
  absl::Status CallLoneOr(SendRequest send, ReceiveReply receive, Deadline deadline,
                          absl::FunctionRef<absl::Status()> on_cluster);

  // The rest is for clusters.

  // A topology with routes, which are fetched if there are none yet.
  absl::StatusOr<TopologyPtr> AwaitRoutes(Deadline deadline);

  // Asks the primaries of the pending shards, all at once, and repeats only the pieces that fail.
  // A piece that fails with Aborted stays pending while the others finish. What an error means for
  // a write is told by `progress`.
  absl::Status CallPrimaries(const SplitRpc& rpc, ShardProgress& progress, Deadline deadline);

  // The start of a call to these shards, which may come in any order.
  absl::StatusOr<ShardProgress> Pending(std::span<const uint32_t> shards, Deadline deadline);
  // CallPrimaries, for a call whose pieces differ only in the shards that they name.
  absl::Status CallShards(SendToShards send, ReceiveReply receive, ShardProgress& progress,
                          Deadline deadline);

  // Asks the primary of the shard that `shard_of` picks from a number of shards.
  absl::Status CallPrimary(absl::FunctionRef<uint32_t(uint32_t)> shard_of, SendRequest send,
                           ReceiveReply receive, Deadline deadline);

  // Asks every node that holds shards, until all have answered in one round.
  absl::Status CallHolders(SendRequest send, ReceiveReply receive, Deadline deadline);

 private:
  // One attempt at each piece. The pieces must be in the order of their nodes.
  std::vector<Exchange> Round(const SplitRpc& rpc, std::span<const Piece> pieces,
                              const Retries& retries, Deadline deadline);
  // Whether, by fresh routes, the piece's node should no longer be waited for.
  bool IsSuperseded(const Piece& piece, Deadline deadline);
  // What comes between two rounds. Fails if no time is left for the next.
  absl::Status PauseAndRefresh(const absl::Status& failure, const TopologyPtr& used,
                               Retries& retries, Deadline deadline);

  Router router_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_CALLER_H_
