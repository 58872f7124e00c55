#include "client/remote/caller.h"

#include <algorithm>
#include <map>

namespace hotrow::internal {
namespace {

std::vector<Piece> PiecesByPrimary(const Topology& topology, std::span<const uint32_t> shards) {
  std::vector<Piece> pieces(topology.routes.nodes.size());
  for (const uint32_t shard : shards) {
    const uint32_t node = topology.routes.primaries[shard];
    if (pieces[node].shards.empty()) {
      pieces[node].pool = topology.pools[node];
      pieces[node].shards.reserve(std::min(shards.size(), 2 * shards.size() / pieces.size() + 1));
    }
    pieces[node].shards.push_back(shard);
  }
  std::erase_if(pieces, [](const Piece& piece) { return piece.shards.empty(); });
  return pieces;
}

// Of two outcomes, the one that decides what happens next: an error that ends the call, else one
// that calls for new routes, else one that only calls for another round.
const absl::Status& Graver(const absl::Status& a, const absl::Status& b) {
  const auto gravity = [](const absl::Status& status) {
    if (!absl::IsUnavailable(status)) return status.ok() ? 0 : 3;
    return wire::IsOverloaded(status) ? 1 : 2;
  };
  return gravity(b) > gravity(a) ? b : a;
}

absl::Status JoinedRefusals(const std::map<std::string, absl::Status>& refusals) {
  std::string text;
  for (const auto& [address, status] : refusals) {
    text.append(text.empty() ? "" : "; ").append(Message(status));
  }
  return absl::UnavailableError(text);
}

}  // namespace

absl::Status Caller::Call(const Rpc& rpc, Deadline deadline) {
  Retries retries(deadline);
  std::map<std::string, absl::Status> refusals;
  bool in_doubt = false;
  absl::Status denial;
  absl::Status status;
  for (PoolPtr pool = rpc.first ? rpc.first : router_.Preferred();; pool = router_.Preferred()) {
    const size_t servers = router_.topology()->pools.size();
    std::function<bool()> gives_up;
    if (servers > 1) gives_up = [&] { return router_.IsSilentAlone(pool, deadline); };
    const Deadline connect_by = servers > 1 ? retries.patience() : deadline;
    Exchange exchange(*pool, deadline);
    exchange.Send(rpc.send, connect_by, std::move(gives_up));
    exchange.Receive(rpc.receive);
    status = exchange.status();
    in_doubt |= exchange.in_doubt();

    if (wire::IsOverloaded(status) && !exchange.server_may_have_restarted()) {
      status = retries.Pause(status);
      if (status.ok()) continue;
      break;
    }
    const bool unavailable = absl::IsUnavailable(status);
    if (unavailable || exchange.server_may_have_restarted()) router_.BecomeUnsure();
    if (exchange.answered() && router_.unsure()) {
      router_.Refresh(Deadline::Clock::now(), deadline).IgnoreError();
    }
    // The fault may be one node's alone.
    if (exchange.denied()) denial = status;
    if ((!unavailable && !exchange.denied()) || (rpc.needs_lone_server && router_.clustered()))
      break;
    if (exchange.denied() || (!exchange.connected() && (servers == 1 || !connect_by.expired()))) {
      refusals[pool->address()] = status;
      if (refusals.size() >= servers && (!rpc.waits_for_server || !denial.ok())) {
        status = denial.ok() ? JoinedRefusals(refusals) : denial;
        break;
      }
    }
    router_.PassOver(pool);
    status = retries.Pause(status);
    if (!status.ok()) break;
  }
  return in_doubt && rpc.changes_store ? MarkOutcomeUnknown(status) : status;
}

absl::Status Caller::CallLoneOr(SendRequest send, ReceiveReply receive, Deadline deadline,
                                absl::FunctionRef<absl::Status()> on_cluster) {
  if (router_.clustered()) return on_cluster();
  const absl::Status status =
      Call({.send = send, .receive = receive, .needs_lone_server = true}, deadline);
  return router_.clustered() ? on_cluster() : status;
}

absl::StatusOr<TopologyPtr> Caller::AwaitRoutes(Deadline deadline) {
  TopologyPtr topology = router_.topology();
  for (Retries retries(deadline); !topology->routed(); topology = router_.topology()) {
    const absl::Status status = router_.Refresh(Deadline::Clock::now(), deadline);
    if (status.ok()) continue;
    HOTROW_RETURN_IF_ERROR(absl::IsUnavailable(status) ? retries.Pause(status) : status);
  }
  return topology;
}

absl::Status Caller::CallPrimaries(const SplitRpc& rpc, ShardProgress& progress,
                                   Deadline deadline) {
  Retries retries(deadline);
  absl::Status aborted;
  PoolPtr answered;
  std::vector<uint32_t> to_ask = progress.pending;
  while (!to_ask.empty()) {
    const TopologyPtr topology = router_.topology();
    if (topology->routes.primaries.size() != progress.shard_count) {
      return absl::FailedPreconditionError(
          "a cluster with another number of shards took this one's place during the call");
    }
    const std::vector<Piece> pieces = PiecesByPrimary(*topology, to_ask);
    const std::vector<Exchange> exchanges = Round(rpc, pieces, retries, deadline);

    absl::Status failure;
    to_ask.clear();
    std::vector<bool> done(progress.shard_count);
    for (size_t i = 0; i < pieces.size(); ++i) {
      const std::vector<uint32_t>& shards = pieces[i].shards;
      const absl::Status& status = exchanges[i].status();
      if (exchanges[i].in_doubt()) progress.in_doubt.insert(shards.begin(), shards.end());
      if (status.ok()) {
        progress.some_done = true;
        answered = pieces[i].pool;
        for (const uint32_t shard : shards) done[shard] = true;
      } else if (absl::IsAborted(status)) {
        aborted = status;
        progress.refused_id = pieces[i].pool;
      } else {
        failure = Graver(failure, status);
        to_ask.insert(to_ask.end(), shards.begin(), shards.end());
      }
    }
    std::erase_if(progress.pending, [&](uint32_t shard) { return done[shard]; });
    std::erase_if(progress.in_doubt, [&](uint32_t shard) { return done[shard]; });
    std::sort(to_ask.begin(), to_ask.end());
    if (!failure.ok())
      HOTROW_RETURN_IF_ERROR(PauseAndRefresh(failure, topology, retries, deadline));
  }
  if (answered != nullptr) router_.KeepUpWith(answered, deadline);
  return aborted;
}

absl::StatusOr<ShardProgress> Caller::Pending(std::span<const uint32_t> shards, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const TopologyPtr topology, AwaitRoutes(deadline));
  const auto count = static_cast<uint32_t>(topology->routes.primaries.size());
  const std::set<uint32_t> sorted(shards.begin(), shards.end());
  if (!sorted.empty() && *sorted.rbegin() >= count) {
    return Invalid("there is no shard {}: the cluster has {}", *sorted.rbegin(), count);
  }
  return ShardProgress{count, {sorted.begin(), sorted.end()}};
}

absl::Status Caller::CallShards(SendToShards send, ReceiveReply receive, ShardProgress& progress,
                                Deadline deadline) {
  std::span<const Piece> round;
  const auto send_piece = [&](size_t piece, wire::HotrowClient& client, const wire::Call& call) {
    std::string packed;
    wire::Pack<uint32_t>(round[piece].shards, packed);
    send(client, call, packed);
  };
  return CallPrimaries({[&](std::span<const Piece> pieces) { round = pieces; }, send_piece,
                        [&](size_t, wire::HotrowClient& client) { receive(client); }},
                       progress, deadline);
}

absl::Status Caller::CallPrimary(absl::FunctionRef<uint32_t(uint32_t)> shard_of, SendRequest send,
                                 ReceiveReply receive, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const TopologyPtr topology, AwaitRoutes(deadline));
  const uint32_t shard = shard_of(static_cast<uint32_t>(topology->routes.primaries.size()));
  HOTROW_ASSIGN_OR_RETURN(ShardProgress progress, Pending({&shard, 1}, deadline));
  const auto send_whole = [&](wire::HotrowClient& client, const wire::Call& call,
                              const std::string&) { send(client, call); };
  return CallShards(send_whole, receive, progress, deadline);
}

absl::Status Caller::CallHolders(SendRequest send, ReceiveReply receive, Deadline deadline) {
  // No node would object to old routes that lack a new backup.
  router_.Refresh(Deadline::Clock::now(), deadline).IgnoreError();
  for (Retries retries(deadline);;) {
    HOTROW_ASSIGN_OR_RETURN(const TopologyPtr topology, AwaitRoutes(deadline));
    std::vector<Piece> pieces;
    for (size_t i = 0; i < topology->routes.nodes.size(); ++i) {
      if (topology->routes.nodes[i].holds_shards) pieces.push_back({topology->pools[i]});
    }
    const std::vector<Exchange> exchanges = Round(
        {[](std::span<const Piece>) {},
         [&](size_t, wire::HotrowClient& client, const wire::Call& call) { send(client, call); },
         [&](size_t, wire::HotrowClient& client) { receive(client); }},
        pieces, retries, deadline);
    absl::Status failure;
    for (const Exchange& exchange : exchanges) failure = Graver(failure, exchange.status());
    if (failure.ok()) return failure;
    HOTROW_RETURN_IF_ERROR(PauseAndRefresh(failure, topology, retries, deadline));
  }
}

// A node holds memory for a reply until it has been read. Since all clients read replies in one
// order of nodes, no two of them can each hold the memory that the other waits for.
std::vector<Exchange> Caller::Round(const SplitRpc& rpc, std::span<const Piece> pieces,
                                    const Retries& retries, Deadline deadline) {
  rpc.split(pieces);
  std::vector<Exchange> exchanges;
  exchanges.reserve(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    exchanges.emplace_back(*pieces[i].pool, deadline)
        .Send(
            [&](wire::HotrowClient& client, const wire::Call& call) { rpc.send(i, client, call); },
            retries.patience(),
            [this, &piece = pieces[i], deadline] { return IsSuperseded(piece, deadline); });
  }
  for (size_t i = 0; i < pieces.size(); ++i) {
    exchanges[i].Receive([&](wire::HotrowClient& client) { rpc.receive(i, client); });
  }
  return exchanges;
}

bool Caller::IsSuperseded(const Piece& piece, Deadline deadline) {
  constexpr auto kFreshEnough = std::chrono::milliseconds(100);
  piece.pool->Suspect();
  router_.Refresh(Deadline::Clock::now() - kFreshEnough, deadline).IgnoreError();
  const TopologyPtr topology = router_.topology();
  const Routes& routes = topology->routes;
  if (piece.shards.empty()) {
    for (size_t i = 0; i < routes.nodes.size(); ++i) {
      if (topology->pools[i] == piece.pool && routes.nodes[i].holds_shards) return false;
    }
    return true;
  }
  return std::any_of(piece.shards.begin(), piece.shards.end(), [&](uint32_t shard) {
    return shard >= routes.primaries.size() ||
           topology->pools[routes.primaries[shard]] != piece.pool;
  });
}

absl::Status Caller::PauseAndRefresh(const absl::Status& failure, const TopologyPtr& used,
                                     Retries& retries, Deadline deadline) {
  if (!absl::IsUnavailable(failure)) return failure;
  const Deadline::Clock::time_point failed = Deadline::Clock::now();
  HOTROW_RETURN_IF_ERROR(retries.Pause(failure));
  // An overloaded node is alive, but refuses calls before it looks whether they are for it.
  const auto since = wire::IsOverloaded(failure) ? failed - std::chrono::seconds(1) : failed;
  // Without news the old routes may still be right, as they are for a node that restarts.
  if (router_.topology() == used) router_.Refresh(since, deadline).IgnoreError();
  return retries.Check(failure);
}

}  // namespace hotrow::internal
