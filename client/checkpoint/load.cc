#include "client/checkpoint/load.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "client/checkpoint/checkpoint_calls.h"
#include "client/checkpoint/step_runner.h"
#include "client/staging.h"
#include "common/counted.h"
#include "common/status.h"
#include "common/training_backend.h"

namespace hotrow::internal {
namespace {

// With only the `chosen` tables, unless there are none.
absl::StatusOr<Manifest> ReadChosen(const CheckpointCalls& calls, const Sites& sites,
                                    std::string_view name, const std::vector<std::string>& chosen) {
  HOTROW_ASSIGN_OR_RETURN(Manifest manifest, calls.ReadManifest(name));
  if (sites.clock_ms() == 0 &&
      (manifest.clock_ms != 0 || !manifest.info.exact() || !manifest.models.empty())) {
    return Error(
        absl::StatusCode::kFailedPrecondition,
        "checkpoint {} is from a newer version of hotrow than a server runs: upgrade the servers",
        Quote(name));
  }
  if (chosen.empty()) return manifest;
  const std::vector<CheckpointTable> tables = std::exchange(manifest.info.tables, {});
  std::vector<std::vector<CheckpointPiece>> pieces = std::exchange(manifest.pieces, {});
  for (const std::string& wanted : std::set(chosen.begin(), chosen.end())) {
    const auto table = std::ranges::lower_bound(tables, wanted, {}, &CheckpointTable::name);
    if (table == tables.end() || table->name != wanted) {
      return Error(absl::StatusCode::kNotFound, "checkpoint {} has no table {}", Quote(name),
                   Quote(wanted));
    }
    manifest.info.tables.push_back(*table);
    manifest.pieces.push_back(std::move(pieces[table - tables.begin()]));
  }
  return manifest;
}

// A row has a key and some bookkeeping, and rows fill whole pages.
double StoredBytes(const CheckpointTable& table) {
  constexpr double kPage = 4096;
  const double row = 28.0 + 4.0 * FullRowFloats(table.spec);
  const double padded =
      row < kPage ? kPage / std::floor(kPage / row) : kPage * std::ceil(row / kPage);
  return padded * static_cast<double>(table.rows);
}

absl::Status CheckSpace(const CheckpointInfo& info, const Sites& sites) {
  constexpr double kWithLogAndMerges = 1.25;
  double bytes = 0;
  for (const CheckpointTable& table : info.tables) bytes += kWithLogAndMerges * StoredBytes(table);
  for (const CheckpointSite& site : sites.all) {
    const double needed = bytes * site.shards_held / site.shards;
    if (needed <= static_cast<double>(site.free_bytes)) continue;
    return Error(absl::StatusCode::kResourceExhausted,
                 "restoring checkpoint {} needs about {} on the disk of {}, which has {} free: the "
                 "old rows stay until the new ones are complete, so free some space, or restore "
                 "fewer tables",
                 Quote(info.name), FormatSize(static_cast<uint64_t>(std::min(needed, 0x1p63))),
                 sites.clustered() ? "node " + Quote(site.node) : "the store",
                 FormatSize(site.free_bytes));
  }
  return absl::OkStatus();
}

// Reads every row into its table among `targets`, or with none only checks it.
absl::Status LoadRows(const CheckpointCalls& calls, const Sites& sites, const Manifest& manifest,
                      std::span<const TableInfo> targets, const OnCheckpointProgress& progress) {
  struct Job {
    size_t table = 0;
    CheckpointPiece rest;
    uint64_t rows = 0;
  };
  const std::vector<CheckpointTable>& tables = manifest.info.tables;
  std::vector<Job> jobs;
  double all_rows = 0;
  for (size_t table = 0; table < tables.size(); ++table) {
    all_rows += static_cast<double>(tables[table].rows);
    for (const CheckpointPiece& whole : manifest.pieces[table]) {
      if (whole.files.empty()) continue;
      for (CheckpointPiece& piece : sites.Cut(whole)) {
        piece.clock_ms = manifest.ClockMsFor(tables[table].spec);
        jobs.push_back({table, std::move(piece)});
      }
    }
  }
  const auto step = [&](size_t index) -> absl::StatusOr<StepDone> {
    Job& job = jobs[index];
    const LoadStep load = {manifest.info.name, job.rest, FullRowFloats(tables[job.table].spec),
                           targets.empty() ? TableInfo() : targets[job.table]};
    const absl::StatusOr<LoadedRows> loaded = calls.Load(load);
    if (!loaded.ok()) return Annotate(loaded.status(), "table " + Quote(tables[job.table].name));
    if (loaded->last_hash < job.rest.first_hash || loaded->last_hash > job.rest.last_hash) {
      return absl::InternalError("malformed reply: it is not the piece that was to be read");
    }
    job.rows += loaded->rows;
    job.rest.first_hash = loaded->last_hash + 1;
    return StepDone{{static_cast<double>(loaded->rows) / std::max(all_rows, 1.0), loaded->rows},
                    loaded->last_hash == job.rest.last_hash};
  };
  HOTROW_RETURN_IF_ERROR(RunSteps(jobs.size(), sites.width(), step, progress));

  std::vector<uint64_t> rows(tables.size());
  for (const Job& job : jobs) rows[job.table] += job.rows;
  for (size_t table = 0; table < tables.size(); ++table) {
    if (rows[table] == tables[table].rows) continue;
    return Error(absl::StatusCode::kDataLoss,
                 "checkpoint {} is damaged: its files have {} of table {}, but its MANIFEST "
                 "says {}",
                 Quote(manifest.info.name), Counted(rows[table], "row"), Quote(tables[table].name),
                 tables[table].rows);
  }
  return absl::OkStatus();
}

bool HaveLikeInitialRows(const TableSpec& a, const TableSpec& b) {
  return a.init == b.init && (a.init == Init::kZeros || (a.init_scale == b.init_scale &&
                                                         uint64_t{a.seed} == uint64_t{b.seed}));
}

// A job that starts again goes on with the lr and the ttl that its table has. Only if nobody has
// chosen others than the job had asked for by the time of the checkpoint, as in a new store, it
// takes those saved.
void KeepChosenSettings(const TableInfo& current, TableInfo& restored) {
  for (const AlterableSetting& setting : kAlterableSettings) {
    const double asked = (restored.declared.*setting.change).value_or(restored.spec.*setting.value);
    if (!(current.declared.*setting.change) && current.spec.*setting.value == asked) continue;
    restored.spec.*setting.value = current.spec.*setting.value;
    restored.declared.*setting.change = current.declared.*setting.change;
  }
}

// The tables that a restore makes, in the manifest's order.
absl::StatusOr<std::vector<TableInfo>> RestoreTargets(const CheckpointCalls& calls,
                                                      const Manifest& manifest,
                                                      const std::string& prefix,
                                                      const RestoringJob& job) {
  std::vector<TableInfo> current;
  if (!job.tables.empty()) {
    HOTROW_ASSIGN_OR_RETURN(current, calls.ListTables());
  }
  std::vector<TableInfo> targets;
  for (const CheckpointTable& table : manifest.info.tables) {
    TableInfo& target = targets.emplace_back(TableInfo{prefix + table.name, 0, table.spec});
    const auto declared = manifest.declared.find(table.name);
    if (declared != manifest.declared.end()) target.declared = declared->second;
    const auto trained = std::ranges::find(job.tables, target.name, &TableInfo::name);
    if (trained != job.tables.end()) HOTROW_RETURN_IF_ERROR(CheckTrainsAlike(*trained, table.spec));
    const auto replaced = std::ranges::find(current, target.name, &TableInfo::name);
    if (replaced != current.end() && HaveLikeRows(replaced->spec, target.spec)) {
      KeepChosenSettings(*replaced, target);
    }
    if (job.tables.empty() && !prefix.empty() && target.spec.ttl > 0) {
      // Nothing renews the rows of such a copy, so all of them would expire.
      target.declared.ttl = target.declared.ttl.value_or(target.spec.ttl);
      target.spec.ttl = 0;
    }
  }
  return targets;
}

absl::StatusOr<std::vector<ModelRecord>> MissingModels(const CheckpointCalls& calls,
                                                       std::vector<ModelRecord> saved) {
  if (saved.empty()) return saved;
  HOTROW_ASSIGN_OR_RETURN(const std::vector<ModelRecord> present, calls.ListModels());
  std::erase_if(saved, [&](const ModelRecord& model) {
    return std::ranges::binary_search(present, model.name, {}, &ModelRecord::name);
  });
  for (ModelRecord& model : saved) model.ticket = RandomTicket();
  return saved;
}

}  // namespace

absl::StatusOr<CheckpointInfo> RestoreCheckpoint(Session& session, std::string_view name,
                                                 const RestoreOptions& options,
                                                 const RestoringJob& job) {
  const CheckpointCalls calls(session, options.timeout);
  HOTROW_ASSIGN_OR_RETURN(const Sites sites, calls.Survey());
  const auto surveyed = Deadline::Clock::now();
  HOTROW_ASSIGN_OR_RETURN(Manifest manifest, ReadChosen(calls, sites, name, options.tables));
  HOTROW_ASSIGN_OR_RETURN(std::vector<TableInfo> targets,
                          RestoreTargets(calls, manifest, options.prefix, job));
  RestoredNotes notes;
  if (options.tables.empty() && options.prefix.empty()) {
    HOTROW_ASSIGN_OR_RETURN(notes.models, MissingModels(calls, std::move(manifest.models)));
  }
  HOTROW_RETURN_IF_ERROR(CheckSpace(manifest.info, sites));
  HOTROW_ASSIGN_OR_RETURN(const auto staging,
                          Staging::Begin(session, std::move(targets),
                                         {.force = options.force,
                                          .job = job.name,
                                          .timeout = options.timeout,
                                          .adds_models = !notes.models.empty()}));
  HOTROW_RETURN_IF_ERROR(
      staging->Explain(LoadRows(calls, sites, manifest, staging->tables(), options.progress)));

  CheckpointInfo info = std::move(manifest.info);
  for (size_t i = 0; i < info.tables.size(); ++i) {
    CheckpointTable& table = info.tables[i];
    table.name = staging->tables()[i].name;
    table.spec = staging->tables()[i].spec;
    if (!table.unfinished_job.empty()) notes.unfinished_jobs[table.name] = table.unfinished_job;
  }
  info.models.clear();
  for (const ModelRecord& model : notes.models) info.models.push_back(model.name);
  if (!job.tables.empty()) {
    constexpr auto kTimeToTakeLease = std::chrono::minutes(10);
    notes.expiry_held_until_ms =
        sites.clock_ms() +
        (Deadline::Clock::now() - surveyed + kTimeToTakeLease) / std::chrono::milliseconds(1);
  }
  HOTROW_RETURN_IF_ERROR(staging->Commit(std::move(notes)).status());
  return info;
}

absl::StatusOr<CheckpointInfo> CheckCheckpoint(Session& session, std::string_view name,
                                               const VerifyCheckpointOptions& options) {
  const CheckpointCalls calls(session, options.timeout);
  HOTROW_ASSIGN_OR_RETURN(const Sites sites, calls.Survey());
  HOTROW_ASSIGN_OR_RETURN(Manifest manifest, ReadChosen(calls, sites, name, options.tables));
  HOTROW_RETURN_IF_ERROR(LoadRows(calls, sites, manifest, {}, options.progress));
  return std::move(manifest.info);
}

absl::StatusOr<bool> CompareWithCheckpoint(Session& session, std::string_view name,
                                           const VerifyCheckpointOptions& options) {
  const CheckpointCalls calls(session, options.timeout);
  HOTROW_ASSIGN_OR_RETURN(const Sites sites, calls.Survey());
  HOTROW_ASSIGN_OR_RETURN(const Manifest manifest, ReadChosen(calls, sites, name, options.tables));
  HOTROW_ASSIGN_OR_RETURN(const std::vector<TableInfo> tables, calls.ListTables());
  std::vector<LoadStep> rests;
  for (size_t i = 0; i < manifest.info.tables.size(); ++i) {
    const CheckpointTable& saved = manifest.info.tables[i];
    const auto table = std::ranges::find(tables, saved.name, &TableInfo::name);
    if (table == tables.end() || !HaveLikeRows(table->spec, saved.spec) ||
        !HaveLikeInitialRows(table->spec, saved.spec)) {
      return false;
    }
    for (const CheckpointPiece& whole : manifest.pieces[i]) {
      for (CheckpointPiece& piece : sites.Cut(whole)) {
        piece.clock_ms = manifest.ClockMsFor(saved.spec);
        rests.push_back({manifest.info.name, std::move(piece), 0, *table});
      }
    }
  }
  std::atomic<bool> differs = false;
  const auto step = [&](size_t index) -> absl::StatusOr<StepDone> {
    if (differs) return StepDone{};
    CheckpointPiece& rest = rests[index].piece;
    HOTROW_ASSIGN_OR_RETURN(const ComparedRows compared,
                            calls.Ask(&CheckpointBackend::ComparePiece, rests[index]));
    if (compared.differs) {
      differs = true;
      return StepDone{};
    }
    const LoadedRows& equal = compared.equal;
    if (equal.last_hash < rest.first_hash || equal.last_hash > rest.last_hash) {
      return absl::InternalError("malformed reply: it is not the piece that was to be compared");
    }
    const double share = static_cast<double>(equal.last_hash - rest.first_hash) * 0x1p-64;
    rest.first_hash = equal.last_hash + 1;
    return StepDone{{share / static_cast<double>(manifest.info.tables.size()), equal.rows},
                    equal.last_hash == rest.last_hash};
  };
  HOTROW_RETURN_IF_ERROR(RunSteps(rests.size(), sites.width(), step, options.progress));
  return !differs;
}

absl::Status CheckTrainsAlike(const TableInfo& table, const TableSpec& spec) {
  const std::vector<SpecField> own = DescribeSpec(table.spec);
  const std::vector<SpecField> other = DescribeSpec(spec);
  for (size_t i = 0; i < own.size(); ++i) {
    if (!own[i].in_use || own[i].value == other[i].value) continue;
    if (own[i].name == "lr" || own[i].name == "ttl") continue;
    // The store makes initial rows, and any seed rounds fairly.
    if (own[i].name == "seed") continue;
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the trainer was made for table {} with {} {}, but the new rows have {}: restore "
                 "them first, and then make the trainer",
                 Quote(table.name), own[i].name, own[i].value, other[i].value);
  }
  return absl::OkStatus();
}

}  // namespace hotrow::internal
