#include "hotrow/store.h"

#include <algorithm>

#include "client/cache/worker_cache.h"
#include "client/embedded.h"
#include "client/remote/remote_backend.h"
#include "client/session.h"
#include "common/address.h"
#include "common/catalog.h"
#include "common/cgroup.h"
#include "common/spec_settings.h"
#include "common/status.h"
#include "common/version.h"
#include "hotrow/write_outcome.h"

namespace hotrow {
namespace {

using internal::Session;

absl::StatusOr<TableInfo> FindTable(const Session::Call& call, std::string_view name) {
  HOTROW_RETURN_IF_ERROR(ValidateTableName(name));
  return call.backend().GetTable(name, call.deadline());
}

// A change to the catalog is a write too, but its ordinary refusals need no word on the outcome.
absl::Status StateIfUnknown(const absl::Status& status) {
  return OutcomeOf(status) == WriteOutcome::kUnknown ? StateOutcome(status) : status;
}

}  // namespace

std::string_view Version() { return kVersion; }

uint64_t DefaultMemoryBudget() { return DefaultBudgetWithin(ReadCgroupLimits()); }

absl::StatusOr<Store> Store::Open(std::string_view target, const StoreOptions& options) {
  constexpr std::string_view kScheme = "hotrow://";
  HOTROW_ASSIGN_OR_RETURN(const Deadline deadline, internal::DeadlineAfter(options.timeout));
  const bool remote = target.starts_with(kScheme);
  // Neither of these is meant as the name of a directory to create.
  const bool is_address = Address::Parse(target).ok();
  if (!remote && (is_address || target.find("://") != std::string_view::npos)) {
    return Invalid(
        "{} is not a target: write hotrow://HOST:PORT for a server, or a path such as "
        "./NAME for a directory",
        Quote(target));
  }
  if (remote && target.ends_with('/') && target != kScheme) target.remove_suffix(1);
  HOTROW_ASSIGN_OR_RETURN(
      std::unique_ptr<Backend> backend,
      remote ? internal::OpenRemote(target.substr(kScheme.size()), options, deadline)
             : internal::OpenEmbedded(target, options));
  return Store(std::make_shared<Session>(std::move(backend), remote, options.timeout));
}

absl::StatusOr<Table> Store::CreateTable(std::string_view name, const TableSpec& spec,
                                         const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  HOTROW_RETURN_IF_ERROR(ValidateTableName(name));
  HOTROW_RETURN_IF_ERROR(Annotate(ValidateTableSpec(spec), "table " + Quote(name)));
  const auto create = [&](const TableInfo* existing) {
    return call.backend().CreateTable(name, WithDefaultSeed(spec, name, existing), call.deadline());
  };
  absl::StatusOr<TableInfo> info = create(nullptr);
  if (absl::IsAlreadyExists(info.status()) && LacksSeed(spec)) {
    HOTROW_ASSIGN_OR_RETURN(const TableInfo existing, FindTable(call, name));
    info = create(&existing);
  }
  if (!info.ok()) return StateIfUnknown(info.status());
  return Table(session_, *std::move(info));
}

absl::StatusOr<Table> Store::GetTable(std::string_view name, const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(TableInfo info, FindTable(call, name));
  return Table(session_, std::move(info));
}

absl::StatusOr<std::vector<TableInfo>> Store::ListTables(const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  return call.backend().ListTables(call.deadline());
}

absl::StatusOr<TableInfo> Store::AlterTable(std::string_view name, const TableChange& change,
                                            const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(const TableInfo info, FindTable(call, name));
  absl::StatusOr<TableInfo> altered = call.backend().AlterTable(info, change, call.deadline());
  if (!altered.ok()) return StateIfUnknown(altered.status());
  return altered;
}

absl::Status Store::DropTable(std::string_view name, const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(const TableInfo info, FindTable(call, name));
  absl::Status status = call.backend().DropTable(info, call.deadline());
  if (absl::IsFailedPrecondition(status) && OutcomeOf(status) == WriteOutcome::kNotApplied)
    return status;
  for (const auto& listener : session_->Listeners()) listener->OnDrop(FirstGenerationOf(info));
  return StateIfUnknown(status);
}

absl::StatusOr<Cache> Store::CreateCache(const std::vector<std::string>& tables,
                                         const CacheOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin({}));
  std::vector<TableInfo> infos;
  for (const std::string& name : tables) {
    HOTROW_ASSIGN_OR_RETURN(infos.emplace_back(), FindTable(call, name));
  }
  HOTROW_ASSIGN_OR_RETURN(auto cache, internal::WorkerCache::Create(session_, infos, options));
  return Cache(std::move(cache));
}

absl::StatusOr<std::vector<LeaseInfo>> Store::ListLeases(const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  return call.backend().ListLeases(call.deadline());
}

absl::StatusOr<std::vector<LeaseInfo>> Store::BreakLease(const LeaseChoice& choice,
                                                         const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  const bool by_table = !choice.table.empty();
  if (by_table == !choice.job.empty()) return Invalid("choose a lease by either a table or a job");
  if (by_table) HOTROW_RETURN_IF_ERROR(FindTable(call, choice.table).status());
  HOTROW_ASSIGN_OR_RETURN(std::vector<LeaseInfo> leases,
                          call.backend().ListLeases(call.deadline()));
  std::erase_if(leases, [&](const LeaseInfo& lease) {
    return by_table ? !std::ranges::binary_search(lease.tables, choice.table)
                    : lease.job != choice.job;
  });
  if (leases.empty()) {
    return Error(absl::StatusCode::kNotFound, "{} {} has no write lease",
                 by_table ? "table" : "job", Quote(by_table ? choice.table : choice.job));
  }
  for (const LeaseInfo& lease : leases) {
    HOTROW_RETURN_IF_ERROR(Annotate(
        call.backend().BreakLease(lease.token, call.deadline()),
        fmt::format("the lease of job {} may be broken in only some shards", Quote(lease.job))));
  }
  return leases;
}

absl::Status Store::Flush(const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  return call.backend().Flush(call.deadline());
}

absl::StatusOr<StoreStatus> Store::GetStatus(const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  return call.backend().GetStatus(call.deadline());
}

absl::StatusOr<Cluster> Store::GetCluster(const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  auto* const remote = dynamic_cast<internal::RemoteBackend*>(&call.backend());
  if (remote == nullptr) {
    return absl::FailedPreconditionError(
        "this store is a directory, not a cluster: open one of a cluster's nodes, as "
        "hotrow://HOST:PORT");
  }
  HOTROW_ASSIGN_OR_RETURN(ClusterBackend* const cluster, remote->AsCluster(call.deadline()));
  return Cluster(session_, cluster);
}

absl::Status Store::Close(const CallOptions& options) const {
  return session_->Close(options.timeout);
}

}  // namespace hotrow
