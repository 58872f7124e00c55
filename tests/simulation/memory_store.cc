#include "tests/simulation/memory_store.h"

#include <algorithm>

#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::simulation {
namespace {

constexpr uint64_t kGeneration = 1;
constexpr size_t kRowsAtOnce = 2;

// A null `value` erases the counter.
void AppendCounter(const RequestId& id, Key key, const float* value, std::string& writes) {
  const uint32_t floats = value != nullptr ? 1 : 0;
  storage::AppendWrite({.id = id, .parts = {{kGeneration, floats, {&key, 1}, {value, floats}}}},
                       writes);
}

}  // namespace

void Disk::LosePower(Scheduler& scheduler) {
  log.resize(synced_records + scheduler.Below(log.size() - synced_records + 1));
}

void Disk::CutLog(Scheduler& scheduler) {
  const size_t most = scheduler.Chance(0.7) ? std::min<size_t>(log.size(), 3) : log.size();
  log.resize(log.size() - scheduler.Below(most + 1));
  synced_records = std::min(synced_records, log.size());
}

MemoryStore::MemoryStore(Process& process, Disk& disk, uint32_t shards, size_t history_bytes,
                         bool syncs)
    : process_(process), disk_(disk), syncs_(syncs), counters_(disk.counters) {
  counters_.resize(shards);
  for (uint32_t shard = 0; shard < shards; ++shard) {
    replicas_.emplace_back(history_bytes);
    if (!disk.replicas.empty()) HOTROW_CHECK(replicas_.back().Decode(disk.replicas[shard]).ok());
  }
  timers_ = std::make_unique<engine::LeaseTimers>(
      replicas_, [this] { return static_cast<uint64_t>(process_.Now().time_since_epoch() / 1ms); });
  for (const std::string& record : disk.log) TakeNow(storage::ParseSteps(record).value());
  disk.synced_records = disk.log.size();
}

float MemoryStore::Read(Key key) const {
  const auto& shard = counters_[ShardOfHash(HashKey(key), shards())];
  const auto found = shard.find(HashKey(key));
  return found != shard.end() ? found->second : 0;
}

absl::Status MemoryStore::UseDisk() {
  Scheduler& scheduler = process_.scheduler();
  scheduler.Sleep(scheduler.Chance(0.004) ? scheduler.Between(50ms, 3s)
                                          : scheduler.Between(10us, 3ms));
  return process_.dead ? absl::InternalError("killed") : absl::OkStatus();
}

std::vector<std::string> MemoryStore::Compute(std::span<engine::Proposal* const> group,
                                              Deadline /*deadline*/) {
  UseDisk().IgnoreError();
  std::vector<std::string> entries(shards());
  std::map<Key, float> computed;
  engine::LeaseJudge judge(replicas_, *timers_);
  for (engine::Proposal* const proposal : group) {
    const Increment& write = *static_cast<Increment*>(proposal);
    std::vector<Key> unapplied;
    for (const Key key : write.keys) {
      const absl::StatusOr<bool> applied =
          replicas_[ShardOfHash(HashKey(key), shards())].ledger().HasApplied(proposal->id);
      proposal->status.Update(applied.status());
      if (!applied.value_or(true)) unapplied.push_back(key);
    }
    if (write.lease != nullptr || (write.token && !unapplied.empty()))
      proposal->status = Admit(write, judge, entries);
    for (const Key key : proposal->status.ok() ? unapplied : std::vector<Key>()) {
      const float value = ++computed.try_emplace(key, Read(key)).first->second;
      AppendCounter(proposal->id, key, &value, entries[ShardOfHash(HashKey(key), shards())]);
    }
  }
  return entries;
}

absl::Status MemoryStore::Admit(const Increment& write, engine::LeaseJudge& judge,
                                std::vector<std::string>& entries) const {
  const auto table =
      std::make_shared<const engine::OpenTable>(engine::OpenTable{{"t", kLeasedGeneration}});
  const uint32_t shard = IndexOf(write.shards.at(0));
  std::vector<bool> touched(shards());
  touched[shard] = true;
  std::vector<engine::LeaseEvent> events;
  HOTROW_RETURN_IF_ERROR(write.token
                             ? judge.AdmitRows(table->info, *write.token, touched, events)
                             : judge.AdmitChange(write.lease, {&table, 1}, touched, events));
  judge.Accept(events);
  for (const engine::LeaseEvent& event : events)
    storage::AppendWrite({.lease = event.lease}, entries[shard]);
  return absl::OkStatus();
}

absl::Status MemoryStore::Take(std::span<const storage::ReplicaStep> steps, bool logged,
                               Deadline /*deadline*/) {
  HOTROW_RETURN_IF_ERROR(UseDisk());
  const auto changes = [](const auto& step) { return step.kind != storage::StepKind::kCommit; };
  if (logged && std::any_of(steps.begin(), steps.end(), changes)) {
    if (full) return absl::ResourceExhaustedError("the disk is full");
    AppendSteps(steps, disk_.log.emplace_back());
    if (syncs_) disk_.synced_records = disk_.log.size();
  }
  TakeNow(steps);
  if (process_.scheduler().Chance(0.003)) WriteBack();
  return UseDisk().ok() ? absl::OkStatus() : MarkOutcomeUnknown(absl::InternalError("killed"));
}

void MemoryStore::TakeNow(std::span<const storage::ReplicaStep> steps) {
  for (const storage::ReplicaStep& step : steps) {
    auto& counters = counters_[IndexOf(step.shard)];
    const auto apply = [&](const storage::LoggedPart& part) {
      if (part.row_floats == 0) {
        counters.erase(HashKey(part.keys[0]));
      } else {
        counters[HashKey(part.keys[0])] = part.rows[0];
      }
      return absl::OkStatus();
    };
    engine::Replica& replica = replicas_[IndexOf(step.shard)];
    HOTROW_CHECK(replica.Check(step).ok() && replica.Take(step, apply).ok());
  }
}

void MemoryStore::WriteBack() {
  disk_.replicas.clear();
  for (const engine::Replica& replica : replicas_) disk_.replicas.push_back(replica.Encode());
  disk_.counters = counters_;
  disk_.log.clear();
  disk_.synced_records = 0;
}

absl::Status MemoryStore::Flush(Deadline /*deadline*/) {
  HOTROW_RETURN_IF_ERROR(UseDisk());
  WriteBack();
  return absl::OkStatus();
}

absl::Status MemoryStore::SyncLog(Deadline /*deadline*/) {
  if (disk_.synced_records == disk_.log.size()) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(UseDisk());
  disk_.synced_records = disk_.log.size();
  return absl::OkStatus();
}

absl::Status MemoryStore::EraseRows(std::span<const Shard> shards, Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(Flush(deadline));
  HOTROW_RETURN_IF_ERROR(UseDisk());
  for (const Shard shard : shards) {
    HOTROW_CHECK(replica(shard).state().condition == engine::Condition::kPartial);
    counters_[IndexOf(shard)].clear();
    disk_.counters[IndexOf(shard)].clear();
  }
  return UseDisk();
}

absl::StatusOr<engine::Stretch> MemoryStore::ReadStretch(Shard shard, engine::RowCursor from,
                                                         engine::StretchFor /*use*/,
                                                         Deadline /*deadline*/) {
  HOTROW_RETURN_IF_ERROR(UseDisk());
  const auto& counters = counters_[IndexOf(shard)];
  engine::Stretch stretch;
  auto row = counters.lower_bound(from.hash);
  for (; row != counters.end() && stretch.rows < kRowsAtOnce; ++row, ++stretch.rows) {
    AppendCounter({}, UnhashKey(row->first), &row->second, stretch.writes);
  }
  if (row != counters.end()) stretch.next = {kGeneration, row->first};
  HOTROW_RETURN_IF_ERROR(UseDisk());
  return stretch;
}

absl::StatusOr<size_t> MemoryStore::ReadKeys(uint64_t /*generation*/, std::span<const Key> keys,
                                             std::string& writes, Deadline /*deadline*/) {
  HOTROW_RETURN_IF_ERROR(UseDisk());
  keys = keys.first(std::min(keys.size(), kRowsAtOnce));
  for (const Key key : keys) {
    const float value = Read(key);
    AppendCounter({}, key, value != 0 ? &value : nullptr, writes);
  }
  return keys.size();
}

absl::StatusOr<std::optional<std::string>> MemoryStore::ReadNote(std::string_view name) {
  const auto note = disk_.notes.find(name);
  return note != disk_.notes.end() ? std::optional(note->second) : std::nullopt;
}

absl::Status MemoryStore::WriteNote(std::string_view name, std::string_view contents) {
  HOTROW_RETURN_IF_ERROR(UseDisk());
  disk_.notes[std::string(name)] = contents;
  return absl::OkStatus();
}

}  // namespace hotrow::simulation
