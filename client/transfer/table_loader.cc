#include "hotrow/table_loader.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "client/outlast_merges.h"
#include "client/staging.h"
#include "client/table_writes.h"
#include "client/transfer/altered_settings.h"
#include "common/ftrl_state.h"
#include "common/row_ops.h"
#include "common/spec_settings.h"
#include "common/status.h"
#include "common/write_checks.h"
#include "hotrow/store.h"

namespace hotrow {

class TableLoader::Load {
 public:
  Load(std::shared_ptr<internal::Session> session, std::unique_ptr<internal::Staging> staging,
       std::optional<Seconds> timeout)
      : session_(std::move(session)),
        info_(staging->tables()[0]),
        timeout_(timeout),
        staging_(std::move(staging)) {}

  ~Load() {
    if (fork_depth_ == ForkDepth()) return;
    // The rows and the thread are the parent's.
    [[maybe_unused]] const void* const leaked = staging_.release();
  }

  const TableInfo& info() const { return info_; }

  absl::Status Add(WriteOp op, std::span<const Key> keys, std::span<const float> rows,
                   std::span<const float> state) {
    HOTROW_RETURN_IF_ERROR(CheckProcess());
    const ReaderLock lock(mutex_);
    HOTROW_RETURN_IF_ERROR(CheckOpen());
    const absl::Status status = WriteInPieces(op, keys, rows, state);
    if (status.ok()) return absl::OkStatus();
    lacks_rows_ = true;
    // Whatever became of the write, no table that anybody sees has changed.
    const absl::Status cause = staging_->Explain(status);
    return {cause.code(), cause.message()};
  }

  absl::StatusOr<TableInfo> Commit() {
    HOTROW_RETURN_IF_ERROR(CheckProcess());
    const WriterLock lock(mutex_);
    HOTROW_RETURN_IF_ERROR(CheckOpen());
    if (lacks_rows_) return Refusal("lacks the rows of a call that failed: start it again");
    HOTROW_ASSIGN_OR_RETURN(const std::vector<TableInfo> tables, staging_->Commit());
    staging_.reset();
    if (tables.size() == 1) return tables[0];
    return absl::InternalError("malformed reply: it does not have the table that was committed");
  }

  void Abort() {
    if (!CheckProcess().ok()) return;
    const WriterLock lock(mutex_);
    staging_.reset();
  }

 private:
  // A request at a time, so that one which has to wait is repeated alone.
  absl::Status WriteInPieces(WriteOp op, std::span<const Key> keys, std::span<const float> rows,
                             std::span<const float> state) {
    const TableSpec& spec = info_.spec;
    const size_t state_dim = op == WriteOp::kAssign && has_own_state_ ? 0 : spec.state_dim();
    const size_t step = std::min(keys.size(), KeysPerRequest(FullRowFloats(spec)));
    HOTROW_RETURN_IF_ERROR(CheckShape(info_, "rows", spec.dim, keys.size(), rows.size()));
    std::vector<float> fresh_state;
    if (op == WriteOp::kAssignFullRow) {
      HOTROW_RETURN_IF_ERROR(CheckShape(info_, "states", state_dim, keys.size(), state.size()));
      has_own_state_ = true;
    } else if (state_dim != 0) {
      // A plain assign keeps a row's state, for which the store would seek every key on its SSD.
      op = WriteOp::kAssignFullRow;
      fresh_state.resize(step * state_dim + 1);  // InitState may add a count of steps.
      for (size_t i = 0; i < step; ++i) InitState(spec, &fresh_state[i * state_dim]);
    }
    for (size_t begin = 0; begin < keys.size(); begin += step) {
      const size_t count = std::min(step, keys.size() - begin);
      const WritePart piece = {&info_, op, keys.subspan(begin, count),
                               rows.subspan(begin * spec.dim, count * spec.dim)};
      if (spec.optimizer == Optimizer::kFtrl && !fresh_state.empty()) {
        for (size_t i = 0; i < piece.rows.size(); ++i) {
          float& z = fresh_state[i / spec.dim * state_dim + i % spec.dim];
          z = FtrlSumFor(spec, piece.rows[i], static_cast<float>(spec.initial_accumulator));
        }
      }
      const std::span<const float> its_state =
          fresh_state.empty() ? state.subspan(begin * state_dim) : fresh_state;
      HOTROW_RETURN_IF_ERROR(internal::OutlastMerges(*session_, timeout_, [&] {
        return internal::WriteTable(*session_, piece, its_state.first(count * state_dim), timeout_);
      }));
    }
    return absl::OkStatus();
  }

  absl::Status Refusal(std::string_view why) const {
    return Error(absl::StatusCode::kFailedPrecondition, "the load of table {} {}",
                 Quote(info_.name), why);
  }
  absl::Status CheckProcess() const {
    return fork_depth_ == ForkDepth() ? absl::OkStatus()
                                      : Refusal("began before the process forked");
  }
  absl::Status CheckOpen() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return staging_ != nullptr ? absl::OkStatus() : Refusal("has been committed or aborted");
  }

  const std::shared_ptr<internal::Session> session_;
  const TableInfo info_;
  const std::optional<Seconds> timeout_;
  const uint64_t fork_depth_ = ForkDepth();
  std::atomic<bool> lacks_rows_{false};
  std::atomic<bool> has_own_state_{false};  // Whether any row's state may be other than fresh.
  SharedMutex mutex_;
  std::unique_ptr<internal::Staging> staging_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<TableLoader> Store::LoadTable(std::string_view name, const TableSpec& spec,
                                             const LoadOptions& options) const {
  std::optional<TableInfo> replaced;
  if (options.replace) {
    const absl::StatusOr<Table> table = GetTable(name, {options.timeout});
    if (!table.ok() && !absl::IsNotFound(table.status())) return table.status();
    if (table.ok()) replaced = table->info();
  }
  TableSpec chosen = WithDefaultSeed(spec, name, replaced ? &*replaced : nullptr);
  if (replaced) chosen = transfer::WithAlteredSettings(chosen, *replaced);
  HOTROW_ASSIGN_OR_RETURN(
      auto staging,
      internal::Staging::Begin(
          *session_, {{.name = std::string(name), .spec = chosen}},
          {.replace = options.replace, .force = options.force, .timeout = options.timeout}));
  return TableLoader(
      std::make_shared<TableLoader::Load>(session_, std::move(staging), options.timeout));
}

const TableInfo& TableLoader::info() const { return load_->info(); }

absl::Status TableLoader::Add(std::span<const Key> keys, std::span<const float> rows) const {
  return load_->Add(WriteOp::kAssign, keys, rows, {});
}

absl::Status TableLoader::AddWithState(std::span<const Key> keys, std::span<const float> rows,
                                       std::span<const float> state) const {
  return load_->Add(WriteOp::kAssignFullRow, keys, rows, state);
}

absl::StatusOr<TableInfo> TableLoader::Commit() const { return load_->Commit(); }

void TableLoader::Abort() const { load_->Abort(); }

}  // namespace hotrow
