#include "server/engine/committer.h"

#include <algorithm>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "common/give_way.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::engine {
namespace {

// What the log needs of a record that has rows of staged tables, or nothing if it has none. A lone
// store discards its stages when it is opened, and a stage is flushed before it is committed, so
// those rows would never be wanted from the log.
std::optional<std::string> WithoutStagedRows(std::string_view payload,
                                             std::span<const Stage> stages) {
  if (stages.empty()) return std::nullopt;
  const auto is_staged = [&](const storage::LoggedPart& part) {
    return std::ranges::any_of(stages, [&](const Stage& stage) {
      return std::ranges::count(stage.tables, part.generation, &TableInfo::generation) != 0;
    });
  };
  absl::StatusOr<std::vector<storage::LoggedWrite>> writes = storage::ParseWrites(payload);
  HOTROW_CHECK(writes.ok());
  size_t left_out = 0;
  for (storage::LoggedWrite& write : *writes) left_out += std::erase_if(write.parts, is_staged);
  if (left_out == 0) return std::nullopt;
  std::string record(storage::kRecordHeaderBytes, '\0');
  for (const storage::LoggedWrite& write : *writes) AppendWrite(write, record);
  return record;
}

}  // namespace

Committer::Committer(const MemoryPlan& plan, Durability durability, const TableRegistry& tables,
                     Tiers& tiers, storage::Log& log, WriteBack& write_back,
                     Housekeeper& housekeeper)
    : most_log_bytes_(plan.log_bytes),
      most_ledger_bytes_(plan.request_id_bytes),
      history_bytes_(plan.history_bytes),
      durability_(durability),
      tables_(tables),
      tiers_(tiers),
      log_(log),
      write_back_(write_back),
      housekeeper_(housekeeper) {}

absl::Status Committer::Recover(storage::RowStore& ssd, uint32_t shards, bool is_new,
                                storage::Log::AcceptLoss accept_loss) {
  for (uint32_t shard = 0; shard < shards; ++shard) replicas_.emplace_back(history_bytes_ / shards);
  if (is_new) return log_.Create();
  for (uint32_t shard = 0; shard < shards; ++shard) {
    HOTROW_ASSIGN_OR_RETURN(const auto stored,
                            ssd.GetState(storage::RowKey::ForShardState(storage::Shard{shard})));
    if (!stored) continue;
    HOTROW_RETURN_IF_ERROR(replicas_[shard].Decode(*stored));
    NoteExpiry(replicas_[shard]);
  }
  HOTROW_ASSIGN_OR_RETURN(const uint64_t first_wanted, WriteBack::ReadLogPosition(ssd));
  const auto replay = [&](std::string_view payload) {
    HOTROW_RETURN_IF_ERROR(Replay(payload));
    return MakeRoomInReplay(log_.next_record());
  };
  return log_.Recover(first_wanted, replay, accept_loss);
}

absl::Status Committer::Replay(std::string_view payload) {
  if (!storage::HoldsSteps(payload)) return ApplyLoneWrites(payload);
  HOTROW_ASSIGN_OR_RETURN(const auto steps, storage::ParseSteps(payload));
  for (const storage::ReplicaStep& step : steps) HOTROW_RETURN_IF_ERROR(Check(step));
  // Commits can be repeated, so a write-back among them counts this record as still to come.
  HOTROW_RETURN_IF_ERROR(
      CommitBases(steps, [&] { return MakeRoomInReplay(log_.next_record() - 1); }));
  for (const storage::ReplicaStep& step : steps) HOTROW_RETURN_IF_ERROR(TakeStep(step));
  return absl::OkStatus();
}

// The log may hold more than one buffer's worth, above all if the budget has been cut.
absl::Status Committer::MakeRoomInReplay(uint64_t next_record) {
  if (!tiers_.ActiveBufferIsFull()) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(write_back_.Wait(Deadline::After(std::chrono::hours(1))));
  Freeze(next_record);
  return absl::OkStatus();
}

absl::Status Committer::MakeRoom(Deadline deadline) {
  const bool log_is_long =
      durability_ != Durability::kNone && bytes_since_freeze_ >= most_log_bytes_;
  return log_is_long || tiers_.ActiveBufferIsFull() ? StartWriteBack(deadline) : absl::OkStatus();
}

absl::Status Committer::Commit(std::string& record) {
  if (record.size() >= kPieceBytes) GiveWay();
  const std::string_view payload = std::string_view{record}.substr(storage::kRecordHeaderBytes);
  if (durability_ != Durability::kNone) {
    std::optional<std::string> shorter = WithoutStagedRows(payload, tables_.notes()->stages);
    HOTROW_RETURN_IF_ERROR(log_.Append(shorter ? *shorter : record));
  }
  HOTROW_CHECK(ApplyLoneWrites(payload).ok());
  if (keeps_history_) changes_.Raise();
  return absl::OkStatus();
}

void Committer::StartHistory() {
  if (keeps_history_) return;
  housekeeper_.NoteLedgerBytes(history_bytes_);
  // Steps have kept theirs all along.
  for (Replica& replica : replicas_) {
    if (replica.LatestChange() != replica.ledger().position()) replica.StartHistory();
  }
  keeps_history_ = true;
}

absl::Status Committer::Take(std::span<const storage::ReplicaStep> steps, bool logged,
                             Deadline deadline) {
  for (const storage::ReplicaStep& step : steps) {
    // What would be damage in the log is here the sender's fault, and says nothing of this disk.
    if (const absl::Status fit = Check(step); !fit.ok()) {
      return Invalid("malformed message: {}", Message(fit));
    }
    HOTROW_RETURN_IF_ERROR(CheckRows(step));
  }
  HOTROW_RETURN_IF_ERROR(CommitBases(steps, [&] { return MakeRoom(deadline); }));
  const auto only_commits = [](const auto& step) {
    return step.kind == storage::StepKind::kCommit;
  };
  if (std::all_of(steps.begin(), steps.end(), only_commits)) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(MakeRoom(deadline));
  if (logged) {
    steps_record_.assign(storage::kRecordHeaderBytes, '\0');
    AppendSteps(steps, steps_record_);
    HOTROW_RETURN_IF_ERROR(log_.Append(steps_record_));
  }
  for (const storage::ReplicaStep& step : steps) HOTROW_RETURN_IF_ERROR(TakeStep(step));
  return absl::OkStatus();
}

absl::Status Committer::StartWriteBack(Deadline deadline) {
  if (bytes_since_freeze_ == 0) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(write_back_.Wait(deadline));
  // A new log file takes four syncs, and staged rows leave next to nothing to trim.
  const bool is_loading = !tables_.notes()->stages.empty() && durability_ != Durability::kNone;
  if (!is_loading || log_.bytes() >= bytes_since_freeze_ / 4) log_.Rotate();
  Freeze(log_.next_record());
  return absl::OkStatus();
}

void Committer::Freeze(uint64_t next_record) {
  WriteBack::Job job = {.buffer = &tiers_.Freeze(), .next_record = next_record};
  uint64_t ledger_bytes = keeps_history_ ? history_bytes_ : 0;
  for (const Replica& replica : replicas_) {
    job.ledgers.push_back(replica.Encode());
    ledger_bytes += replica.ledger().memory_bytes();
  }
  housekeeper_.NoteLedgerBytes(ledger_bytes);
  bytes_since_freeze_ = 0;
  write_back_.Start(std::move(job));
}

absl::Status Committer::ApplyLoneWrites(std::string_view payload) {
  HOTROW_ASSIGN_OR_RETURN(const auto writes, storage::ParseWrites(payload));
  for (const storage::LoggedWrite& write : writes) HOTROW_RETURN_IF_ERROR(ApplyLoneWrite(write));
  bytes_since_freeze_ += payload.size();
  return absl::OkStatus();
}

absl::Status Committer::ApplyLoneWrite(const storage::LoggedWrite& write) {
  for (const storage::ShardEntry& entry : write.entries) {
    const uint32_t shard = IndexOf(entry.shard);
    if (shard >= replicas_.size() ||
        entry.position.sequence != Next(replicas_[shard].ledger().position().sequence) ||
        entry.position.epoch < replicas_[shard].ledger().position().epoch) {
      return Error(
          absl::StatusCode::kDataLoss,
          "the log does not continue the stored rows of shard {}: the directory is corrupt, "
          "or mixes files of different copies",
          shard);
    }
    replicas_[shard].NoteLoneWrite(write, entry.position);
    NoteExpiry(replicas_[shard]);
  }
  for (const storage::LoggedPart& part : write.parts) HOTROW_RETURN_IF_ERROR(ApplyRows(part));
  if (keeps_history_) NoteLoneChanges(write);
  return absl::OkStatus();
}

void Committer::NoteLoneChanges(const storage::LoggedWrite& write) {
  constexpr size_t kManyShards = 32;  // Noting their changes is a piece of work in itself.
  std::vector<std::vector<Key>> keys(write.parts.size() * write.entries.size());
  if (write.entries.size() >= kManyShards) GiveWay();
  std::vector<uint32_t> entry_of(replicas_.size());
  for (uint32_t i = 0; i < write.entries.size(); ++i) entry_of[IndexOf(write.entries[i].shard)] = i;
  for (size_t part = 0; part < write.parts.size(); ++part) {
    for (const Key key : write.parts[part].keys) {
      keys[entry_of[ShardOfHash(HashKey(key), replicas_.size())] * write.parts.size() + part]
          .push_back(key);
    }
  }
  auto next_keys = keys.begin();
  for (const storage::ShardEntry& entry : write.entries) {
    storage::LoggedWrite share;
    for (const storage::LoggedPart& part : write.parts) {
      if (!next_keys->empty())
        share.parts.push_back({.generation = part.generation, .keys = *next_keys});
      ++next_keys;
    }
    replicas_[IndexOf(entry.shard)].NoteLoneChanges(share, entry.position);
  }
}

absl::Status Committer::Check(const storage::ReplicaStep& step) const {
  if (IndexOf(step.shard) < replicas_.size()) return replicas_[IndexOf(step.shard)].Check(step);
  return Error(absl::StatusCode::kDataLoss, "there is no shard {}", IndexOf(step.shard));
}

// Rows come from other nodes, and what could not be applied must not reach the log.
absl::Status Committer::CheckRows(const storage::ReplicaStep& step) const {
  if (step.kind == storage::StepKind::kSettle) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(const auto writes, storage::ParseWrites(storage::ViewOf(step.bytes)));
  const auto in_shard = [&](Key key) {
    return ShardOfHash(HashKey(key), replicas_.size()) == IndexOf(step.shard);
  };
  for (const storage::LoggedWrite& write : writes) {
    for (const storage::LoggedPart& part : write.parts) {
      const TablePtr table = tables_.FindGeneration(part.generation);
      const bool fits = table != nullptr ? part.row_floats == 0 ||
                                               part.row_floats == FullRowFloats(table->info.spec)
                                         : part.generation < tables_.next_generation();
      if (fits && std::all_of(part.keys.begin(), part.keys.end(), in_shard)) continue;
      return Invalid("malformed message: its rows fit no table of shard {}", IndexOf(step.shard));
    }
  }
  return absl::OkStatus();
}

// One at a time, since together the uncommitted entries may be larger than a write buffer's slack.
absl::Status Committer::CommitBases(std::span<const storage::ReplicaStep> steps,
                                    absl::FunctionRef<absl::Status()> make_room) {
  bool committed = false;
  const absl::Cleanup tell = [&] {
    if (committed) changes_.Raise();
  };
  for (const storage::ReplicaStep& step : steps) {
    if (!replicas_[IndexOf(step.shard)].Commits(step)) continue;
    committed = true;
    HOTROW_RETURN_IF_ERROR(make_room());
    HOTROW_RETURN_IF_ERROR(TakeStep({storage::StepKind::kCommit, step.shard, step.base}));
  }
  return absl::OkStatus();
}

absl::Status Committer::TakeStep(const storage::ReplicaStep& step) {
  Replica& replica = replicas_[IndexOf(step.shard)];
  bytes_since_freeze_ += sizeof step + storage::ViewOf(step.bytes).size();
  HOTROW_RETURN_IF_ERROR(replica.Take(step, [&](const auto& part) { return ApplyRows(part); }));
  NoteExpiry(replica);
  return absl::OkStatus();
}

absl::Status Committer::ApplyRows(const storage::LoggedPart& part) {
  const TablePtr table = tables_.FindGeneration(part.generation);
  if (table == nullptr) return absl::OkStatus();  // Dropped since.
  if (part.row_floats != 0 && part.row_floats != FullRowFloats(table->info.spec)) {
    return Error(absl::StatusCode::kDataLoss,
                 "the log is corrupt: it has rows of the wrong size for table {}",
                 Quote(table->info.name));
  }
  tiers_.Apply(*table, part);
  housekeeper_.NoteWrite(part.keys.size());
  return absl::OkStatus();
}

void Committer::NoteExpiry(const Replica& replica) {
  const uint64_t through_ms = replica.ledger().expired_through_ms();
  if (through_ms > expired_through_ms_) expired_through_ms_ = through_ms;
}

}  // namespace hotrow::engine
