#include "client/staging.h"

#include <algorithm>
#include <set>

#include "client/outlast_merges.h"
#include "common/status.h"
#include "common/training_backend.h"
#include "hotrow/interrupt.h"
#include "hotrow/write_outcome.h"

namespace hotrow::internal {

absl::StatusOr<std::unique_ptr<Staging>> Staging::Begin(Session& session,
                                                        std::vector<TableInfo> tables,
                                                        const StagingOptions& options) {
  for (const TableInfo& table : tables) {
    HOTROW_RETURN_IF_ERROR(ValidateTableName(table.name));
    HOTROW_RETURN_IF_ERROR(Annotate(ValidateTableSpec(table.spec), "table " + Quote(table.name)));
  }
  std::unique_ptr<Staging> staging(new Staging(session, std::move(tables), options));
  HOTROW_RETURN_IF_ERROR(staging->FindDisplaced().status());
  const auto lifetime = std::chrono::ceil<std::chrono::milliseconds>(OnClock(options.lifetime));
  absl::StatusOr<std::vector<TableInfo>> staged = staging->Change(
      BeginStage{staging->id_, lifetime, staging->tables_, options.force, options.adds_models},
      options.timeout);
  // Whatever became of it, no table that anybody sees has changed.
  if (!staged.ok()) return absl::Status(staged.status().code(), staged.status().message());
  staging->may_exist_ = true;
  if (!std::ranges::equal(*staged, staging->tables_, {}, &TableInfo::name, &TableInfo::name)) {
    return absl::InternalError("malformed reply: it does not have the tables that were staged");
  }
  staging->tables_ = *std::move(staged);
  staging->thread_ = std::thread([self = staging.get()] { self->KeepRenewing(); });
  return staging;
}

Staging::Staging(Session& session, std::vector<TableInfo> tables, StagingOptions options)
    : session_(session),
      options_(std::move(options)),
      id_(RandomTicket()),
      tables_(std::move(tables)) {}

Staging::~Staging() {
  constexpr Seconds kPatience{3.0};  // A store that does not hear of it finds out by itself.
  stop_.Raise();
  const InterruptScope uninterrupted(nullptr);
  if (may_exist_) Change(AbortStage{id_}, kPatience).IgnoreError();
  if (thread_.joinable()) thread_.join();
}

absl::Status Staging::Explain(const absl::Status& status) const {
  if (!absl::IsNotFound(status)) return status;
  const absl::Status renewed = Change(RenewStage{id_}, options_.timeout).status();
  return absl::IsFailedPrecondition(renewed) ? renewed : status;
}

absl::StatusOr<std::vector<TableInfo>> Staging::Commit(RestoredNotes restored) {
  // The catalog is synced at any durability, and must not name rows that a crash would lose.
  HOTROW_RETURN_IF_ERROR(OutlastMerges(session_, options_.timeout, [&] {
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(options_.timeout));
    return call.backend().Flush(call.deadline());
  }));
  HOTROW_ASSIGN_OR_RETURN(const Displaced displaced, FindDisplaced());
  CommitStage commit = {
      .id = id_, .despite_models = options_.force, .restored = std::move(restored)};
  for (const TableInfo& table : displaced.tables) commit.replaced.push_back(table.generation);
  for (const TableInfo& table : tables_) commit.staged.push_back(table.generation);
  absl::StatusOr<std::vector<TableInfo>> committed = Change(commit, options_.timeout);
  if (!committed.ok() && OutcomeOf(committed.status()) != WriteOutcome::kUnknown) return committed;

  for (const auto& listener : session_.Listeners()) {
    for (const TableInfo& table : displaced.tables) listener->OnDrop(FirstGenerationOf(table));
  }
  if (!committed.ok()) {
    return Annotate(committed.status(), "either all of the tables were replaced, or none was");
  }
  may_exist_ = false;
  // Only now, so that a commit which fails costs no job its steps. One that is missed lapses.
  for (const uint64_t token : displaced.leases) {
    const absl::StatusOr<Session::Call> call = session_.Begin(options_.timeout);
    if (call.ok()) call->backend().BreakLease(token, call->deadline()).IgnoreError();
  }
  return committed;
}

absl::StatusOr<Staging::Displaced> Staging::FindDisplaced() const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(options_.timeout));
  std::set<std::string_view> names;
  for (const TableInfo& table : tables_) names.insert(table.name);
  Displaced displaced;
  HOTROW_ASSIGN_OR_RETURN(const auto existing, call.backend().ListTables(call.deadline()));
  for (const TableInfo& table : existing) {
    if (!names.contains(table.name)) continue;
    // A commit whose reply was lost has put our own table there.
    const bool is_own = thread_.joinable() &&
                        std::ranges::count(tables_, table.generation, &TableInfo::generation) != 0;
    if (!options_.replace && !is_own) {
      return Error(absl::StatusCode::kAlreadyExists, "table {} exists already", Quote(table.name));
    }
    displaced.tables.push_back(table);
  }
  if (displaced.tables.empty()) return displaced;
  HOTROW_ASSIGN_OR_RETURN(const auto leases, call.backend().ListLeases(call.deadline()));
  for (const LeaseInfo& lease : leases) {
    const auto table = std::ranges::find_if(
        lease.tables, [&](const std::string& name) { return names.contains(name); });
    if (table == lease.tables.end()) continue;
    if (lease.remaining.count() != 0 && !options_.force && lease.job != options_.job) {
      return Error(absl::StatusCode::kFailedPrecondition, "{}, or force the replacement",
                   Message(LeaseRefusal({*table}, {lease.job, lease.holder})));
    }
    displaced.leases.push_back(lease.token);
  }
  return displaced;
}

absl::StatusOr<std::vector<TableInfo>> Staging::Change(const CatalogChange& change,
                                                       std::optional<Seconds> timeout) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(timeout));
  return call.backend().catalog()->ChangeCatalog(change, call.deadline());
}

void Staging::KeepRenewing() {
  const Seconds period = options_.lifetime / 6;
  while (stop_.Pause(OnClock(period))) {
    Change(RenewStage{id_}, period).IgnoreError();  // The next write or the commit tells.
  }
}

}  // namespace hotrow::internal
