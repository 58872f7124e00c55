#include "server/cluster/admission.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <sstream>

#include "common/status.h"

namespace hotrow::cluster {
namespace {

template <typename... Args>
absl::Status Refusal(fmt::format_string<Args...> format, Args&&... args) {
  return Error(absl::StatusCode::kFailedPrecondition, format, std::forward<Args>(args)...);
}

absl::StatusOr<Identity> DecodeIdentity(const std::string& text) {
  Identity id;
  uint64_t incarnation = 0;
  std::istringstream fields(text);
  fields >> id.cluster >> id.cluster_id >> id.member.node >> incarnation >> id.run >> id.boot_id >>
      id.synced;
  id.member.incarnation = Incarnation{incarnation};
  if (!fields) return absl::DataLossError("the directory's record of its cluster is corrupt");
  fields >> id.complete_at_stop;  // It may be absent.
  return id;
}

absl::Status CheckSettingsAgree(const NodeSettings& settings, std::optional<uint32_t> shards,
                                const ClusterSettings& theirs) {
  const ClusterOptions& options = settings.options;
  const auto differs = [&](std::string_view setting, const auto& has, const auto& wants) {
    if (has == wants) return absl::OkStatus();
    return Refusal("cluster {0} has {1} {2}, but this node has {1} {3}", Quote(options.cluster),
                   setting, has, wants);
  };
  HOTROW_RETURN_IF_ERROR(differs("shards", theirs.shards, shards.value_or(theirs.shards)));
  const uint32_t replicas = theirs.replicas_follow_nodes ? kDefaultReplicas : theirs.replicas;
  const uint32_t min_copies =
      theirs.min_copies_follow_nodes ? DefaultMinCopies(replicas) : theirs.min_copies;
  HOTROW_RETURN_IF_ERROR(differs("replicas", replicas, options.replicas.value_or(replicas)));
  HOTROW_RETURN_IF_ERROR(
      differs("min_copies", min_copies, options.min_copies.value_or(min_copies)));
  return differs("durability", DurabilityName(theirs.durability),
                 DurabilityName(settings.durability));
}

// A new directory may take over the name of a node that is gone: that is how a disk is replaced.
// Having the node's incarnation shows nothing, since a copy of its directory has it too.
absl::Status CheckNameIsFree(const NodeSettings& settings, const Applicant& applicant,
                             const ClusterMap& map, Transport& transport) {
  const Member& self = applicant.identity.member;
  const auto holder = map.nodes.find(self.node);
  if (holder == map.nodes.end()) return absl::OkStatus();
  const std::string& address = holder->second.address;
  if (address == settings.address && settings.has_address_to_itself) return absl::OkStatus();
  const Request request = {{map.id, self}, self.node, Survey{}};
  const absl::StatusOr<Reply> reply =
      transport.Call(address, request, kSilenceLimit, [] { return true; });
  if (const std::string denial = DenialIn(reply.status()); !denial.empty()) {
    return Refusal("a server is running at the address of node {}, and may be it: {}",
                   Quote(self.node), denial);
  }
  if (!reply.ok()) return absl::OkStatus();
  // The address may be another spelling of this node's own.
  const auto* const answer = std::get_if<SurveyReply>(&reply->body);
  if (applicant.is_running && reply->from.member == self && answer != nullptr &&
      answer->run == applicant.identity.run) {
    return absl::OkStatus();
  }
  return Refusal("cluster {} already has a node {}, which is running at {}: choose another name",
                 Quote(settings.options.cluster), Quote(self.node), Quote(address));
}

}  // namespace

std::string EncodeIdentity(const Identity& identity) {
  return fmt::format("{} {} {} {} {} {} {:d} {:d}\n", identity.cluster, identity.cluster_id,
                     identity.member.node, static_cast<uint64_t>(identity.member.incarnation),
                     identity.run, identity.boot_id, identity.synced, identity.complete_at_stop);
}

absl::StatusOr<Identity> ReadIdentity(
    const ClusterOptions& options,
    absl::FunctionRef<absl::StatusOr<std::optional<std::string>>(std::string_view)> read_note) {
  for (const std::string_view note : {engine::kNodeNote, kJoiningNote}) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string> text, read_note(note));
    if (!text) continue;
    HOTROW_ASSIGN_OR_RETURN(Identity identity, DecodeIdentity(*text));
    identity.is_member = note == engine::kNodeNote;
    if (identity.cluster == options.cluster && identity.member.node == options.node)
      return identity;
    if (!identity.is_member) continue;
    return Refusal("the directory belongs to node {} of cluster {}, not to node {} of cluster {}",
                   Quote(identity.member.node), Quote(identity.cluster), Quote(options.node),
                   Quote(options.cluster));
  }
  return Identity{.cluster = options.cluster, .member = {options.node}};
}

absl::Status CheckAdmission(const NodeSettings& settings, const Applicant& applicant,
                            const ClusterMap* map, Transport& transport) {
  const Identity& identity = applicant.identity;
  if (map == nullptr) {
    const ClusterSettings wanted = SettingsOfNewCluster(settings, 0);
    if (identity.is_member || wanted.min_copies <= wanted.replicas) return absl::OkStatus();
    return Refusal("min_copies is {}, but replicas only {}", wanted.min_copies, wanted.replicas);
  }
  const std::string cluster = Quote(identity.cluster);
  if (identity.is_member && map->id != identity.cluster_id) {
    return Refusal(
        "the directory belongs to another cluster than the {} in this etcd: check --etcd, "
        "or start on a new directory",
        cluster);
  }
  if (!identity.is_member && map->abandoned) {
    return Refusal("etcd has an outdated map of cluster {}: run `hotrow recover` first", cluster);
  }
  const bool is_founder = map->id == identity.cluster_id && map->IsCurrent(identity.member);
  if (!identity.is_member && !is_founder && applicant.has_data) {
    return Refusal(
        "the directory holds a store of its own, which can only become the first node of "
        "a new cluster, and cluster {} exists already",
        cluster);
  }
  HOTROW_RETURN_IF_ERROR(CheckSettingsAgree(settings, applicant.shards, map->settings));
  return CheckNameIsFree(settings, applicant, *map, transport);
}

absl::Status CheckSomeNodeAccepts(const Member& self, const ClusterMap& map, Transport& transport) {
  constexpr Duration kBriefly = std::chrono::milliseconds(500);
  std::atomic<bool> accepted = false;
  std::vector<std::future<std::string>> denials;
  for (const auto& node : map.nodes) {
    if (node.first == self.node) continue;
    denials.push_back(std::async(std::launch::async, [&] {
      const absl::StatusOr<Reply> reply =
          transport.Call(node.second.address, {{map.id, self}, node.first, Survey{}}, kBriefly,
                         [&] { return !accepted; });
      if (reply.ok()) accepted = true;
      return DenialIn(reply.status());
    }));
  }
  std::string cause;
  for (std::future<std::string>& denial : denials) cause = std::max(cause, denial.get());
  if (accepted || cause.empty()) return absl::OkStatus();
  return Refusal(
      "cannot talk to any node that is running: {}. Nodes need the same --tls-ca, and each other's "
      "first admin token",
      cause);
}

bool LacksCommittedEntries(const engine::ReplicaStore& store, const Member& self,
                           const ClusterMap& map) {
  for (uint32_t shard = 0; shard < map.shards.size(); ++shard) {
    const ShardRecord& record = map.shards[shard];
    if (std::ranges::count(record.members, self) != 0 &&
        store.replica(Shard{shard}).state().last.sequence < record.committed) {
      return true;
    }
  }
  return false;
}

ClusterSettings SettingsOfNewCluster(const NodeSettings& settings, uint32_t shards) {
  const ClusterOptions& options = settings.options;
  // Unless they are given, those for one node.
  const uint32_t replicas =
      options.replicas.value_or(std::min(options.min_copies.value_or(1), kDefaultReplicas));
  return {.shards = shards,
          .replicas = replicas,
          .min_copies = options.min_copies.value_or(DefaultMinCopies(replicas)),
          .durability = settings.durability,
          .replicas_follow_nodes = !options.replicas,
          .min_copies_follow_nodes = !options.replicas && !options.min_copies};
}

absl::Status WaitForEtcd(Runtime& runtime, const Timers& timers,
                         absl::FunctionRef<absl::Status()> attempt) {
  Mutex mutex;
  const std::unique_ptr<Signal> never = runtime.NewSignal();
  for (const Time give_up = runtime.Now() + timers.wait_for_etcd;;) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status) || runtime.Now() > give_up) return status;
    const MutexLock lock(mutex);
    never->WaitUntil(mutex, runtime.Now() + kHeartbeat);
  }
}

}  // namespace hotrow::cluster
