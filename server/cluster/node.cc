#include "server/cluster/node.h"

#include <algorithm>

#include "common/status.h"
#include "hotrow/write_outcome.h"
#include "server/cluster/decisions.h"
#include "server/cluster/rebuild.h"
#include "server/cluster/shard_copy.h"
#include "server/cluster/survey.h"

namespace hotrow::cluster {

absl::StatusOr<std::unique_ptr<Node>> Node::Start(NodeSettings settings,
                                                  const Surroundings& surroundings) {
  std::unique_ptr<Node> started(new Node(std::move(settings), surroundings));
  Node* const node = started.get();
  NodeState& state = node->state_;
  const MutexLock lock(state.mutex);
  HOTROW_RETURN_IF_ERROR(node->membership_.Prepare());
  const auto join = [&] {
    const MutexLock relock(state.mutex);
    absl::Status status = node->membership_.Join();
    if (!state.map_is_lost) return status;
    state.runtime.Log(fmt::format("{}: run `hotrow recover`", Message(status)));
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(
      state.Unlocked([&] { return WaitForEtcd(state.runtime, state.timers(), join); }));
  node->StartTasks();
  return started;
}

Node::~Node() { Stop(); }

// Each chore has a task, since any of them may wait for the disk.
void Node::StartTasks() {
  constexpr int kCopiesAtOnce = 2;
  const auto repeat = [this](std::function<void()> chore) {
    tasks_.push_back(state_.runtime.Spawn([this, chore = std::move(chore)] {
      const MutexLock lock(state_.mutex);
      for (; !state_.stopping; state_.Wait(*state_.chores, Time::max())) {
        state_.NoteAwake();
        if (state_.joined) chore();
      }
    }));
  };
  tasks_.push_back(state_.runtime.Spawn([this] { KeepMap(); }));
  repeat([this] { KeepLinks(); });
  repeat([this] { primary_.StartTerms(); });
  repeat([this] { primary_.SyncLastCopies(); });
  repeat([this] {
    keeper_.SaveCopy(MapPtr(state_.map)).IgnoreError();  // It is tried again at the next tick.
    keeper_.AdoptOffered();
  });
  repeat([this] { backup_.EraseUnwanted().IgnoreError(); });
  for (int i = 0; i < kCopiesAtOnce; ++i) {
    repeat([this] {
      while (!state_.stopping && CopyOneShard(state_, ++copies_begun_)) {
      }
    });
  }
}

void Node::KeepMap() {
  constexpr Duration kLookAtEtcd = std::chrono::seconds(1);
  const MutexLock lock(state_.mutex);
  Time next_look;
  absl::Status refusal;
  while (!state_.stopping) {
    if (!state_.joined) {
      const absl::Status status = membership_.Join();
      if (status.ok()) continue;
      if (!absl::IsUnavailable(status) && std::exchange(refusal, status) != status) {
        state_.runtime.Log(fmt::format("cannot join the cluster: {}", Message(status)));
      }
      state_.Pause(kHeartbeat);
      continue;
    }
    if (state_.Now() >= next_look || !state_.etcd_problem.ok()) {
      next_look = state_.Now() + kLookAtEtcd;
      if (!keeper_.Refresh().ok()) {
        state_.Pause(kHeartbeat);
        continue;
      }
    }
    std::vector<std::string> done;
    const absl::Status status = keeper_.Update([&](ClusterMap& map) {
      state_.NoteAwake();
      done = Decide(state_, map);
      return !done.empty();
    });
    if (!status.ok()) done.clear();
    for (const std::string& line : done) state_.runtime.Log(line);
    if (done.empty()) state_.Wait(*state_.decide, Time::max());
  }
}

void Node::KeepLinks() {
  for (const auto& [name, record] : state_.map->nodes) {
    if (name == state_.self.node || links_.contains(name)) continue;
    links_[name] = std::make_unique<Link>(state_, primary_, name);
  }
  const auto ended = std::find_if(links_.begin(), links_.end(),
                                  [](const auto& link) { return link.second->ended(); });
  if (ended == links_.end()) return;
  std::unique_ptr<Link> link = std::move(links_.extract(ended).mapped());
  state_.Unlocked([&] { link.reset(); });
}

absl::Status Node::CheckJoined() const {
  if (state_.stopping) return absl::UnavailableError("the node is stopping");
  if (state_.joined) return absl::OkStatus();
  return Error(absl::StatusCode::kUnavailable, "{}: run `hotrow recover`",
               Message(state_.etcd_problem));
}

// The sender's map is on its way in a heartbeat, if it is not in this message.
absl::Status Node::CatchUpWith(const Request& request) {
  HOTROW_RETURN_IF_ERROR(CheckJoined());
  if (const auto* const heartbeat = std::get_if<Heartbeat>(&request.body)) {
    if (heartbeat->map != nullptr) keeper_.Offer(heartbeat->map);
    return absl::OkStatus();
  }
  const auto caught_up = [&] { return state_.map->version >= request.from.map_version; };
  if (state_.Await(*state_.changed, state_.Now() + kHeartbeat, caught_up)) return absl::OkStatus();
  return absl::UnavailableError("the node's map is behind");
}

absl::StatusOr<Reply> Node::Answer(const Request& request) {
  const MutexLock lock(state_.mutex);
  if (request.from.cluster_id != state_.map->id || request.to != state_.self.node) {
    return Error(absl::StatusCode::kUnavailable, "this is node {} of cluster {}",
                 Quote(state_.self.node), Quote(state_.settings.options.cluster));
  }
  Reply reply;
  if (const auto* const survey = std::get_if<Survey>(&request.body)) {
    HOTROW_ASSIGN_OR_RETURN(reply.body, AnswerSurvey(state_, primary_, *survey));
    reply.from = state_.AsSender();
    return reply;
  }
  HOTROW_RETURN_IF_ERROR(CatchUpWith(request));
  state_.NoteSender(request.from);
  if (const auto* const heartbeat = std::get_if<Heartbeat>(&request.body)) {
    reply.body = backup_.GrantLeases(request.from.member, *heartbeat);
  } else if (const auto* const append = std::get_if<Append>(&request.body)) {
    HOTROW_ASSIGN_OR_RETURN(reply.body, backup_.LogEntries(*append));
  } else if (const auto* const copy = std::get_if<Copy>(&request.body)) {
    HOTROW_ASSIGN_OR_RETURN(reply.body, backup_.TakeCopy(*copy));
  } else {
    HOTROW_ASSIGN_OR_RETURN(reply.body, backup_.DigestAt(std::get<Digest>(request.body)));
  }
  reply.from = state_.AsSender();
  return reply;
}

absl::Status Node::Write(engine::Proposal& proposal, Duration timeout) {
  const MutexLock lock(state_.mutex);
  HOTROW_RETURN_IF_ERROR(CheckJoined());
  if (proposal.shards.empty()) return absl::OkStatus();
  return RedirectIfCorrupt(primary_.Write(proposal, state_.Now() + timeout), proposal.shards);
}

absl::Status Node::Read(std::span<const Shard> shards, Duration timeout,
                        absl::FunctionRef<absl::Status()> read) {
  const MutexLock lock(state_.mutex);
  HOTROW_RETURN_IF_ERROR(CheckJoined());
  return RedirectIfCorrupt(primary_.Read(shards, state_.Now() + timeout, read), shards);
}

// A node that is about to withdraw has the client try again, by when it need not be asked.
absl::Status Node::Flush(Deadline deadline) {
  absl::Status status = state_.store.Flush(deadline);
  if (!absl::IsDataLoss(status)) return status;
  const MutexLock lock(state_.mutex);
  const auto can_leave = [&](Shard shard) {
    return state_.RecordOf(shard).FindMember(state_.self.node) == nullptr ||
           HasSoundCopyElsewhere(shard);
  };
  if (!state_.IsCorrupt() || !std::ranges::all_of(state_.AllShards(), can_leave)) return status;
  state_.decide->NotifyAll();
  return absl::UnavailableError(status.message());
}

bool Node::HasSoundCopyElsewhere(Shard shard) const {
  return std::ranges::any_of(state_.RecordOf(shard).members, [&](const Member& member) {
    const auto peer = state_.peers.find(member.node);
    return peer != state_.peers.end() && !peer->second.corrupt && state_.map->IsCurrent(member);
  });
}

// Has the client try again if a shard is about to be handed to a sound copy. Once all such shards
// have gone, a call fails only if the corrupt rows are in one that stays.
absl::Status Node::RedirectIfCorrupt(absl::Status status, std::span<const Shard> shards) {
  if (!absl::IsDataLoss(status) || !state_.IsCorrupt()) return status;
  state_.decide->NotifyAll();
  const auto has_sound_copy = [&](Shard shard) { return HasSoundCopyElsewhere(shard); };
  if (std::ranges::none_of(shards, has_sound_copy)) return status;
  const absl::Status retry = absl::UnavailableError(status.message());
  return OutcomeOf(status) == WriteOutcome::kUnknown ? MarkOutcomeUnknown(retry) : retry;
}

bool Node::AwaitsRebuild() {
  const MutexLock lock(state_.mutex);
  return state_.AwaitsRebuild();
}

std::vector<Epoch> Node::ReadableTerms(std::span<const Shard> shards) {
  const MutexLock lock(state_.mutex);
  const Time now = state_.Now();
  std::vector<Epoch> terms;
  terms.reserve(shards.size());
  for (const Shard shard : shards) {
    terms.push_back(primary_.CanRead(shard, now) ? state_.At(shard).term->since : Epoch{});
  }
  return terms;
}

absl::StatusOr<MapPtr> Node::Map() {
  const MutexLock lock(state_.mutex);
  HOTROW_RETURN_IF_ERROR(CheckJoined());
  return state_.map;
}

absl::Status Node::RefreshTables() {
  const MutexLock lock(state_.mutex);
  if (state_.joined && state_.etcd_problem.ok()) keeper_.Refresh().IgnoreError();
  return CheckJoined();
}

absl::Status Node::EditTables(engine::CatalogEdit edit) {
  HOTROW_RETURN_IF_ERROR(RefreshTables());
  const MutexLock lock(state_.mutex);
  HOTROW_RETURN_IF_ERROR(keeper_.Update([&](ClusterMap& map) -> absl::StatusOr<bool> {
    auto tables = std::make_shared<std::vector<TableInfo>>(*map.tables);
    auto notes = std::make_shared<CatalogNotes>(*map.notes);
    HOTROW_ASSIGN_OR_RETURN(const bool edited, edit({*tables, *notes, map.next_generation}));
    if (edited) HOTROW_RETURN_IF_ERROR(state_.etcd_problem);
    map.tables = std::move(tables);
    map.notes = std::move(notes);
    return edited;
  }));
  const uint64_t version = state_.map->tables_version;
  state_.Await(*state_.changed, state_.Now() + kSilenceLimit, [&] {
    return std::none_of(state_.peers.begin(), state_.peers.end(), [&](const auto& peer) {
      return state_.IsUp(peer.first) && peer.second.map_version < version;
    });
  });
  return absl::OkStatus();
}

void Node::Leave() {
  const MutexLock lock(state_.mutex);
  state_.leaving = true;
  state_.WakeAll();
  state_.Await(*state_.changed, state_.Now() + 2 * kSilenceLimit, [&] {
    return !state_.joined || !state_.etcd_problem.ok() || !HasShardsToHandOver(state_);
  });
}

void Node::Stop() {
  {
    const MutexLock lock(state_.mutex);
    state_.stopping = true;
    state_.WakeAll();
  }
  tasks_.clear();
  links_.clear();
}

absl::Status Node::Close(Deadline deadline) {
  if (AwaitsRebuild()) {
    return state_.store.WriteNote(kRebuildNote, Message(state_.store.corruption()));
  }
  HOTROW_RETURN_IF_ERROR(state_.store.Flush(deadline));
  const MutexLock lock(state_.mutex);
  if (state_.joined) HOTROW_RETURN_IF_ERROR(keeper_.SaveCopy(state_.map));
  return membership_.NoteCleanStop();
}

}  // namespace hotrow::cluster
