#include "server/cluster/node_state.h"

#include <algorithm>

#include "common/status.h"

namespace hotrow::cluster {

Follower* Term::FindFollower(std::string_view node) {
  const auto found = std::find_if(followers.begin(), followers.end(),
                                  [&](const Follower& f) { return f.member.node == node; });
  return found != followers.end() ? &*found : nullptr;
}

NodeState::NodeState(NodeSettings node_settings, const Surroundings& surroundings)
    : settings(std::move(node_settings)),
      runtime(surroundings.runtime),
      transport(surroundings.transport),
      map_store(surroundings.map_store),
      store(surroundings.store),
      changed(runtime.NewSignal()),
      decide(runtime.NewSignal()),
      chores(runtime.NewSignal()),
      self{settings.options.node},
      awake_since(runtime.Now()),
      shards(store.shards()) {}

std::vector<Shard> NodeState::AllShards() const {
  std::vector<Shard> all(shards.size());
  for (uint32_t i = 0; i < all.size(); ++i) all[i] = Shard{i};
  return all;
}

Term* NodeState::TermOf(Shard shard, Epoch since) {
  std::optional<Term>& term = At(shard).term;
  return term && term->since == since ? &*term : nullptr;
}

bool NodeState::IsUp(std::string_view node) const {
  if (node == self.node) return !leaving;
  const auto peer = peers.find(node);
  return peer != peers.end() && peer->second.answered && !peer->second.leaving &&
         Now() - *peer->second.answered < kLease &&
         map->IsCurrent({peer->first, peer->second.incarnation});
}

Duration NodeState::Silence(std::string_view node) const {
  const auto peer = peers.find(node);
  if (peer == peers.end()) return {};
  return Now() - std::max(peer->second.answered.value_or(peer->second.known_since), awake_since);
}

bool NodeState::DiskHangs() const {
  return !disk_work_due.empty() &&
         Now() - std::max(*disk_work_due.begin(), awake_since) > timers().lag_limit;
}

bool NodeState::AwaitsRebuild() {
  // While a shard is down, even outdated rows of it may be the best that a recovery can find.
  const auto does_without = [&](const ShardRecord& record) {
    const auto is_up = [&](const Member& m) { return map->IsCurrent(m) && IsUp(m.node); };
    return record.FindMember(self.node) == nullptr &&
           (!record.Targets(self.node) || std::ranges::any_of(record.members, is_up));
  };
  withdrawn |= joined && !leaving && IsCorrupt() && map->IsCurrent(self) &&
               std::ranges::all_of(map->shards, does_without);
  return withdrawn;
}

bool NodeState::MayLead() const {
  return !leaving && Now() >= leases_unknown_until && !IsUnwell() && !IsCorrupt();
}

void NodeState::DoubtReplicas() {
  if (!settings.safeguards.doubt_after_restart) return;
  for (LocalShard& local : shards) local.standing = Standing::kUnchecked;
}

bool NodeState::ReplicasAreConfirmed() const {
  return joined && std::ranges::all_of(AllShards(), [&](Shard shard) {
           return shards[IndexOf(shard)].standing == Standing::kConfirmed ||
                  RecordOf(shard).FindMember(self.node) == nullptr;
         });
}

void NodeState::NoteAwake() {
  const Time now = Now();
  if (now - std::exchange(last_awake, now) > kSilenceLimit / 2) awake_since = now;
}

bool NodeState::Await(Signal& signal, Time until, absl::FunctionRef<bool()> done) {
  while (!done()) {
    if (stopping || Now() >= until) return false;
    Wait(signal, until);
  }
  return true;
}

void NodeState::Wait(Signal& signal, Time until) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (!stopping) signal.WaitUntil(mutex, std::min(until, Now() + kTick));
}

void NodeState::Pause(Duration duration) {
  Await(*decide, Now() + duration, [] { return false; });
}

void NodeState::WakeAll() {
  changed->NotifyAll();
  decide->NotifyAll();
  chores->NotifyAll();
  for (auto& [name, peer] : peers) {
    peer.beat_now = true;
    peer.beats->NotifyAll();
    peer.entries->NotifyAll();
  }
}

absl::Status NodeState::NoteWrite(absl::Status status) {
  if (absl::IsDataLoss(status)) {
    // The next copy is tried within kPatience of the node's ceasing to be unwell.
    write_corruption = {std::string(Message(status)), Now() + timers().lag_limit + 2 * kPatience};
  }
  return status;
}

absl::Status NodeState::Take(std::span<const storage::ReplicaStep> steps, bool logged) {
  if (steps.empty()) return absl::OkStatus();
  return WriteLog([&] { return store.Take(steps, logged, DiskDeadline()); });
}

absl::Status NodeState::SyncLog() {
  if (settings.durability == Durability::kSync) return absl::OkStatus();
  return WriteLog([&] { return store.SyncLog(DiskDeadline()); });
}

absl::Status NodeState::WriteLog(absl::FunctionRef<absl::Status()> write) {
  const absl::Status status = OnDisk(Now(), write);
  if (!status.ok() && !absl::IsInvalidArgument(status)) {
    unwell_until = Now() + timers().lag_limit;
    decide->NotifyAll();
  }
  return NoteWrite(status);
}

absl::StatusOr<Reply> NodeState::Exchange(const Member& to, Request request, Duration timeout,
                                          const std::function<bool()>& wanted) {
  const auto record = map->nodes.find(to.node);
  if (record == map->nodes.end()) {
    return Error(absl::StatusCode::kUnavailable, "node {} has been removed", Quote(to.node));
  }
  const std::string address = record->second.address;
  request.from = AsSender();
  request.to = to.node;
  const auto still_wanted = [&] {
    const MutexLock lock(mutex);
    return !stopping && (!wanted || wanted());
  };
  HOTROW_ASSIGN_OR_RETURN(Reply reply, Unlocked([&] {
                            return transport.Call(address, request, timeout, still_wanted);
                          }));
  NoteSender(reply.from);
  if (to.incarnation == Incarnation{} || reply.from.member == to) return reply;
  return Error(absl::StatusCode::kUnavailable, "node {} has started afresh", Quote(to.node));
}

void NodeState::NoteSender(const Sender& sender) {
  const auto found = peers.find(sender.member.node);
  if (found == peers.end()) return;
  Peer& peer = found->second;
  const bool same = peer.incarnation == sender.member.incarnation;
  if (same && sender.map_version <= peer.map_version) return;
  peer.incarnation = sender.member.incarnation;
  peer.map_version = sender.map_version;
  chores->NotifyAll();
  changed->NotifyAll();
}

Turn::Turn(NodeState& node, std::vector<Shard> shards) : node_(node), shards_(std::move(shards)) {
  for (const Shard shard : shards_) HOTROW_CHECK(!std::exchange(node_.At(shard).busy, true));
}

Turn::~Turn() {
  for (const Shard shard : shards_) node_.At(shard).busy = false;
  node_.changed->NotifyAll();
}

absl::Status Turn::Await(NodeState& node, std::span<const Shard> shards) {
  const bool free = node.Await(*node.changed, node.Now() + node.timers().lag_limit, [&] {
    return node.DiskHangs() ||
           std::none_of(shards.begin(), shards.end(), [&](Shard s) { return node.At(s).busy; });
  });
  if (node.DiskHangs()) return absl::ResourceExhaustedError("the node's disk does not answer");
  return free ? absl::OkStatus() : absl::UnavailableError("the node is busy with the shard");
}

}  // namespace hotrow::cluster
