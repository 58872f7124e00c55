#include "server/cluster/backup.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "server/storage/directory.h"

namespace hotrow::cluster {
namespace {

absl::Status Outdated(Shard shard) {
  return Error(absl::StatusCode::kUnavailable, "shard {} has changed since the message was sent",
               IndexOf(shard));
}

template <typename T>
uint64_t ChecksumOfArray(std::span<const T> values) {
  return storage::Checksum({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

}  // namespace

ReplicaReport ReportOf(const engine::ReplicaState& replica) {
  return {replica.condition, replica.applied, replica.last};
}

bool Backup::Obeys(const ShardEpoch& record) const {
  if (IndexOf(record.shard) >= node_.shards.size()) return false;
  if (!node_.settings.safeguards.refuse_lower_epochs) return true;
  return record.epoch == node_.RecordOf(record.shard).epoch && !node_.At(record.shard).term;
}

HeartbeatReply Backup::GrantLeases(const Member& from, const Heartbeat& heartbeat) {
  HeartbeatReply reply = {
      .leaving = node_.leaving, .may_lead = node_.MayLead(), .corrupt = node_.IsCorrupt()};
  const Time now = node_.Now();
  for (const ShardEpoch& lease : heartbeat.leases) {
    reply.granted.push_back(Obeys(lease) ? 1 : 0);
    if (reply.granted.back() == 0) continue;
    LocalShard& local = node_.At(lease.shard);
    std::erase_if(local.grants,
                  [&](const Grant& old) { return old.to == from || old.until <= now; });
    local.grants.push_back({from, now + kLease});
    local.primary_heard = now;
  }
  return reply;
}

absl::StatusOr<AppendReply> Backup::LogEntries(const Append& append) {
  using Verdict = AppendReply::Verdict;
  std::vector<Shard> shards;
  std::vector<bool> named(node_.shards.size());
  for (const Append::Entry& entry : append.entries) {
    const uint32_t index = IndexOf(entry.record.shard);
    if (index >= named.size() || named[index]) return Invalid("malformed message: shard {}", index);
    named[index] = true;
    shards.push_back(entry.record.shard);
  }
  HOTROW_RETURN_IF_ERROR(Turn::Await(node_, shards));
  const Turn turn(node_, shards);

  AppendReply reply;
  std::vector<storage::ReplicaStep> steps;
  for (const Append::Entry& entry : append.entries) {
    const engine::ReplicaState replica = node_.ReplicaOf(entry.record.shard);
    const auto has = [&](Position p) { return p == replica.applied || p == replica.last; };
    Verdict& verdict = reply.verdicts.emplace_back(Verdict::kLogged);
    if (!Obeys(entry.record)) {
      verdict = Verdict::kRefused;
    } else if (replica.condition != engine::Condition::kWhole ||
               !(has(entry.base) || has(entry.position))) {
      verdict = replica.condition == engine::Condition::kWhole &&
                        replica.applied.sequence > entry.base.sequence
                    ? Verdict::kAhead
                    : Verdict::kDoesNotFollow;
    } else if (!entry.confirmed && replica.last != entry.base && replica.last != entry.position &&
               !storage::ViewOf(replica.pending_writes).empty()) {
      // Commits are not logged, so an entry that looks uncommitted here may have been acknowledged.
      verdict = Verdict::kAhead;
    } else {
      steps.push_back({has(entry.position) ? storage::StepKind::kCommit : storage::StepKind::kStage,
                       entry.record.shard, entry.base, entry.position, entry.writes});
    }
  }
  const absl::Status taken = node_.Take(steps);
  if (!taken.ok() && !absl::IsResourceExhausted(taken)) return taken;
  for (size_t i = 0; i < shards.size(); ++i) {
    Verdict& verdict = reply.verdicts[i];
    // A full disk does not keep a primary that has restarted from learning that it lacks nothing.
    if (verdict == Verdict::kLogged && !taken.ok()) verdict = Verdict::kDoesNotFollow;
    if (verdict != Verdict::kLogged && verdict != Verdict::kAhead) continue;
    node_.At(shards[i]).RaiseStanding(append.entries[i].confirmed ? Standing::kConfirmed
                                                                  : Standing::kCompared);
  }
  return reply;
}

absl::StatusOr<CopyReply> Backup::TakeCopy(const Copy& copy) {
  const Shard shard = copy.record.shard;
  if (!Obeys(copy.record)) return Outdated(shard);
  HOTROW_RETURN_IF_ERROR(Turn::Await(node_, {&shard, 1}));
  const Turn turn(node_, {shard});
  const ShardRecord& record = node_.RecordOf(shard);
  const Member* const member = record.FindMember(node_.self.node);
  if (!Obeys(copy.record) || (member != nullptr && *member == node_.self)) return Outdated(shard);
  if (node_.IsUnwell()) return absl::UnavailableError("its disk has been failing");
  if (node_.AwaitsRebuild()) return absl::UnavailableError("it is about to be rebuilt");

  CopySession& session = node_.At(shard).copy;
  if (copy.kind != Copy::Kind::kProbe) {
    // A first step that was delayed must not wipe a replica that its primary has come to count on.
    if (copy.run != node_.run) return Outdated(shard);
    const std::pair id(record.primary_since, copy.session);
    if (copy.step == 0 && id > session.id) {
      session = {.id = id, .open = true, .unflushed = session.unflushed};
    }
    if (id != session.id || !session.open) return Outdated(shard);
    if (copy.step == session.steps_taken) {
      HOTROW_RETURN_IF_ERROR(TakeCopyStep(copy));
      ++session.steps_taken;
      if (copy.kind == Copy::Kind::kLedger) node_.At(shard).RaiseStanding(Standing::kConfirmed);
    }
    if (copy.step + 1 != session.steps_taken) return Outdated(shard);
  }
  return CopyReply{ReportOf(node_.ReplicaOf(shard)), node_.run};
}

absl::Status Backup::TakeCopyStep(const Copy& copy) {
  const Shard shard = copy.record.shard;
  const engine::ReplicaState replica = node_.ReplicaOf(shard);
  if (copy.kind == Copy::Kind::kErase) return Discard({&shard, 1});
  const bool continues = copy.step != 0
                             ? replica.condition != engine::Condition::kWhole
                             : replica.condition == engine::Condition::kWhole &&
                                   (copy.base == replica.applied || copy.base == replica.last);
  const bool in_bulk = copy.kind == Copy::Kind::kBulkRows;
  if (!continues || (in_bulk && replica.condition != engine::Condition::kPartial))
    return Outdated(shard);
  if (in_bulk) {
    node_.At(shard).copy.unflushed = true;
  } else {
    HOTROW_RETURN_IF_ERROR(FlushBulk(shard));
  }
  const storage::ReplicaStep step = {
      copy.kind == Copy::Kind::kLedger ? storage::StepKind::kSettle : storage::StepKind::kFill,
      shard,
      copy.base,
      {},
      copy.bytes};
  return node_.Take({&step, 1}, /*logged=*/!in_bulk);
}

// Leaves the replicas partial, and without rows.
absl::Status Backup::Discard(std::span<const Shard> shards) {
  std::vector<storage::ReplicaStep> steps;
  std::vector<Shard> with_rows;
  for (const Shard shard : shards) {
    steps.push_back({storage::StepKind::kDiscard, shard});
    if (!node_.ReplicaOf(shard).is_vacant()) with_rows.push_back(shard);
  }
  HOTROW_RETURN_IF_ERROR(node_.Take(steps));
  if (with_rows.empty()) return absl::OkStatus();
  return node_.NoteWrite(
      node_.Unlocked([&] { return node_.store.EraseRows(with_rows, node_.DiskDeadline()); }));
}

// What was not logged must be on the disk before anything that is logged builds on it.
absl::Status Backup::FlushBulk(Shard shard) {
  if (!node_.At(shard).copy.unflushed) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(
      node_.NoteWrite(node_.OnDisk([&] { return node_.store.Flush(node_.DiskDeadline()); })));
  node_.At(shard).copy.unflushed = false;
  return absl::OkStatus();
}

absl::StatusOr<DigestReply> Backup::DigestAt(const Digest& digest) {
  const Shard shard = digest.record.shard;
  if (!Obeys(digest.record)) return Outdated(shard);
  HOTROW_RETURN_IF_ERROR(Turn::Await(node_, {&shard, 1}));
  const Turn turn(node_, {shard});
  if (!Obeys(digest.record)) return Outdated(shard);
  const storage::ReplicaStep commit = {storage::StepKind::kCommit, shard, digest.position};
  HOTROW_RETURN_IF_ERROR(node_.Take({&commit, 1}));
  if (node_.ReplicaOf(shard).applied != digest.position) return Outdated(shard);
  engine::Stretch stretch;
  return DigestStretch(node_, shard, digest.from, stretch);
}

absl::StatusOr<DigestReply> DigestStretch(NodeState& node, Shard shard, engine::RowCursor from,
                                          engine::Stretch& stretch) {
  // One at a time, which bounds the memory that they take.
  if (!node.Await(*node.changed, node.Now() + kPatience, [&] { return !node.digesting; })) {
    return absl::UnavailableError("the node is busy comparing other shards");
  }
  node.digesting = true;
  const absl::Cleanup done = [&] {
    std::string().swap(stretch.writes);
    node.digesting = false;
    node.changed->NotifyAll();
  };
  DigestReply reply = {.tables_version = node.map->tables_version};
  HOTROW_RETURN_IF_ERROR(node.OnDisk([&]() -> absl::Status {
    HOTROW_ASSIGN_OR_RETURN(
        stretch,
        node.store.ReadStretch(shard, from, engine::StretchFor::kComparing, node.DiskDeadline()));
    HOTROW_ASSIGN_OR_RETURN(const auto writes, storage::ParseWrites(stretch.writes));
    for (const storage::LoggedWrite& write : writes) {
      for (const storage::LoggedPart& part : write.parts) {
        reply.tables.push_back(
            {part.generation, ChecksumOfArray(part.keys) * 3 + ChecksumOfArray(part.rows)});
      }
    }
    reply.ledger_checksum = storage::Checksum(node.store.replica(shard).EncodeLedger());
    return absl::OkStatus();
  }));
  if (node.storing_tables || node.map->tables_version != reply.tables_version)
    return Outdated(shard);
  return reply;
}

bool Backup::IsUnwanted(Shard shard) const {
  const ShardRecord& record = node_.RecordOf(shard);
  const auto is_in_place = [&](const std::string& node) {
    const Member* const member = record.FindMember(node);
    return member != nullptr && node_.map->IsCurrent(*member);
  };
  return !record.Targets(node_.self.node) && record.FindMember(node_.self.node) == nullptr &&
         record.target.size() >= node_.map->settings.replicas &&
         std::all_of(record.target.begin(), record.target.end(), is_in_place) &&
         !node_.ReplicaOf(shard).is_vacant();
}

// All at once, since the cost is a flush and a pass over the host tier, for one shard or for many.
absl::Status Backup::EraseUnwanted() {
  if (!node_.map->IsCurrent(node_.self) || node_.IsUnwell()) return absl::OkStatus();
  std::vector<Shard> shards = node_.AllShards();
  std::erase_if(shards, [&](Shard shard) { return node_.At(shard).busy || !IsUnwanted(shard); });
  if (shards.empty()) return absl::OkStatus();
  const Turn turn(node_, shards);
  std::vector<storage::ReplicaStep> vacate;
  for (const Shard shard : shards) {
    node_.At(shard).copy.open = false;
    vacate.push_back({.kind = storage::StepKind::kSettle,
                      .shard = shard,
                      .bytes = storage::Share(engine::ShardLedger().Encode())});
  }
  HOTROW_RETURN_IF_ERROR(Discard(shards));
  HOTROW_RETURN_IF_ERROR(node_.Take(vacate));
  for (const Shard shard : shards) node_.store.Reclaim(shard);
  return absl::OkStatus();
}

}  // namespace hotrow::cluster
