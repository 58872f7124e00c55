#include "cli/commands.h"
#include "cli/reports.h"
#include "cli/store_access.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

absl::Status ListLeases(const Arguments& arguments) {
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(std::vector<LeaseInfo> leases, store.ListLeases());
    return Render(arguments, LeasesReport{std::move(leases)});
  });
}

absl::Status BreakLease(const Arguments& arguments) {
  const LeaseChoice choice = {arguments.Find("--table").value_or(""),
                              arguments.Find("--job").value_or("")};
  if (arguments.Has("--table") == arguments.Has("--job") || (choice.table + choice.job).empty()) {
    return AsUsageError(
        Invalid("say which lease to break, with either --table NAME or --job NAME"));
  }
  if (choice.job.empty()) HOTROW_RETURN_IF_ERROR(AsUsageError(ValidateTableName(choice.table)));
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(std::vector<LeaseInfo> leases, store.BreakLease(choice));
    return Render(arguments, LeasesReport{std::move(leases), /*broken=*/true});
  });
}

}  // namespace

Command LeaseCommand() {
  const Parameter table = {Parameter::Kind::kOption, "--table", "NAME",
                           "One of the lease's tables"};
  const Parameter job = {Parameter::Kind::kOption, "--job", "NAME", "The job that holds it"};
  return {
      .name = "lease",
      .help = "List or break the write leases of training jobs",
      .subcommands =
          {
              {"list", "List the leases", WithStoreParameters({JsonParameter()}), ListLeases},
              {"break", "Free all the tables of a lease; its job fails if it is still running",
               WithStoreParameters({table, job, JsonParameter()}), BreakLease},
          },
  };
}

}  // namespace hotrow::cli
