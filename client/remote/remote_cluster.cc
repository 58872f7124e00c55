#include "client/remote/remote_cluster.h"

#include "thrift/cluster_conversions.h"
#include "thrift/conversions.h"

namespace hotrow::internal {

using wire::HotrowClient;

absl::StatusOr<Routes> RemoteCluster::GetRoutes(Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const TopologyPtr topology, caller_.AwaitRoutes(deadline));
  return topology->routes;
}

absl::StatusOr<uint64_t> RemoteCluster::CountShards(const TableInfo& table,
                                                    std::span<const uint32_t> shards,
                                                    Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(ShardProgress progress, caller_.Pending(shards, deadline));
  uint64_t count = 0;
  const auto send = [&](HotrowClient& client, const wire::Call& call, const std::string& packed) {
    client.send_countShards(call, wire::RefTo(table), packed);
  };
  const auto receive = [&](HotrowClient& client) {
    count += static_cast<uint64_t>(client.recv_countShards());
  };
  HOTROW_RETURN_IF_ERROR(caller_.CallShards(send, receive, progress, deadline));
  return count;
}

absl::StatusOr<std::vector<ShardMove>> RemoteCluster::Rebalance(const RebalanceStep& step,
                                                                Deadline deadline) {
  std::vector<wire::ShardMove> moves;
  const auto send = [&](HotrowClient& client, const wire::Call& call) {
    client.send_rebalance(call, wire::ToWire(step));
  };
  HOTROW_RETURN_IF_ERROR(
      caller_.Call({send, [&](HotrowClient& client) { client.recv_rebalance(moves); }}, deadline));
  return wire::FromWire(moves);
}

absl::Status RemoteCluster::SetDraining(std::string_view node, bool draining, Deadline deadline) {
  const auto send = [&](HotrowClient& client, const wire::Call& call) {
    client.send_setDraining(call, std::string(node), draining);
  };
  return caller_.Call(
      {send, [](HotrowClient& client) { client.recv_setDraining(); }, /*changes_store=*/true},
      deadline);
}

absl::Status RemoteCluster::RemoveNode(std::string_view node, Deadline deadline) {
  int attempts = 0;
  const auto send = [&](HotrowClient& client, const wire::Call& call) {
    ++attempts;
    client.send_removeNode(call, std::string(node));
  };
  const absl::Status status = caller_.Call(
      {send, [](HotrowClient& client) { client.recv_removeNode(); }, /*changes_store=*/true},
      deadline);
  return absl::IsNotFound(status) && attempts > 1 ? absl::OkStatus() : status;
}

absl::StatusOr<VerifiedStretch> RemoteCluster::Verify(uint32_t shard, std::string_view from,
                                                      Deadline deadline) {
  wire::VerifiedStretch stretch;
  HOTROW_RETURN_IF_ERROR(caller_.CallPrimary(
      [&](uint32_t) { return shard; },
      [&](HotrowClient& client, const wire::Call& call) {
        client.send_verifyShard(call, static_cast<int32_t>(shard), std::string(from));
      },
      [&](HotrowClient& client) { client.recv_verifyShard(stretch = {}); }, deadline));
  if (stretch.__isset.resume_at && (stretch.resume_at.empty() || stretch.resume_at == from)) {
    return absl::InternalError("malformed reply: the comparison does not advance");
  }
  return wire::FromWire(stretch);
}

absl::StatusOr<Recovery> RemoteCluster::Recover(bool accept_loss, bool dry_run, Deadline deadline) {
  wire::Recovery recovery;
  const auto send = [&](HotrowClient& client, const wire::Call& call) {
    client.send_recover(call, accept_loss, dry_run);
  };
  HOTROW_RETURN_IF_ERROR(
      caller_.Call({send, [&](HotrowClient& client) { client.recv_recover(recovery); },
                    /*changes_store=*/!dry_run},
                   deadline));
  return wire::FromWire(recovery);
}

}  // namespace hotrow::internal
