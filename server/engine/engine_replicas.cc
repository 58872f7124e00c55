#include "server/engine/engine_replicas.h"

#include <algorithm>
#include <cstring>

#include "common/key_hash.h"
#include "common/status.h"
#include "server/engine/write_computer.h"

namespace hotrow::engine {
namespace {

using storage::LoggedPart;
using storage::LoggedWrite;
using storage::Shard;

constexpr size_t kComparedStretchBytes = kMiB;

struct PreparedProposal final : Proposal {
  PreparedWrite write;
};

// Appends to each shard's entry a write with its share of the keys.
void AppendByShard(const LoggedWrite& write, std::vector<std::string>& entries) {
  struct Place {
    uint32_t part;
    uint32_t key;
  };
  std::vector<std::vector<Place>> places(entries.size());
  for (uint32_t part = 0; part < write.parts.size(); ++part) {
    const std::span<const Key> keys = write.parts[part].keys;
    for (uint32_t i = 0; i < keys.size(); ++i) {
      places[ShardOfHash(HashKey(keys[i]), entries.size())].push_back({part, i});
    }
  }
  std::vector<TimedRows> gathered(write.parts.size());
  for (size_t shard = 0; shard < entries.size(); ++shard) {
    LoggedWrite share = {.id = write.id, .given_up = write.given_up};
    for (auto place = places[shard].begin(); place != places[shard].end();) {
      const uint32_t number = place->part;
      const LoggedPart& part = write.parts[number];
      TimedRows& rows = gathered[number];
      rows.generation = part.generation;
      rows.row_floats = part.row_floats;
      rows.Clear();
      for (; place != places[shard].end() && place->part == number; ++place) {
        rows.Add(part.keys[place->key], part.rows.data() + size_t{place->key} * part.row_floats,
                 part.times.empty() ? storage::kUntimed : part.times[place->key]);
      }
      share.parts.push_back(rows.AsPart());
    }
    if (!share.parts.empty()) AppendWrite(share, entries[shard]);
  }
}

void AppendToShards(const LeaseEvent& event, std::vector<std::string>& entries) {
  for (size_t shard = 0; shard < entries.size(); ++shard) {
    if (event.touches_shard[shard]) storage::AppendWrite({.lease = event.lease}, entries[shard]);
  }
}

void AppendRows(const TimedRows& rows, std::string& writes) {
  if (!rows.keys.empty()) storage::AppendWrite({.parts = {rows.AsPart()}}, writes);
}

class EngineReplicas final : public ReplicaStore {
 public:
  explicit EngineReplicas(EngineParts parts) : parts_(std::move(parts)) {}

  uint32_t shards() const override { return parts_.committer.replicas().size(); }
  const Replica& replica(Shard shard) const override {
    return parts_.committer.replicas()[IndexOf(shard)];
  }

  std::vector<std::string> Compute(std::span<Proposal* const> group, Deadline deadline) override {
    const uint64_t now_ms = parts_.wall_clock_ms();
    WriteComputer computer(parts_.committer.replicas(), parts_.tiers, parts_.pool,
                           LeaseJudge(parts_.committer.replicas(), parts_.lease_timers), now_ms);
    std::vector<std::string> entries(shards());
    for (Proposal* const proposal : group) {
      const absl::StatusOr<ComputedWrite> write =
          computer.Compute(static_cast<PreparedProposal*>(proposal)->write, deadline);
      proposal->status = write.status();
      if (!write.ok()) continue;
      for (const LeaseEvent& event : write->lease_events) AppendToShards(event, entries);
      AppendByShard(write->rows, entries);
    }
    for (uint32_t shard = 0; shard < entries.size(); ++shard) {
      if (entries[shard].empty()) continue;
      const std::optional<uint64_t> through_ms =
          replica(Shard{shard})
              .ledger()
              .ClientsToExpire(now_ms, parts_.committer.most_clients_per_shard());
      if (through_ms)
        storage::AppendWrite({.expire_clients_through_ms = *through_ms}, entries[shard]);
    }
    return entries;
  }

  absl::Status Take(std::span<const storage::ReplicaStep> steps, bool logged,
                    Deadline deadline) override {
    for (const storage::ReplicaStep& step : steps) {
      if (step.kind == storage::StepKind::kDiscard) parts_.reclaimer.Spare(step.shard);
    }
    return parts_.queue.TakeTurn(deadline,
                                 [&] { return parts_.committer.Take(steps, logged, deadline); });
  }

  void NoteServing(Shard shard) override { parts_.lease_timers.NoteServing(shard); }

  absl::Status Flush(Deadline deadline) override { return parts_.flush(deadline); }

  absl::Status SyncLog(Deadline deadline) override {
    const absl::Status synced = parts_.queue.TakeTurn(deadline, [&] { return parts_.log.Sync(); });
    return synced.ok() ? synced : Flush(deadline);  // Which needs no log, and trims it.
  }

  absl::Status corruption() const override { return parts_.ssd.corruption(); }

  // The flush leaves no row of theirs in the buffers, nor in the log for a restart to bring back.
  absl::Status EraseRows(std::span<const Shard> erased, Deadline deadline) override {
    HOTROW_RETURN_IF_ERROR(Flush(deadline));
    return parts_.tiers.EraseShards(erased, shards());
  }

  absl::StatusOr<Stretch> ReadStretch(Shard shard, RowCursor from, StretchFor use,
                                      Deadline deadline) override {
    const size_t bytes = use == StretchFor::kCopying ? parts_.step_bytes : kComparedStretchBytes;
    std::vector<TablePtr> tables = parts_.tables.ListWithStaged();
    std::erase_if(tables, [&](const TablePtr& t) { return t->info.generation < from.generation; });
    std::sort(tables.begin(), tables.end(), [](const TablePtr& a, const TablePtr& b) {
      return a->info.generation < b->info.generation;
    });
    Stretch stretch;
    for (const TablePtr& table : tables) {
      const uint64_t generation = table->info.generation;
      const uint64_t first_hash = generation == from.generation ? from.hash : 0;
      TimedRows rows = {generation, FullRowFloats(table->info.spec)};
      const size_t room = bytes - std::min(bytes, stretch.writes.size());
      const size_t limit = room / BytesPerKey(rows.row_floats) + 1;
      rows.rows.reserve(limit * rows.row_floats * sizeof(float));
      HOTROW_ASSIGN_OR_RETURN(
          const std::optional<uint64_t> next_hash,
          parts_.tiers.ScanShard(*table, shard, first_hash, rows.row_floats, limit, deadline,
                                 [&](uint64_t hash, const void* row, storage::WriteTime time) {
                                   rows.Add(UnhashKey(hash), row, time);
                                 }));
      AppendRows(rows, stretch.writes);
      stretch.rows += rows.keys.size();
      if (next_hash) {
        stretch.next = {generation, *next_hash};
      } else if (stretch.writes.size() >= bytes) {
        stretch.next = {generation + 1, 0};
      }
      if (stretch.next) break;
    }
    return stretch;
  }

  absl::StatusOr<size_t> ReadKeys(uint64_t generation, std::span<const Key> keys,
                                  std::string& writes, Deadline deadline) override {
    const TablePtr table = parts_.tables.FindGeneration(generation);
    if (table == nullptr) return keys.size();
    const uint32_t row_floats = FullRowFloats(table->info.spec);
    keys = keys.first(std::min(keys.size(), 1 + parts_.step_bytes / BytesPerKey(row_floats)));
    TimedRows read = {generation, row_floats, {keys.begin(), keys.end()}};
    HOTROW_ASSIGN_OR_RETURN(const std::vector<uint8_t> found,
                            parts_.tiers.ReadTimed(*table, read, std::nullopt, deadline));
    TimedRows present = {generation, row_floats};
    TimedRows absent = {generation, 0};
    for (size_t i = 0; i < keys.size(); ++i) {
      (found[i] != 0 ? present : absent).Add(keys[i], read.RowAt(i), read.times[i]);
    }
    AppendRows(present, writes);
    AppendRows(absent, writes);
    return keys.size();
  }

  void Reclaim(Shard shard) override { parts_.reclaimer.Wake(shard); }

  absl::Status AdoptTables(std::span<const TableInfo> tables, const CatalogNotes& notes,
                           uint64_t next_generation) override {
    std::vector<TablePtr> before = parts_.tables.ListWithStaged();
    HOTROW_RETURN_IF_ERROR(parts_.tables.Edit([&](const CatalogDraft& catalog) {
      catalog.tables.assign(tables.begin(), tables.end());
      catalog.notes = notes;
      catalog.next_generation = next_generation;
      return true;
    }));
    for (TablePtr& table : before) {
      if (parts_.tables.FindGeneration(table->info.generation) == nullptr)
        parts_.reclaimer.Dispose(std::move(table));
    }
    return absl::OkStatus();
  }

  std::vector<TableInfo> tables() const override {
    std::vector<TableInfo> infos;
    for (const TablePtr& table : parts_.tables.List()) infos.push_back(table->info);
    return infos;
  }

  std::shared_ptr<const CatalogNotes> catalog_notes() const override {
    return parts_.tables.notes();
  }

  uint64_t next_generation() const override { return parts_.tables.next_generation(); }

  absl::StatusOr<std::optional<std::string>> ReadNote(std::string_view name) override {
    HOTROW_ASSIGN_OR_RETURN(const bool present, parts_.directory.Has(name));
    if (!present) return std::nullopt;
    return parts_.directory.ReadChecked(name);
  }

  absl::Status WriteNote(std::string_view name, std::string_view contents) override {
    return parts_.directory.ReplaceChecked(name, contents);
  }

  absl::StatusOr<StoreStatus> StatusOf(std::span<const Shard> shards, Deadline deadline) override {
    return parts_.status_of(shards, deadline);
  }

 private:
  const EngineParts parts_;
};

}  // namespace

std::unique_ptr<ReplicaStore> MakeEngineReplicas(EngineParts parts) {
  return std::make_unique<EngineReplicas>(std::move(parts));
}

std::unique_ptr<Proposal> ProposalOf(PreparedWrite write) {
  auto proposal = std::make_unique<PreparedProposal>();
  proposal->id = write.id;
  proposal->bytes = write.bytes;
  for (uint32_t shard = 0; shard < write.touches_shard.size(); ++shard) {
    if (write.touches_shard[shard]) proposal->shards.push_back(Shard{shard});
  }
  proposal->write = std::move(write);
  return proposal;
}

}  // namespace hotrow::engine
