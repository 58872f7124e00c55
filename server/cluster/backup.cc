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
  HeartbeatReply reply = {.leaving = node_.leaving, .may_lead = node_.MayLead()};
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

    const Member& primary = node_.RecordOf(entry.record.shard).primary();
    LocalShard& local = node_.At(entry.record.shard);
    Verdict& verdict = reply.verdicts.emplace_back(Verdict::kLogged);
    if (!Obeys(entry.record)) {
      verdict = Verdict::kRefused;
    } else if (replica.condition != engine::Condition::kWhole ||
               !(has(entry.base) || has(entry.position))) {
      verdict = replica.condition == engine::Condition::kWhole &&
                        replica.applied.sequence > entry.base.sequence
                    ? Verdict::kAhead
                    : Verdict::kDoesNotFollow;
    } else if (!has(entry.position) && entry.base != replica.last &&
               local.received == std::pair(primary, replica.last)) {
      // A primary logs an entry before it sends it, so it has lost the one that this would cut off.
      verdict = Verdict::kAhead;
    } else {
      if (!has(entry.position)) local.received = {primary, entry.position};
      steps.push_back({has(entry.position) ? storage::StepKind::kCommit : storage::StepKind::kStage,
                       entry.record.shard, entry.base, entry.position, entry.writes});
    }
  }
  HOTROW_RETURN_IF_ERROR(node_.Take(steps));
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

  CopySession& session = node_.At(shard).copy;
  if (copy.kind != Copy::Kind::kProbe) {
    // A first step that was delayed must not wipe a replica that its primary has come to count on.
    if (copy.run != node_.run) return Outdated(shard);
    const std::pair id(record.primary_since, copy.session);
    if (copy.step == 0 && id > session.id) {
      session = {
          .id = id, .open = true, .unflushed = session.unflushed, .unerased = engine::RowCursor{}};
    }
    if (id != session.id || !session.open) return Outdated(shard);
    if (copy.step == session.steps_taken) {
      HOTROW_RETURN_IF_ERROR(TakeCopyStep(copy));
      ++session.steps_taken;
    }
    if (copy.step + 1 != session.steps_taken) return Outdated(shard);
  }
  return CopyReply{ReportOf(node_.ReplicaOf(shard)), node_.run, !session.unerased};
}

absl::Status Backup::TakeCopyStep(const Copy& copy) {
  const Shard shard = copy.record.shard;
  const engine::ReplicaState replica = node_.ReplicaOf(shard);
  if (copy.kind == Copy::Kind::kErase) return EraseSome(shard);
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

absl::Status Backup::EraseSome(Shard shard) {
  CopySession& session = node_.At(shard).copy;
  if (node_.ReplicaOf(shard).condition != engine::Condition::kPartial) {
    const storage::ReplicaStep discard = {storage::StepKind::kDiscard, shard};
    HOTROW_RETURN_IF_ERROR(node_.Take({&discard, 1}));
  }
  if (!session.unerased) return absl::OkStatus();
  const engine::RowCursor from = *session.unerased;
  HOTROW_ASSIGN_OR_RETURN(engine::Stretch stretch, node_.Unlocked([&] {
    return node_.store.ReadStretch(shard, from, /*erasing=*/true, DiskDeadline());
  }));
  if (stretch.rows != 0) {
    const storage::ReplicaStep erase = {.kind = storage::StepKind::kFill,
                                        .shard = shard,
                                        .bytes = storage::Share(std::move(stretch.writes))};
    session.unflushed = true;
    HOTROW_RETURN_IF_ERROR(node_.Take({&erase, 1}, /*logged=*/false));
  }
  session.unerased = stretch.next;
  return absl::OkStatus();
}

// What was not logged must be on the disk before anything that is logged builds on it.
absl::Status Backup::FlushBulk(Shard shard) {
  if (!node_.At(shard).copy.unflushed) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(node_.Unlocked([&] { return node_.store.Flush(DiskDeadline()); }));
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
  HOTROW_RETURN_IF_ERROR(node.Unlocked([&]() -> absl::Status {
    HOTROW_ASSIGN_OR_RETURN(stretch,
                            node.store.ReadStretch(shard, from, /*erasing=*/false, DiskDeadline()));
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

bool Backup::EraseUnwanted() {
  if (!node_.map->IsCurrent(node_.self) || node_.IsUnwell() || node_.Now() < node_.copying_until)
    return false;
  for (const Shard shard : node_.AllShards()) {
    if (IsUnwanted(shard)) return EraseWhole(shard).ok();
  }
  return false;
}

// A primary can begin a copy here only in a later epoch, which ends this.
absl::Status Backup::EraseWhole(Shard shard) {
  const Epoch epoch = node_.RecordOf(shard).epoch;
  CopySession& session = node_.At(shard).copy;
  for (bool first = true;; first = false) {
    HOTROW_RETURN_IF_ERROR(Turn::Await(node_, {&shard, 1}));
    const Turn turn(node_, {shard});
    if (node_.stopping || node_.RecordOf(shard).epoch != epoch) return Outdated(shard);
    if (first) {
      session.open = false;
      session.unerased = engine::RowCursor{};
    }
    HOTROW_RETURN_IF_ERROR(EraseSome(shard));
    if (session.unerased) continue;
    HOTROW_RETURN_IF_ERROR(FlushBulk(shard));
    const storage::ReplicaStep vacate = {.kind = storage::StepKind::kSettle,
                                         .shard = shard,
                                         .bytes = storage::Share(engine::ShardLedger().Encode())};
    HOTROW_RETURN_IF_ERROR(node_.Take({&vacate, 1}));
    node_.store.Reclaim(shard);
    return absl::OkStatus();
  }
}

}  // namespace hotrow::cluster
