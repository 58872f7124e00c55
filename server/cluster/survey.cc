#include "server/cluster/survey.h"

#include "common/status.h"
#include "common/version.h"
#include "server/cluster/backup.h"
#include "server/cluster/decisions.h"

namespace hotrow::cluster {
namespace {

// Null unless a corrupt file of this node stops a copy of the shard, from here or to here.
const std::string* CorruptionInTheWay(NodeState& node, Shard shard) {
  const ShardRecord& record = node.RecordOf(shard);
  if (IsInPlace(record)) return nullptr;
  if (const std::optional<Term>& term = node.At(shard).term) {
    const bool stops =
        term->corruption && term->corruption->tables_version == node.map->tables_version;
    return stops ? &term->corruption->cause : nullptr;
  }
  const bool receives =
      record.Targets(node.self.node) && record.FindMember(node.self.node) == nullptr;
  return receives && node.Now() < node.write_corruption.until ? &node.write_corruption.cause
                                                              : nullptr;
}

}  // namespace

absl::StatusOr<StoreStatus> StatusOfOwnStore(NodeState& node, bool count_rows) {
  if (node.DiskHangs()) {  // Counting rows would hang too.
    return StoreStatus{.version = std::string(kVersion), .problems = {"its disk does not answer"}};
  }
  std::vector<Shard> led;
  for (const Shard shard : node.AllShards()) {
    if (count_rows && node.At(shard).term) led.push_back(shard);
  }
  absl::StatusOr<StoreStatus> status = node.OnDisk(node.Now() + node.timers().lag_limit, [&] {
    return node.store.StatusOf(led, Deadline::After(node.timers().lag_limit));
  });
  if (const absl::Status corruption = node.store.corruption(); status.ok() && !corruption.ok()) {
    status->problems.push_back(fmt::format(
        "{}{}", Message(corruption),
        node.IsCorrupt() ? "; it is rebuilt once its shards have sound copies elsewhere" : ""));
  }
  return status;
}

absl::StatusOr<SurveyReply> AnswerSurvey(NodeState& node, Primary& primary, const Survey& survey) {
  SurveyReply reply = {.run = node.run, .map = survey.with_map ? node.map : nullptr};
  for (const Shard shard : node.AllShards()) {
    reply.replicas.push_back(ReportOf(node.ReplicaOf(shard)));
    reply.serving.push_back(primary.CanRead(shard, node.Now()) ? 1 : 0);
    reply.unchecked.push_back(node.At(shard).standing == Standing::kUnchecked ? 1 : 0);
    if (const std::string* const cause = CorruptionInTheWay(node, shard)) {
      reply.stuck_copies[IndexOf(shard)] = *cause;
    }
  }
  if (!survey.with_store) return reply;
  HOTROW_ASSIGN_OR_RETURN(reply.store, StatusOfOwnStore(node, /*count_rows=*/true));
  return reply;
}

Reports SurveyNodes(NodeState& node, Primary& primary, const ClusterMap& map,
                    const Survey& survey) {
  Reports reports;
  std::vector<std::unique_ptr<Task>> tasks;
  const auto ask = [&](const std::string& name, const std::string& address, Request request) {
    const Time asked = node.Now();
    // Counting rows can take a live node a while.
    const auto wanted = [&] {
      const MutexLock lock(node.mutex);
      return !node.stopping && (node.IsUp(name) || node.Now() - asked < kPatience);
    };
    request.to = name;
    absl::StatusOr<Reply> reply =
        node.transport.Call(address, request, node.timers().lag_limit, wanted);
    auto* const answer = reply.ok() ? std::get_if<SurveyReply>(&reply->body) : nullptr;
    const MutexLock lock(node.mutex);
    node.denials.erase(name);
    if (std::string denial = DenialIn(reply.status()); !denial.empty())
      node.denials[name] = std::move(denial);
    if (answer == nullptr || answer->replicas.size() != node.shards.size() ||
        answer->serving.size() != node.shards.size()) {
      return;
    }
    answer->unchecked.resize(node.shards.size());
    reports[name] = {reply->from.member, std::move(*answer)};
  };
  const Request request = {.from = node.AsSender(), .body = survey};
  for (const auto& other : map.nodes) {
    if (other.first == node.self.node) continue;
    tasks.push_back(node.runtime.Spawn([&] { ask(other.first, other.second.address, request); }));
  }
  if (absl::StatusOr<SurveyReply> own = AnswerSurvey(node, primary, survey); own.ok()) {
    reports[node.self.node] = {node.self, *std::move(own)};
  }
  node.Unlocked([&] { tasks.clear(); });
  return reports;
}

}  // namespace hotrow::cluster
