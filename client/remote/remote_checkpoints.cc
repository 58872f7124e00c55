#include "client/remote/remote_checkpoints.h"

#include <map>

#include "common/key_hash.h"
#include "thrift/checkpoint_conversions.h"

namespace hotrow::internal {

absl::Status RemoteCheckpoints::CallLeaderOf(uint64_t hash, SendRequest send, ReceiveReply receive,
                                             Deadline deadline) {
  return caller_.CallLoneOr(send, receive, deadline, [&] {
    const auto shard_of = [&](uint32_t shards) { return ShardOfHash(hash, shards); };
    return caller_.CallPrimary(shard_of, send, receive, deadline);
  });
}

absl::StatusOr<std::vector<CheckpointSite>> RemoteCheckpoints::SurveySites(uint64_t draft,
                                                                           Deadline deadline) {
  std::map<std::string, wire::CheckpointSite> replies;  // A node may be asked again.
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_surveySite(call, static_cast<int64_t>(draft));
  };
  const auto receive = [&](wire::HotrowClient& client) {
    wire::CheckpointSite reply;
    client.recv_surveySite(reply);
    replies[reply.node] = reply;
  };
  HOTROW_RETURN_IF_ERROR(caller_.CallLoneOr(
      send, receive, deadline, [&] { return caller_.CallHolders(send, receive, deadline); }));
  std::vector<CheckpointSite> sites;
  for (const auto& [node, reply] : replies) {
    HOTROW_ASSIGN_OR_RETURN(sites.emplace_back(), wire::FromWire(reply));
  }
  return sites;
}

absl::StatusOr<std::vector<ListedCheckpoint>> RemoteCheckpoints::ListCheckpoints(
    std::string_view after, CheckpointCaller /*caller*/, Deadline deadline) {
  std::vector<wire::CheckpointName> reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_listCheckpoints(call, std::string(after));
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_listCheckpoints(reply); };
  HOTROW_RETURN_IF_ERROR(CallLeaderOf(0, send, receive, deadline));
  std::vector<ListedCheckpoint> listed;
  for (wire::CheckpointName& entry : reply) {
    HOTROW_RETURN_IF_ERROR(ValidateCheckpointName(entry.name));
    listed.push_back({std::move(entry.name), entry.is_own});
  }
  return listed;
}

absl::StatusOr<std::string> RemoteCheckpoints::ReadManifestPage(std::string_view name,
                                                                uint32_t page, Deadline deadline) {
  std::string reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_readManifestPage(call, std::string(name), static_cast<int32_t>(page));
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_readManifestPage(reply); };
  HOTROW_RETURN_IF_ERROR(CallLeaderOf(0, send, receive, deadline));
  return reply;
}

absl::Status RemoteCheckpoints::ChangeCheckpoint(const CheckpointChange& change,
                                                 Deadline deadline) {
  const wire::CheckpointChange request = wire::ToWire(change);
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_changeCheckpoint(call, request);
  };
  const auto receive = [](wire::HotrowClient& client) { client.recv_changeCheckpoint(); };
  const absl::Status status = CallLeaderOf(0, send, receive, deadline);
  return absl::IsDeadlineExceeded(status) ? MarkOutcomeUnknown(status) : status;
}

absl::StatusOr<SavedPiece> RemoteCheckpoints::SavePiece(const SaveStep& step, Deadline deadline) {
  wire::SavedPiece reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_savePiece(call, static_cast<int64_t>(step.draft), wire::RefTo(step.table),
                          wire::ToWire(step.piece), step.earlier);
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_savePiece(reply = {}); };
  HOTROW_RETURN_IF_ERROR(CallLeaderOf(step.piece.first_hash, send, receive, deadline));
  HOTROW_ASSIGN_OR_RETURN(CheckpointPiece piece, wire::FromWire(reply.piece));
  return SavedPiece{std::move(piece), static_cast<uint64_t>(reply.written_bytes)};
}

absl::StatusOr<LoadedRows> RemoteCheckpoints::LoadPiece(const LoadStep& step, Deadline deadline) {
  wire::LoadedRows reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_loadPiece(call, step.checkpoint, wire::ToWire(step.piece),
                          static_cast<int32_t>(step.row_floats), wire::RefTo(step.table));
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_loadPiece(reply); };
  const absl::Status status = CallLeaderOf(step.piece.first_hash, send, receive, deadline);
  // Whatever it has written, nobody sees.
  if (!status.ok()) return absl::Status(status.code(), status.message());
  return LoadedRows{static_cast<uint64_t>(reply.rows), static_cast<uint64_t>(reply.last_hash)};
}

absl::StatusOr<ComparedRows> RemoteCheckpoints::ComparePiece(const LoadStep& step,
                                                             Deadline deadline) {
  wire::LoadedRows reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_comparePiece(call, step.checkpoint, wire::ToWire(step.piece),
                             wire::RefTo(step.table));
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_comparePiece(reply); };
  HOTROW_RETURN_IF_ERROR(CallLeaderOf(step.piece.first_hash, send, receive, deadline));
  return ComparedRows{{static_cast<uint64_t>(reply.rows), static_cast<uint64_t>(reply.last_hash)},
                      reply.differs};
}

}  // namespace hotrow::internal
