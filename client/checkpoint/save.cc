#include "client/checkpoint/save.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "client/checkpoint/checkpoint_calls.h"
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
absl::StatusOr<std::vector<TableInfo>> TablesToSave(Session& session,
                                                    const CheckpointOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(std::vector<TableInfo> tables,
                          call.backend().ListTables(call.deadline()));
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

class CheckpointMaker {
 public:
  CheckpointMaker(Session& session, std::string_view name, const CheckpointOptions& options,
                  std::vector<TableInfo> tables)
      : session_(session),
        calls_(session, options.timeout),
        name_(name),
        options_(options),
        tables_(std::move(tables)),
        bases_(tables_.size()) {}

  absl::StatusOr<CheckpointInfo> Make(const std::function<absl::Status()>& last_check) {
    HOTROW_RETURN_IF_ERROR(Change({CheckpointChange::Kind::kBegin, draft_, name_}));
    HOTROW_ASSIGN_OR_RETURN(const Sites sites, calls_.Survey(draft_));
    {
      // With durability `none`, this is the promise that the store is as safe as its checkpoint.
      HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(options_.timeout));
      HOTROW_RETURN_IF_ERROR(call.backend().Flush(call.deadline()));
    }
    HOTROW_RETURN_IF_ERROR(calls_.ForEachManifest([&](Manifest other) { Consider(other); }));
    for (size_t table = 0; table < tables_.size(); ++table) Plan(table, sites);
    HOTROW_RETURN_IF_ERROR(RunSteps(
        jobs_.size(), sites.width(), [&](size_t job) { return Step(jobs_[job]); },
        options_.progress));
    if (last_check) HOTROW_RETURN_IF_ERROR(last_check());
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

  // The new checkpoint is good whatever happens here.
  void DeleteOldOnes() {
    std::ranges::sort(series_, std::greater());
    for (size_t i = options_.keep - 1; options_.keep != 0 && i < series_.size(); ++i) {
      const absl::Status status = calls_.Delete(series_[i].second);
      if (status.ok()) continue;
      LogWarning(Message(Annotate(status, "cannot delete checkpoint " + Quote(series_[i].second))));
      return;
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

  struct Job {
    size_t table = 0;
    CheckpointPiece rest;
    std::vector<SavedPiece> saved;
  };

  absl::Status Change(const CheckpointChange& change) const {
    return calls_.Ask(&CheckpointBackend::ChangeCheckpoint, change);
  }

  // A store's tables come and go, as with each version of a model, and that must not leave its
  // older checkpoints behind for ever. One with no table in common is taken for another store's.
  bool IsOfSameSeries(const Manifest& other) const {
    const std::vector<CheckpointTable>& saved = other.info.tables;
    if (!other.info.name.starts_with(options_.keep_prefix)) return false;
    if (!other.is_of_whole_store || !options_.tables.empty()) {
      return std::ranges::equal(saved, tables_, {}, &CheckpointTable::name, &TableInfo::name);
    }
    return std::ranges::any_of(saved, [&](const CheckpointTable& table) {
      return std::ranges::binary_search(tables_, table.name, {}, &TableInfo::name);
    });
  }

  void Consider(Manifest& other) {
    const CheckpointInfo& info = other.info;
    newest_ = std::max(newest_, info.created);
    if (IsOfSameSeries(other)) series_.emplace_back(info.created, info.name);
    for (size_t i = 0; i < info.tables.size(); ++i) {
      const auto own = std::ranges::lower_bound(tables_, info.tables[i].name, {}, &TableInfo::name);
      if (own == tables_.end() || own->name != info.tables[i].name) continue;
      Base& base = bases_[own - tables_.begin()];
      if (HaveLikeRows(own->spec, info.tables[i].spec) && info.created > base.created) {
        base = {info.name, info.created, std::move(other.pieces[i])};
      }
    }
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

  absl::StatusOr<StepDone> Step(Job& job) const {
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
    Manifest manifest = {{.name = name_,
                          .created = std::max(now, newest_ + std::chrono::microseconds(1)),
                          .metadata = options_.metadata}};
    manifest.is_of_whole_store = options_.tables.empty();
    CheckpointInfo& info = manifest.info;
    for (const TableInfo& table : tables_) info.tables.push_back({table.name, table.spec});
    manifest.pieces.resize(tables_.size());
    absl::flat_hash_set<uint64_t> files;
    for (Job& job : jobs_) {
      for (SavedPiece& saved : job.saved) {
        info.tables[job.table].rows += saved.piece.rows;
        info.written_bytes += saved.written_bytes;
        for (const PieceFile& file : saved.piece.files) {
          if (files.insert(file.id).second) info.bytes += file.bytes;
        }
        manifest.pieces[job.table].push_back(std::move(saved.piece));
      }
    }
    const std::vector<std::string> pages = EncodeManifest(draft_, manifest);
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
  const std::vector<TableInfo> tables_;
  const uint64_t draft_ = RandomTicket();
  std::vector<Base> bases_;                           // By table.
  std::vector<std::pair<Time, std::string>> series_;  // The earlier ones that `keep` counts.
  Time newest_;
  std::vector<Job> jobs_;
};

}  // namespace

absl::StatusOr<CheckpointInfo> SaveCheckpoint(Session& session, std::string_view name,
                                              const CheckpointOptions& options,
                                              const std::function<absl::Status()>& last_check) {
  HOTROW_RETURN_IF_ERROR(ValidateSave(name, options));
  HOTROW_ASSIGN_OR_RETURN(std::vector<TableInfo> tables, TablesToSave(session, options));
  CheckpointMaker maker(session, name, options, std::move(tables));
  absl::StatusOr<CheckpointInfo> info = maker.Make(last_check);
  info.ok() ? maker.DeleteOldOnes() : maker.Discard();
  return info;
}

}  // namespace hotrow::internal
