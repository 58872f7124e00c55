#include <algorithm>
#include <chrono>
#include <thread>

#include "cli/commands.h"
#include "cli/reports.h"
#include "cli/store_access.h"
#include "cli/text_layout.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

absl::StatusOr<StoreStatus> FetchStatus(const StoreAccess& access) {
  StoreStatus status;
  HOTROW_RETURN_IF_ERROR(access.Use([&](const Store& store) {
    HOTROW_ASSIGN_OR_RETURN(status, store.GetStatus());
    return absl::OkStatus();
  }));
  return status;
}

// Returns the first healthy status, or else the last answer.
absl::StatusOr<StoreStatus> AwaitHealth(StoreAccess access, Seconds patience) {
  constexpr Seconds kPause{0.1};
  // Even the last try gets the time that a live server needs to answer.
  constexpr Seconds kShortestTry{1.0};
  const auto start = std::chrono::steady_clock::now();
  const auto time_left = [&]() -> Seconds {
    return patience - (std::chrono::steady_clock::now() - start);
  };
  for (;;) {
    access.timeout = std::min(access.timeout, std::max(time_left(), kShortestTry));
    absl::StatusOr<StoreStatus> status = FetchStatus(access);
    if ((status.ok() && status->problems.empty()) || IsUsageError(status.status())) return status;
    if (time_left() <= Seconds(0)) {
      if (status.ok()) return status;
      return Annotate(status.status(), fmt::format("not healthy after {} s", patience.count()));
    }
    std::this_thread::sleep_for(std::min(kPause, time_left()));
  }
}

absl::Status ShowStatus(const Arguments& arguments) {
  HOTROW_ASSIGN_OR_RETURN(const StoreAccess access, StoreAccess::From(arguments));
  StatusReport report = {.target = access.target, .all_shards = arguments.Has("--shards")};
  if (arguments.Has("--wait-healthy")) {
    HOTROW_ASSIGN_OR_RETURN(const Seconds patience, ReadSeconds(arguments, "--wait-healthy"));
    HOTROW_ASSIGN_OR_RETURN(report.status, AwaitHealth(access, patience));
  } else {
    HOTROW_ASSIGN_OR_RETURN(report.status, FetchStatus(access));
  }
  HOTROW_RETURN_IF_ERROR(Print(Render(arguments, report)));
  if (report.status.problems.empty()) return absl::OkStatus();
  return Error(absl::StatusCode::kUnavailable, "the store is not healthy: {}",
               Printable(report.status.problems.front()));
}

}  // namespace

Command StatusCommand() {
  const Parameter wait = {Parameter::Kind::kOption, "--wait-healthy", "SECONDS",
                          "Wait this long for the store to be reachable and healthy"};
  const Parameter shards = {Parameter::Kind::kSwitch, "--shards", "",
                            "List all of a cluster's shards, not only those with something amiss"};
  return {"status", "Show the store's health, memory and tables, and a cluster's nodes and shards",
          WithStoreParameters({wait, shards, JsonParameter()}), ShowStatus};
}

}  // namespace hotrow::cli
