#include "server/cluster/primary.h"

#include <algorithm>

#include "common/status.h"
#include "hotrow/write_outcome.h"
#include "server/engine/group_limits.h"

namespace hotrow::cluster {
namespace {

using storage::ReplicaStep;
using storage::StepKind;

ReplicaStep NextEntry(const NodeState& node, Shard shard, storage::SharedBytes writes) {
  const Position base = node.ReplicaOf(shard).applied;
  return {StepKind::kStage,
          shard,
          base,
          {node.RecordOf(shard).epoch, Next(base.sequence)},
          std::move(writes)};
}

std::vector<Shard> ShardsOf(std::span<const ReplicaStep> steps) {
  std::vector<Shard> shards;
  for (const ReplicaStep& step : steps) shards.push_back(step.shard);
  return shards;
}

absl::Status WaitingForBackups(Shard shard) {
  return Error(absl::StatusCode::kUnavailable, "shard {} is waiting for its backups",
               IndexOf(shard));
}

absl::Status TooFewCopies(const ClusterMap& map, Shard shard) {
  return Error(absl::StatusCode::kUnavailable,
               "shard {} has {} in-sync copies, and the cluster takes writes only with {}",
               IndexOf(shard), map[shard].members.size(), map.settings.min_copies);
}

}  // namespace

absl::Status Primary::Write(engine::Proposal& proposal, Time deadline) {
  Waiter self{&proposal, deadline, node_.Now()};
  const auto place = queue_.insert(queue_.end(), &self);
  absl::Status status = AwaitLogging(self);
  queue_.erase(place);
  if (status.ok()) return AwaitCommit(self);
  node_.changed->NotifyAll();  // It may have been keeping others back.
  return status;
}

absl::Status Primary::NotLed(Shard shard) const {
  return Error(absl::StatusCode::kUnavailable, "node {} is not the primary of shard {}: {} is",
               Quote(node_.self.node), IndexOf(shard), Quote(node_.RecordOf(shard).primary().node));
}

absl::Status Primary::CheckWritable(const Waiter& waiter) {
  const Time now = node_.Now();
  if (node_.stopping) return absl::UnavailableError("the node is stopping");
  for (const Shard shard : waiter.proposal->shards) {
    const std::optional<Term>& term = node_.At(shard).term;
    if (!term) return NotLed(shard);
    if (node_.RecordOf(shard).members.size() < node_.map->settings.min_copies) {
      return TooFewCopies(*node_.map, shard);
    }
    if (now - waiter.queued >= kPatience && !CanRead(shard, now)) {
      return WaitingForBackups(shard);
    }
  }
  if (now < waiter.deadline) return absl::OkStatus();
  return absl::DeadlineExceededError("the deadline passed behind other writes");
}

absl::Status Primary::AwaitLogging(Waiter& self) {
  while (!self.taken) {
    HOTROW_RETURN_IF_ERROR(CheckWritable(self));
    const std::vector<Waiter*> group = ReadyGroup();
    if (std::find(group.begin(), group.end(), &self) != group.end()) {
      LogGroup(group);
    } else {
      node_.Wait(*node_.changed, self.deadline);
    }
  }
  // Another caller is using this one's memory, so nothing cuts the wait short.
  [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    while (self.outcomes == nullptr) node_.changed->WaitUntil(node_.mutex, node_.Now() + kTick);
  }();
  return self.proposal->status;
}

absl::Status Primary::AwaitCommit(const Waiter& self) {
  CommitReady();
  for (const Shard shard : self.proposal->shards) {
    const Outcome& outcome = (*self.outcomes)[IndexOf(shard)];
    node_.Await(*node_.changed, self.deadline, [&] { return outcome != Outcome::kOpen; });
    if (outcome == Outcome::kCommitted) continue;
    if (outcome == Outcome::kShortOfCopies)
      return MarkOutcomeUnknown(TooFewCopies(*node_.map, shard));
    return MarkOutcomeUnknown(Error(absl::StatusCode::kUnavailable,
                                    "the backups of shard {} have not confirmed the write",
                                    IndexOf(shard)));
  }
  return absl::OkStatus();
}

// A write that must wait keeps later ones off its shards, so that narrow writes cannot starve a
// wide one. But it does so only behind a shard that is healthy, or that one would stop them all.
std::vector<Primary::Waiter*> Primary::ReadyGroup() {
  const Time now = node_.Now();
  std::vector<Waiter*> group;
  std::vector<bool> reserved(node_.shards.size());
  engine::GroupLimits limits;
  for (Waiter* const waiter : queue_) {
    if (waiter->taken) continue;
    const engine::Proposal& proposal = *waiter->proposal;
    bool ready = true;
    bool stuck = false;
    for (const Shard shard : proposal.shards) {
      const LocalShard& local = node_.At(shard);
      if (!local.term || !local.term->serving || local.term->holds > 0 ||
          node_.RecordOf(shard).members.size() < node_.map->settings.min_copies) {
        stuck = true;
        break;
      }
      const bool in_flight = local.term->outcomes != nullptr;
      stuck |= in_flight && now - local.term->staged > kHeartbeat;
      ready &= !in_flight && !local.busy && !reserved[IndexOf(shard)];
    }
    if (stuck) continue;
    if (!ready) {
      for (const Shard shard : proposal.shards) reserved[IndexOf(shard)] = true;
      continue;
    }
    if (!limits.Admit(proposal.id, proposal.bytes)) break;
    group.push_back(waiter);
  }
  return group;
}

void Primary::LogGroup(std::span<Waiter* const> group) {
  std::vector<engine::Proposal*> proposals;
  std::vector<Epoch> terms(node_.shards.size());
  std::vector<Shard> shards;
  Time deadline = node_.Now();
  for (Waiter* const waiter : group) {
    waiter->taken = true;
    proposals.push_back(waiter->proposal);
    deadline = std::max(deadline, waiter->deadline);
    for (const Shard shard : waiter->proposal->shards) {
      if (std::exchange(terms[IndexOf(shard)], node_.At(shard).term->since) == Epoch{}) {
        shards.push_back(shard);
      }
    }
  }
  const Turn turn(node_, shards);
  const Deadline compute_by = Deadline::After(deadline - node_.Now());
  std::vector<std::string> writes =
      node_.OnDisk(deadline, [&] { return node_.store.Compute(proposals, compute_by); });

  for (engine::Proposal* const proposal : proposals) DoubtRefusal(*proposal, terms);

  absl::Status status;
  std::vector<ReplicaStep> steps;
  for (const Shard shard : shards) {
    if (node_.TermOf(shard, terms[IndexOf(shard)]) == nullptr) status = NotLed(shard);
    std::string& entry = writes[IndexOf(shard)];
    if (!entry.empty()) steps.push_back(NextEntry(node_, shard, storage::Share(std::move(entry))));
  }
  if (status.ok()) status = node_.Take(steps);
  // A backup may do better, once this node has handed over to it.
  if (!status.ok() && node_.Now() < node_.unwell_until &&
      node_.RecordOf(shards[0]).members.size() > 1) {
    const absl::Status retry = absl::UnavailableError(status.message());
    status = OutcomeOf(status) == WriteOutcome::kUnknown ? MarkOutcomeUnknown(retry) : retry;
  }

  const auto outcomes = std::make_shared<std::vector<Outcome>>(node_.shards.size());
  for (const ReplicaStep& step : status.ok() ? steps : std::span<ReplicaStep>()) {
    Term* const term = node_.TermOf(step.shard, terms[IndexOf(step.shard)]);
    (*outcomes)[IndexOf(step.shard)] = term != nullptr ? Outcome::kOpen : Outcome::kUnknown;
    if (term == nullptr) continue;
    term->outcomes = outcomes;
    term->staged = node_.Now();
  }
  for (Waiter* const waiter : group) {
    waiter->proposal->status.Update(status);
    waiter->outcomes = outcomes;
  }
  WakeFollowers();
}

// A refusal on account of a write lease is final for the client, and like a read it is not
// committed. So it stands only if no other primary can have changed the leases.
void Primary::DoubtRefusal(engine::Proposal& proposal, std::span<const Epoch> terms) {
  if (!absl::IsFailedPrecondition(proposal.status) ||
      OutcomeOf(proposal.status) == WriteOutcome::kUnknown) {
    return;
  }
  for (const Shard shard : proposal.shards) {
    if (node_.TermOf(shard, terms[IndexOf(shard)]) == nullptr || !CanRead(shard, node_.Now())) {
      proposal.status = WaitingForBackups(shard);
    }
  }
}

void Primary::CommitReady() {
  std::vector<ReplicaStep> steps;
  std::vector<bool> enough_copies;
  for (const Shard shard : node_.AllShards()) {
    const LocalShard& local = node_.At(shard);
    if (!local.term || local.busy || (local.term->serving && local.term->outcomes == nullptr))
      continue;
    const engine::ReplicaState replica = node_.ReplicaOf(shard);
    const Safeguards& safeguards = node_.settings.safeguards;
    const auto has_it = [&](const Follower& follower) {
      return follower.logged == replica.last || !safeguards.commit_on_every_member ||
             (follower.joining && !safeguards.count_joining_members);
    };
    const std::vector<Follower>& followers = local.term->followers;
    if (!replica.has_pending() || !std::all_of(followers.begin(), followers.end(), has_it))
      continue;
    steps.push_back({StepKind::kCommit, shard, replica.last});
    enough_copies.push_back(node_.RecordOf(shard).members.size() >= node_.map->settings.min_copies);
  }
  if (steps.empty()) return;

  const Turn turn(node_, ShardsOf(steps));
  // What cannot be synced or applied stays for the next time.
  const auto is_last_copy = [&](const ReplicaStep& step) { return IsLastCopy(step.shard); };
  if (std::ranges::any_of(steps, is_last_copy) && !node_.SyncLog().ok()) return;
  node_.Take(steps).IgnoreError();
  for (size_t i = 0; i < steps.size(); ++i) {
    std::optional<Term>& term = node_.At(steps[i].shard).term;
    if (!term || node_.ReplicaOf(steps[i].shard).has_pending()) continue;
    // Every member has taken an entry of this term, so none had more.
    if (steps[i].base.epoch >= term->since)
      node_.At(steps[i].shard).RaiseStanding(Standing::kConfirmed);
    if (!term->serving) node_.chores->NotifyAll();
    if (term->outcomes == nullptr) continue;
    (*std::exchange(term->outcomes, nullptr))[IndexOf(steps[i].shard)] =
        enough_copies[i] ? Outcome::kCommitted : Outcome::kShortOfCopies;
  }
}

bool Primary::IsLastCopy(Shard shard) const {
  return node_.map->settings.replicas > 1 && node_.RecordOf(shard).members.size() == 1 &&
         node_.At(shard).term.has_value();
}

void Primary::SyncLastCopies() {
  if (std::ranges::any_of(node_.AllShards(), [&](Shard shard) { return IsLastCopy(shard); })) {
    node_.SyncLog().IgnoreError();  // It is tried again at the next tick.
  }
}

void Primary::StartTerms() {
  CommitReady();
  std::vector<ReplicaStep> markers;
  for (const Shard shard : node_.AllShards()) {
    LocalShard& local = node_.At(shard);
    if (!local.term || local.term->serving || local.busy) continue;
    const engine::ReplicaState replica = node_.ReplicaOf(shard);
    if (replica.has_pending()) continue;
    if (replica.applied.epoch < local.term->since) {
      markers.push_back(NextEntry(node_, shard, nullptr));
      local.term->staged = node_.Now();
    } else if (LeasesAreOver(shard)) {
      local.term->serving = true;
      node_.store.NoteServing(shard);
      node_.changed->NotifyAll();
      node_.decide->NotifyAll();
      node_.chores->NotifyAll();
    }
  }
  if (markers.empty()) return;
  {
    const Turn turn(node_, ShardsOf(markers));
    if (!node_.Take(markers).ok()) return;
  }
  WakeFollowers();
  StartTerms();
}

// A lease is also over once its holder has shown that it knows of this term.
bool Primary::LeasesAreOver(Shard shard) {
  if (!node_.settings.safeguards.wait_out_leases) return true;
  const Time now = node_.Now();
  const LocalShard& local = node_.At(shard);
  return now >= node_.leases_unknown_until &&
         std::all_of(local.grants.begin(), local.grants.end(), [&](const Grant& grant) {
           const auto holder = node_.peers.find(grant.to.node);
           return now >= grant.until || (holder != node_.peers.end() &&
                                         holder->second.incarnation == grant.to.incarnation &&
                                         holder->second.map_version >= local.term->map_version);
         });
}

void Primary::WakeFollowers() {
  for (auto& [name, peer] : node_.peers) peer.entries->NotifyAll();
}

void Primary::AwaitEarlierWrites() {
  const Time now = node_.Now();
  node_.Await(*node_.changed, now + kPatience, [&] {
    return std::none_of(queue_.begin(), queue_.end(),
                        [&](const Waiter* w) { return !w->taken && w->queued <= now; });
  });
}

bool Primary::CanRead(Shard shard, Time now) {
  const std::optional<Term>& term = node_.At(shard).term;
  if (!term || !term->serving) return false;
  return !node_.settings.safeguards.read_under_lease ||
         std::all_of(term->followers.begin(), term->followers.end(),
                     [&](const Follower& follower) { return now < follower.lease_until; });
}

// The lease need only hold when the read begins: no other primary had committed anything by then.
// But if the term ends during the read, the rows may be on their way out.
absl::Status Primary::Read(std::span<const Shard> shards, Time deadline,
                           absl::FunctionRef<absl::Status()> read) {
  Time now = node_.Now();
  const Time give_up = std::min(deadline, now + kPatience);
  std::vector<Epoch> terms;
  terms.reserve(shards.size());
  for (const Shard shard : shards) {
    for (; !CanRead(shard, now); now = node_.Now()) {
      if (!node_.At(shard).term) return NotLed(shard);
      if (now >= give_up || node_.stopping) {
        return WaitingForBackups(shard);
      }
      node_.Wait(*node_.changed, give_up);
    }
    terms.push_back(node_.At(shard).term->since);
  }
  absl::Status status = node_.OnDisk(deadline, read);
  for (size_t i = 0; i < shards.size(); ++i) {
    if (node_.TermOf(shards[i], terms[i]) == nullptr) return NotLed(shards[i]);
  }
  return status;
}

WriteHold::WriteHold(NodeState& node, Shard shard, Epoch since)
    : node_(node), shard_(shard), since_(since) {
  if (Term* const term = node_.TermOf(shard_, since_)) ++term->holds;
}

WriteHold::~WriteHold() {
  if (Term* const term = node_.TermOf(shard_, since_)) --term->holds;
  node_.changed->NotifyAll();
}

absl::Status WriteHold::AwaitQuiet() {
  const Term* term = nullptr;
  const bool in_time = node_.Await(*node_.changed, node_.Now() + kPatience, [&] {
    term = node_.TermOf(shard_, since_);
    return term == nullptr || (term->outcomes == nullptr && !node_.At(shard_).busy);
  });
  if (in_time && term != nullptr) return absl::OkStatus();
  return Error(absl::StatusCode::kUnavailable, "shard {} is changing its members", IndexOf(shard_));
}

}  // namespace hotrow::cluster
