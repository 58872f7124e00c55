#include "server/engine/replica.h"

#include "common/codec.h"
#include "common/status.h"

namespace hotrow::engine {
namespace {

using storage::StepKind;

struct StoredReplica {
  Condition condition;
  storage::Position pending;  // All 0 if there is no uncommitted entry.
  uint64_t pending_bytes;
};

absl::Status ApplyAllRows(std::span<const storage::LoggedWrite> writes, Replica::ApplyRows apply) {
  for (const storage::LoggedWrite& write : writes) {
    for (const storage::LoggedPart& part : write.parts) HOTROW_RETURN_IF_ERROR(apply(part));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Replica::Decode(std::string_view bytes) {
  Decoder decoder(bytes);
  StoredReplica stored{};
  std::span<const char> writes;
  if (!decoder.Read(stored) || !decoder.View(stored.pending_bytes, writes) ||
      stored.condition > Condition::kPartial) {
    return absl::DataLossError("a shard's stored state is corrupt");
  }
  const MutexLock lock(mutex_);
  HOTROW_ASSIGN_OR_RETURN(ledger_,
                          ShardLedger::Decode(bytes.substr(sizeof stored + writes.size())));
  condition_ = stored.condition;
  pending_.reset();
  if (stored.pending != storage::Position{}) {
    pending_ = {stored.pending, storage::Share({writes.begin(), writes.end()})};
  }
  history_.Restart(ledger_.position());
  return absl::OkStatus();
}

std::string Replica::Encode() const {
  const Pending pending = pending_.value_or(Pending{});
  const std::string_view writes = storage::ViewOf(pending.writes);
  std::string bytes(BytesOf(StoredReplica{condition_, pending.position, writes.size()}));
  return bytes.append(writes).append(ledger_.Encode());
}

ReplicaState Replica::state() const {
  const MutexLock lock(mutex_);
  if (!pending_) return {condition_, ledger_.position(), ledger_.position()};
  return {condition_, ledger_.position(), pending_->position, pending_->writes};
}

std::string Replica::EncodeLedger() const {
  const MutexLock lock(mutex_);
  return ledger_.Encode();
}

LeaseBook::Ptr Replica::leases() const {
  const MutexLock lock(mutex_);
  return ledger_.leases();
}

std::optional<Changes> Replica::ChangesSince(storage::Position position, size_t most_keys,
                                             const std::function<bool(uint64_t)>& wanted) const {
  const MutexLock lock(mutex_);
  return history_.Since(position, most_keys, wanted);
}

storage::Position Replica::LatestChange() const {
  const MutexLock lock(mutex_);
  return history_.latest();
}

absl::Status Replica::Check(const storage::ReplicaStep& step) const {
  const bool follows = Commits(step) || ledger_.position() == step.base;
  bool continues = false;
  switch (step.kind) {
    case StepKind::kCommit:
    case StepKind::kDiscard:
      return absl::OkStatus();
    case StepKind::kSettle:
      return ShardLedger::Decode(storage::ViewOf(step.bytes)).status();
    case StepKind::kStage:
      continues = follows && step.position.sequence == Next(step.base.sequence) &&
                  step.position.epoch >= step.base.epoch;
      break;
    case StepKind::kFill:
      continues = follows || condition_ != Condition::kWhole;
      break;
  }
  if (continues) return storage::ParseWrites(storage::ViewOf(step.bytes)).status();
  return Error(absl::StatusCode::kDataLoss, "a step does not continue the stored rows of shard {}",
               IndexOf(step.shard));
}

absl::Status Replica::Take(const storage::ReplicaStep& step, ApplyRows apply) {
  if (Commits(step)) HOTROW_RETURN_IF_ERROR(Commit(apply));
  if (step.kind == StepKind::kCommit) return absl::OkStatus();
  if (step.kind == StepKind::kFill) {
    HOTROW_ASSIGN_OR_RETURN(const auto writes, storage::ParseWrites(storage::ViewOf(step.bytes)));
    HOTROW_RETURN_IF_ERROR(ApplyAllRows(writes, apply));
  }

  const MutexLock lock(mutex_);
  pending_.reset();
  if (step.kind == StepKind::kStage) {
    pending_ = {step.position, step.bytes};
  } else if (step.kind == StepKind::kFill) {
    condition_ = std::max(condition_, Condition::kPatched);
  } else if (step.kind == StepKind::kDiscard) {
    condition_ = Condition::kPartial;
    ledger_ = {};
    history_.Restart({});
  } else {
    HOTROW_ASSIGN_OR_RETURN(ledger_, ShardLedger::Decode(storage::ViewOf(step.bytes)));
    condition_ = Condition::kWhole;
    history_.Restart(ledger_.position());
  }
  return absl::OkStatus();
}

// The rows come first, so whoever finds a key in the history reads a row at least that new.
absl::Status Replica::Commit(ApplyRows apply) {
  const Pending entry = *pending_;
  HOTROW_ASSIGN_OR_RETURN(const auto writes, storage::ParseWrites(storage::ViewOf(entry.writes)));
  HOTROW_RETURN_IF_ERROR(ApplyAllRows(writes, apply));
  const MutexLock lock(mutex_);
  pending_.reset();
  ledger_.MoveTo(entry.position);
  for (const storage::LoggedWrite& write : writes) ledger_.Apply(write);
  history_.Add(entry.position, writes);
  // Only a recovery that accepts loss makes such a replica the primary. Its rows are the truth from
  // here on, but no other replica can reach them by catching up.
  if (std::exchange(condition_, Condition::kWhole) != Condition::kWhole) {
    history_.Restart(entry.position);
  }
  return absl::OkStatus();
}

void Replica::NoteLoneWrite(const storage::LoggedWrite& write, storage::Position position) {
  ledger_.MoveTo(position);
  if (write.lease == nullptr) return ledger_.Apply(write);
  const MutexLock lock(mutex_);
  ledger_.Apply(write);
}

void Replica::StartHistory() {
  const MutexLock lock(mutex_);
  history_.Restart(ledger_.position());
}

void Replica::NoteLoneChanges(const storage::LoggedWrite& share, storage::Position position) {
  const MutexLock lock(mutex_);
  history_.Add(position, {&share, 1});
}

}  // namespace hotrow::engine
