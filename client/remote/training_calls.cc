#include "client/remote/training_calls.h"

#include <algorithm>
#include <numeric>

#include "thrift/training_conversions.h"

namespace hotrow::internal {
namespace {

struct ShardsRpc {
  SendToShards send;
  ReceiveReply receive;
};

using OnCluster = absl::FunctionRef<absl::Status(ShardProgress)>;

// Makes the call at a lone server, or else runs `on_cluster` with the shards pending.
absl::Status CallLoneServerOr(Caller& caller, const ShardsRpc& rpc,
                              std::span<const uint32_t> shards, Deadline deadline,
                              OnCluster on_cluster) {
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    std::string packed;
    if (!shards.empty()) wire::Pack(shards, packed);
    rpc.send(client, call, packed);
  };
  return caller.CallLoneOr(send, rpc.receive, deadline, [&]() -> absl::Status {
    HOTROW_ASSIGN_OR_RETURN(ShardProgress progress, caller.Pending(shards, deadline));
    if (shards.empty()) {
      progress.pending.resize(progress.shard_count);
      std::iota(progress.pending.begin(), progress.pending.end(), 0);
    }
    return on_cluster(std::move(progress));
  });
}

// Asks the primaries of all the shards again and again, those that have answered too, until
// `enough` holds of how many shards never have.
absl::Status CallInRounds(Caller& caller, const ShardsRpc& rpc, const ShardProgress& all,
                          absl::FunctionRef<bool(size_t)> enough, Deadline deadline) {
  Deadline::Clock::duration round = std::chrono::milliseconds(500);
  std::vector<uint32_t> silent = all.pending;
  for (;;) {
    ShardProgress progress = all;
    absl::Status status = caller.CallShards(rpc.send, rpc.receive, progress,
                                            Deadline::After(std::min(round, deadline.remaining())));
    if (!absl::IsDeadlineExceeded(status)) return status;
    std::erase_if(silent, [&](uint32_t shard) {
      return !std::ranges::binary_search(progress.pending, shard);
    });
    if (enough(silent.size())) return absl::OkStatus();
    if (deadline.expired()) return status;
    if (!progress.some_done) round += round / 4;  // The network may be slow.
  }
}

absl::StatusOr<LeaseSurvey> SurveyWith(
    Caller& caller, std::span<const uint32_t> shards, Deadline deadline,
    absl::FunctionRef<absl::Status(const ShardsRpc&, ShardProgress)> on_cluster) {
  LeaseSurvey survey;
  const auto send = [](wire::HotrowClient& client, const wire::Call& call,
                       const std::string& packed) { client.send_surveyLeases(call, packed); };
  const auto receive = [&](wire::HotrowClient& client) {
    wire::LeaseSurvey reply;
    client.recv_surveyLeases(reply);
    survey.Add(wire::FromWire(reply));
  };
  const ShardsRpc rpc = {send, receive};
  HOTROW_RETURN_IF_ERROR(CallLoneServerOr(
      caller, rpc, shards, deadline,
      [&](ShardProgress progress) { return on_cluster(rpc, std::move(progress)); }));
  return survey;
}

}  // namespace

absl::Status SendLeaseChange(Caller& caller, const LeaseChange& change,
                             std::span<const uint32_t> shards, Deadline deadline) {
  const wire::LeaseChange request = wire::ToWire(change);
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call,
                        const std::string& packed) {
    client.send_changeLease(call, request, packed);
  };
  const auto receive = [](wire::HotrowClient& client) { client.recv_changeLease(); };
  return CallLoneServerOr(caller, {send, receive}, shards, deadline, [&](ShardProgress rest) {
    if (change.end == LeaseEnd::kNone) {
      // Of two jobs that start together, the one that gets the first shard gets them all.
      ShardProgress first = {rest.shard_count, {rest.pending.front()}};
      rest.pending.erase(rest.pending.begin());
      HOTROW_RETURN_IF_ERROR(caller.CallShards(send, receive, first, deadline));
    }
    return caller.CallShards(send, receive, rest, deadline);
  });
}

// While one shard fails over, the lease must not lapse in the others.
absl::Status SendRenewal(Caller& caller, uint64_t token, std::span<const uint32_t> shards,
                         Deadline deadline) {
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call,
                        const std::string& packed) {
    client.send_extendLease(call, static_cast<int64_t>(token), packed);
  };
  const auto receive = [](wire::HotrowClient& client) { client.recv_extendLease(); };
  const ShardsRpc rpc = {send, receive};
  return CallLoneServerOr(caller, rpc, shards, deadline, [&](const ShardProgress& all) {
    return CallInRounds(
        caller, rpc, all, [](size_t silent) { return silent == 0; }, deadline);
  });
}

absl::StatusOr<LeaseSurvey> FetchLeases(Caller& caller, std::span<const uint32_t> shards,
                                        Deadline deadline) {
  return SurveyWith(caller, shards, deadline, [&](const ShardsRpc& rpc, ShardProgress progress) {
    return caller.CallShards(rpc.send, rpc.receive, progress, deadline);
  });
}

absl::Status CheckNotLeased(Caller& caller, const TableInfo& table, Deadline deadline) {
  const auto ask_some = [&](const ShardsRpc& rpc, const ShardProgress& all) {
    const auto some_answered = [&](size_t silent) { return silent < all.pending.size(); };
    return CallInRounds(caller, rpc, all, some_answered, deadline);
  };
  HOTROW_ASSIGN_OR_RETURN(const LeaseSurvey survey, SurveyWith(caller, {}, deadline, ask_some));
  return survey.CheckFree({&table, 1});
}

absl::StatusOr<MeetingAnswer> AskAtMeeting(Caller& caller, const MeetingQuestion& question,
                                           Deadline deadline) {
  wire::MeetingQuestion request = wire::ToWire(question);
  auto payloads = std::make_shared<std::vector<std::string>>();
  wire::MeetingAnswer reply;
  const auto send = [&](wire::HotrowClient& client, const wire::Call& call) {
    client.send_askMeeting(call, request, static_cast<int32_t>(payloads->size()));
  };
  const auto receive = [&](wire::HotrowClient& client) { client.recv_askMeeting(reply = {}); };
  const auto shard_of = [&](uint32_t shards) { return ShardOfMeeting(question.name, shards); };
  for (;; request.__isset.payload = false) {
    HOTROW_RETURN_IF_ERROR(caller.CallLoneOr(send, receive, deadline, [&] {
      return caller.CallPrimary(shard_of, send, receive, deadline);
    }));
    HOTROW_ASSIGN_OR_RETURN(MeetingAnswer answer, wire::FromWire(reply));
    if (answer.state != MeetingAnswer::State::kMet) return answer;
    for (wire::MeetingPayload& payload : reply.payloads)
      payloads->push_back(std::move(payload.bytes));
    if (reply.payloads.empty() || payloads->size() > question.world_size) {
      return absl::InternalError("malformed reply: it does not have a payload for each rank");
    }
    answer.payloads = payloads;
    if (payloads->size() == question.world_size) return answer;
  }
}

}  // namespace hotrow::internal
