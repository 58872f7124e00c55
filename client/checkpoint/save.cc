#include "client/checkpoint/save.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "client/checkpoint/checkpoint_calls.h"
#include "client/checkpoint/job_watch.h"
#include "client/checkpoint/step_runner.h"
#include "common/logging.h"
#include "common/status.h"
#include "common/training_backend.h"
#include "hotrow/interrupt.h"
#include "hotrow/write_outcome.h"

namespace hotrow::internal {
namespace {

absl::Status ValidateSave(std::string_view name, const CheckpointOptions& options) {
  HOTROW_RETURN_IF_ERROR(ValidateCheckpointName(name));
  size_t bytes = 0;
  for (const auto& [key, value] : options.metadata) bytes += key.size() + value.size();
  if (bytes > kMaxCheckpointMetadataBytes) {
    return Invalid("a checkpoint's metadata may have {}, not {} bytes",
                   FormatSize(kMaxCheckpointMetadataBytes), bytes);
  }
  if (name.starts_with(options.keep_prefix)) return absl::OkStatus();
  return Invalid("the name {} does not begin with {}, the prefix of those to keep", Quote(name),
                 Quote(options.keep_prefix));
}

// Sorted by name.
absl::StatusOr<std::vector<TableInfo>> TablesToSave(const CheckpointCalls& calls,
                                                    const CheckpointOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(std::vector<TableInfo> tables, calls.ListTables());
  std::set<std::string> missing(options.tables.begin(), options.tables.end());
  if (!missing.empty()) {
    std::erase_if(tables, [&](const TableInfo& table) { return missing.erase(table.name) == 0; });
  }
  if (!missing.empty()) {
    return Error(absl::StatusCode::kNotFound, "there is no table {}", Quote(*missing.begin()));
  }
  if (tables.empty()) return absl::FailedPreconditionError("the store has no tables to save");
  return tables;
}

// The versions that need no other tables, of the models whose live version is one of them.
std::vector<ModelRecord> ModelsWithin(const std::vector<TableInfo>& tables,
                                      std::vector<ModelRecord> models) {
  const auto is_saved = [&](const auto& role_and_table) {
    return std::ranges::binary_search(tables, role_and_table.second.name, {}, &TableInfo::name);
  };
  for (ModelRecord& model : models) {
    std::erase_if(model.versions, [&](const ModelRecord::Version& version) {
      return !std::ranges::all_of(version.tables, is_saved);
    });
  }
  std::erase_if(models, [](const ModelRecord& model) {
    return std::ranges::count(model.versions, model.live, &ModelRecord::Version::number) == 0;
  });
  return models;
}

class CheckpointMaker {
 public:
  CheckpointMaker(Session& session, std::string_view name, const CheckpointOptions& options,
                  const SavingJob& job, std::vector<TableInfo> tables,
                  std::vector<ModelRecord> models)
      : session_(session),
        calls_(session, options.timeout),
        name_(name),
        options_(options),
        job_(job),
        tables_(std::move(tables)),
        watch_(session, options, job.paused_leases),
        manifest_{.models = ModelsWithin(tables_, std::move(models))},
        bases_(tables_.size()) {}

  absl::StatusOr<CheckpointInfo> Make() {
    HOTROW_RETURN_IF_ERROR(Change({CheckpointChange::Kind::kBegin, draft_, name_}));
    HOTROW_ASSIGN_OR_RETURN(const Sites sites, calls_.Survey(draft_));
    if (std::ranges::any_of(tables_, [](const TableInfo& table) { return table.spec.ttl > 0; })) {
      manifest_.clock_ms = sites.clock_ms();
    }
    {
      // With durability `none`, this is the promise that the store is as safe as its checkpoint.
      HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(options_.timeout));
      HOTROW_RETURN_IF_ERROR(call.backend().Flush(call.deadline()));
    }
    HOTROW_RETURN_IF_ERROR(
        calls_.ForEachManifest([&](Manifest other, bool is_own) { Consider(other, is_own); }));
    for (size_t table = 0; table < tables_.size(); ++table) Plan(table, sites);
    HOTROW_RETURN_IF_ERROR(watch_.Look());
    HOTROW_RETURN_IF_ERROR(RunSteps(
        jobs_.size(), sites.width(), [&](size_t job) { return Step(jobs_[job]); },
        options_.progress));
    HOTROW_RETURN_IF_ERROR(watch_.Look());
    if (job_.last_check) HOTROW_RETURN_IF_ERROR(job_.last_check());
    return Finish();
  }

  void Discard() const {
    constexpr Seconds kPatience{3.0};  // A draft that is left is removed by the servers.
    const InterruptScope uninterrupted(nullptr);
    CheckpointCalls(session_, kPatience)
        .Ask(&CheckpointBackend::ChangeCheckpoint,
             CheckpointChange{CheckpointChange::Kind::kDiscard, draft_})
        .IgnoreError();
  }

  // One that is exact gives way only to others that are. The new one is good whatever happens here.
  void DeleteOldOnes(CheckpointInfo& made) {
    if (options_.keep == 0) return;
    std::ranges::sort(series_, {},
                      [](const Earlier& one) { return std::tie(one.created, one.name); });
    SpareLastExactCopies(made);
    size_t newer = series_.size();
    size_t newer_exact = std::ranges::count(series_, true, &Earlier::exact);
    for (const Earlier& earlier : series_) {
      const bool displaced =
          earlier.exact ? made.exact() && newer_exact >= options_.keep : newer >= options_.keep;
      --newer;
      if (earlier.exact) --newer_exact;
      if (!displaced || earlier.spared) continue;
      if (const absl::Status status = calls_.Delete(earlier.name, /*only_own=*/true);
          !status.ok()) {
        LogWarning(Message(Annotate(status, "cannot delete checkpoint " + Quote(earlier.name))));
        return;
      }
      made.deleted.push_back(earlier.name);
    }
  }

 private:
  using Time = std::chrono::system_clock::time_point;

  // The newest checkpoint that has a table.
  struct Base {
    std::string checkpoint;
    Time created;
    std::vector<CheckpointPiece> pieces;
  };

  // One of the series that `keep` counts.
  struct Earlier {
    std::string name;
    Time created;
    bool exact = false;
    std::vector<bool> has_exact;  // By table.
    bool spared = false;
  };

  struct Job {
    size_t table = 0;
    CheckpointPiece rest;
    std::vector<SavedPiece> saved;
  };

  absl::Status Change(const CheckpointChange& change) const {
    return calls_.Ask(&CheckpointBackend::ChangeCheckpoint, change);
  }

  // A store's tables come and go, as with each version of a model, and that must not leave its
  // older checkpoints behind for ever.
  bool IsOfSameSeries(const Manifest& other) const {
    const std::vector<CheckpointTable>& saved = other.info.tables;
    if (!other.info.name.starts_with(options_.keep_prefix)) return false;
    if (options_.keep_prefix.empty() && other.info.metadata.contains(kSnapshotMark)) return false;
    if (!other.is_of_whole_store || !options_.tables.empty()) {
      return std::ranges::equal(saved, tables_, {}, &CheckpointTable::name, &TableInfo::name);
    }
    return std::ranges::any_of(saved, [&](const CheckpointTable& table) {
      return std::ranges::binary_search(tables_, table.name, {}, &TableInfo::name);
    });
  }

  // One that is not exact as a whole may still have the newest exact rows of a table.
  void SpareLastExactCopies(const CheckpointInfo& made) {
    for (size_t table = 0; table < tables_.size(); ++table) {
      if (made.tables[table].unfinished_job.empty()) continue;
      const auto last = std::find_if(series_.rbegin(), series_.rend(),
                                     [&](const Earlier& one) { return one.has_exact[table]; });
      if (last != series_.rend()) last->spared = true;
    }
  }

  void Consider(Manifest& other, bool is_own) {
    const CheckpointInfo& info = other.info;
    newest_ = std::max(newest_, info.created);
    Earlier earlier = {info.name, info.created, info.exact(), std::vector<bool>(tables_.size())};
    for (size_t i = 0; i < info.tables.size(); ++i) {
      const auto own = std::ranges::lower_bound(tables_, info.tables[i].name, {}, &TableInfo::name);
      if (own == tables_.end() || own->name != info.tables[i].name) continue;
      earlier.has_exact[own - tables_.begin()] = info.tables[i].unfinished_job.empty();
      Base& base = bases_[own - tables_.begin()];
      const bool timed_alike =
          (manifest_.ClockMsFor(own->spec) != 0) == (other.ClockMsFor(info.tables[i].spec) != 0);
      if (HaveLikeRows(own->spec, info.tables[i].spec) && timed_alike &&
          info.created > base.created) {
        base = {info.name, info.created, std::move(other.pieces[i])};
      }
    }
    if (is_own && IsOfSameSeries(other)) series_.push_back(std::move(earlier));
  }

  // Pieces keep the bounds that they had, so that each differs little from the same files.
  void Plan(size_t table, const Sites& sites) {
    constexpr uint32_t kRangesOfALoneStore = 4;
    std::vector<CheckpointPiece> pieces = std::move(bases_[table].pieces);
    if (pieces.empty()) {
      pieces = CutAtRanges({0, UINT64_MAX}, sites.clustered() ? 1 : kRangesOfALoneStore);
    }
    const uint64_t row_bytes = sizeof(Key) + FullRowFloats(tables_[table].spec) * sizeof(float);
    for (const CheckpointPiece& whole : pieces) {
      for (CheckpointPiece& piece : sites.Cut(whole)) {
        piece.clock_ms = manifest_.ClockMsFor(tables_[table].spec);
        if (piece.rows > kNewPieceBytes * 3 / 2 / row_bytes && piece.first_hash < piece.last_hash) {
          piece.rows /= 2;
          jobs_.push_back({table, piece});
          jobs_.back().rest.last_hash = piece.first_hash + (piece.last_hash - piece.first_hash) / 2;
          piece.first_hash = jobs_.back().rest.last_hash + 1;
        }
        jobs_.push_back({table, std::move(piece)});
      }
    }
  }

  absl::StatusOr<StepDone> Step(Job& job) {
    HOTROW_RETURN_IF_ERROR(watch_.LookIfDue());
    const SaveStep step = {draft_, tables_[job.table], job.rest, bases_[job.table].checkpoint};
    HOTROW_ASSIGN_OR_RETURN(SavedPiece saved, calls_.Ask(&CheckpointBackend::SavePiece, step));
    const CheckpointPiece& piece = saved.piece;
    if (piece.first_hash != job.rest.first_hash || piece.last_hash > job.rest.last_hash) {
      return absl::InternalError("malformed reply: it is not the piece that was to be saved");
    }
    const double share = static_cast<double>(piece.last_hash - piece.first_hash) * 0x1p-64;
    const StepDone done = {{share / static_cast<double>(tables_.size()), piece.rows},
                           piece.last_hash == job.rest.last_hash};
    job.rest.first_hash = piece.last_hash + 1;
    job.rest.rows = 0;
    job.saved.push_back(std::move(saved));
    return done;
  }

  absl::StatusOr<CheckpointInfo> Finish() {
    // Checkpoints are ordered by this, so it rises even if the clocks of their makers differ.
    const Time now = std::chrono::floor<std::chrono::microseconds>(Time::clock::now());
    CheckpointInfo& info = manifest_.info;
    info = {.name = name_,
            .created = std::max(now, newest_ + std::chrono::microseconds(1)),
            .metadata = options_.metadata};
    manifest_.is_of_whole_store = options_.tables.empty();
    for (const TableInfo& table : tables_) {
      info.tables.push_back({table.name, table.spec, 0, watch_.JobOf(table)});
      if (table.declared.lr || table.declared.ttl) manifest_.declared[table.name] = table.declared;
    }
    for (const ModelRecord& model : manifest_.models) info.models.push_back(model.name);
    manifest_.pieces.resize(tables_.size());
    absl::flat_hash_set<uint64_t> files;
    for (Job& job : jobs_) {
      for (SavedPiece& saved : job.saved) {
        info.tables[job.table].rows += saved.piece.rows;
        info.written_bytes += saved.written_bytes;
        for (const PieceFile& file : saved.piece.files) {
          if (files.insert(file.id).second) info.bytes += file.bytes;
        }
        manifest_.pieces[job.table].push_back(std::move(saved.piece));
      }
    }
    const std::vector<std::string> pages = EncodeManifest(draft_, manifest_);
    for (uint32_t page = 1; page < pages.size(); ++page) {
      HOTROW_RETURN_IF_ERROR(
          Change({CheckpointChange::Kind::kWritePage, draft_, name_, page, pages[page]}));
    }
    const absl::Status status =
        Change({CheckpointChange::Kind::kFinish, draft_, name_, 0, pages[0]});
    if (status.ok()) return std::move(info);
    if (OutcomeOf(status) != WriteOutcome::kUnknown) return status;
    return Annotate(status, "the checkpoint is either complete or absent");
  }

  Session& session_;
  const CheckpointCalls calls_;
  const std::string name_;
  const CheckpointOptions& options_;
  const SavingJob& job_;
  const std::vector<TableInfo> tables_;
  JobWatch watch_;
  Manifest manifest_;
  const uint64_t draft_ = RandomTicket();
  std::vector<Base> bases_;  // By table.
  std::vector<Earlier> series_;
  Time newest_;
  std::vector<Job> jobs_;
};

}  // namespace

absl::StatusOr<CheckpointInfo> SaveCheckpoint(Session& session, std::string_view name,
                                              const CheckpointOptions& options,
                                              const SavingJob& job) {
  HOTROW_RETURN_IF_ERROR(ValidateSave(name, options));
  const CheckpointCalls calls(session, options.timeout);
  // In this order, or a version that is published in between would lack its tables.
  HOTROW_ASSIGN_OR_RETURN(std::vector<ModelRecord> models, calls.ListModels());
  HOTROW_ASSIGN_OR_RETURN(std::vector<TableInfo> tables, TablesToSave(calls, options));
  CheckpointMaker maker(session, name, options, job, std::move(tables), std::move(models));
  absl::StatusOr<CheckpointInfo> info = maker.Make();
  info.ok() ? maker.DeleteOldOnes(*info) : maker.Discard();
  return info;
}

}  // namespace hotrow::internal
