#include <algorithm>
#include <chrono>
#include <cstdio>

#include "cli/commands.h"
#include "cli/reports.h"
#include "cli/store_access.h"
#include "common/counted.h"
#include "common/deadline.h"
#include "common/status.h"
#include "common/throttle.h"

namespace hotrow::cli {
namespace {

// Writes lines of progress to standard error: at most one a second, and none twice in a row.
class ProgressLines {
 public:
  void Show(const std::string& line) {
    if (line == last_ || !throttle_.Admits()) return;
    std::fputs((line + "\n").c_str(), stderr);
    last_ = line;
  }

 private:
  std::string last_;
  Throttle throttle_{std::chrono::seconds(1)};
};

absl::Status RunOnCluster(const Arguments& arguments,
                          const std::function<absl::StatusOr<std::string>(const Cluster&)>& act) {
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(const Cluster cluster, store.GetCluster());
    return act(cluster);
  });
}

absl::StatusOr<uint64_t> ReadRate(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.Find("--rate");
  if (!text) return 0;
  absl::StatusOr<uint64_t> rate = ParseSize(*text);
  if (!rate.ok()) return AsUsageError(Annotate(rate.status(), "--rate"));
  if (*rate == 0) return AsUsageError(Invalid("--rate must be above 0: leave it out for no limit"));
  return rate;
}

// A drain if the arguments name a node.
absl::Status MoveShards(const Arguments& arguments) {
  MovesReport report = {arguments.Find("NODE"), arguments.Has("--dry-run")};
  RebalanceOptions options = {.dry_run = report.dry_run};
  HOTROW_ASSIGN_OR_RETURN(options.bytes_per_s, ReadRate(arguments));
  bool show_plan = !arguments.Has("--json");
  ProgressLines lines;
  options.progress = [&](const RebalanceProgress& progress) {
    if (std::exchange(show_plan, false)) HOTROW_RETURN_IF_ERROR(Print(PlanAsText(progress.plan)));
    const std::span<const ShardMove> left = progress.unfinished;
    if (left.empty()) return absl::OkStatus();
    const size_t all = progress.plan.moves.size();
    lines.Show(fmt::format(
        "{} of {} done, {} under way", all - std::min(all, left.size()), Counted(all, "move"),
        std::count_if(left.begin(), left.end(), [](const auto& move) { return move.started; })));
    return absl::OkStatus();
  };
  return RunOnCluster(arguments, [&](const Cluster& cluster) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(report.result, report.drained_node
                                               ? cluster.Drain(*report.drained_node, options)
                                               : cluster.Rebalance(options));
    return Render(arguments, report);
  });
}

absl::Status UndrainNode(const Arguments& arguments) {
  return RunOnCluster(arguments, [&](const Cluster& cluster) -> absl::StatusOr<std::string> {
    HOTROW_RETURN_IF_ERROR(cluster.Undrain(arguments.One("NODE")));
    return Render(arguments, NodeReport{arguments.One("NODE"), /*removed=*/false});
  });
}

absl::Status RemoveNode(const Arguments& arguments) {
  return RunOnCluster(arguments, [&](const Cluster& cluster) -> absl::StatusOr<std::string> {
    HOTROW_RETURN_IF_ERROR(cluster.Remove(arguments.One("NODE")));
    return Render(arguments, NodeReport{arguments.One("NODE"), /*removed=*/true});
  });
}

absl::Status VerifyReplicas(const Arguments& arguments) {
  VerifyReport report;
  ProgressLines lines;
  const auto show = [&](const VerifyResult& so_far) {
    lines.Show(fmt::format("{} of {} done, {} compared", so_far.shards_done,
                           Counted(so_far.shards, "shard"), Counted(so_far.rows, "row")));
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(
      RunOnCluster(arguments, [&](const Cluster& cluster) -> absl::StatusOr<std::string> {
        HOTROW_ASSIGN_OR_RETURN(report.result, cluster.Verify({.progress = show}));
        return Render(arguments, report);
      }));
  if (report.result.mismatches.empty()) return absl::OkStatus();
  const std::vector<ReplicaMismatch>& mismatches = report.result.mismatches;
  const ReplicaMismatch& first = mismatches.front();
  // Copying a primary that is outvoted would spread its fault.
  const bool is_outvoted = std::ranges::count(mismatches, first.shard, &ReplicaMismatch::shard) > 1;
  return Error(absl::StatusCode::kDataLoss,
               "node {} differs from its {} in shard {}. To mend a node that differs, stop it, "
               "move all in its data directory aside but the checkpoints, and start it again; take "
               "one node at a time, each when `hotrow status` is healthy",
               Quote(is_outvoted ? first.primary : first.node), is_outvoted ? "backups" : "primary",
               first.shard);
}

// Opening it is all that it takes. A refusal says what is missing.
absl::Status RecoverDirectory(const Arguments& arguments, const RecoverOptions& options,
                              StoreAccess access) {
  access.accept_loss = options.accept_loss && !options.dry_run;
  HOTROW_RETURN_IF_ERROR(access.Use([](const Store&) { return absl::OkStatus(); }));
  if (arguments.Has("--json")) return Print(Render(arguments, RecoveryReport{options.dry_run}));
  return Print(fmt::format("the store in {} opens\n", Quote(access.target)));
}

absl::Status RecoverStore(const Arguments& arguments) {
  const RecoverOptions options = {arguments.Has("--accept-loss"), arguments.Has("--dry-run")};
  HOTROW_ASSIGN_OR_RETURN(const StoreAccess access, StoreAccess::From(arguments));
  if (NamesDirectory(access.target)) return RecoverDirectory(arguments, options, access);
  return RunOnCluster(arguments, [&](const Cluster& cluster) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(Recovery recovery, cluster.Recover(options));
    return Render(arguments, RecoveryReport{options.dry_run, std::move(recovery)});
  });
}

Parameter NodeOperand() { return {Parameter::Kind::kOperand, "NODE", "", "The node's name"}; }

Parameter DryRunSwitch() {
  return {Parameter::Kind::kSwitch, "--dry-run", "", "Show what would be done, and change nothing"};
}

Parameter RateOption() {
  return {Parameter::Kind::kOption, "--rate", "SIZE",
          "Copy at most this much a second (default: no limit)"};
}

}  // namespace

Command RebalanceCommand() {
  return {"rebalance", "Move a cluster's shards until each node has its share",
          WithStoreParameters({DryRunSwitch(), RateOption(), JsonParameter()}), MoveShards};
}

Command DrainCommand() {
  return {"drain", "Move every shard off a node, and give it no more",
          WithStoreParameters({NodeOperand(), DryRunSwitch(), RateOption(), JsonParameter()}),
          MoveShards};
}

Command UndrainCommand() {
  return {"undrain", "Let a drained node hold shards again",
          WithStoreParameters({NodeOperand(), JsonParameter()}), UndrainNode};
}

Command RemoveCommand() {
  return {"remove", "Have a cluster forget a node",
          WithStoreParameters({NodeOperand(), JsonParameter()}), RemoveNode};
}

Command VerifyCommand() {
  return {"verify", "Compare every shard's replicas with its primary",
          WithStoreParameters({JsonParameter()}), VerifyReplicas};
}

Command RecoverCommand() {
  const Parameter accept_loss = {Parameter::Kind::kSwitch, "--accept-loss", "",
                                 "Go ahead even if acknowledged writes may be lost"};
  return {"recover", "Bring back a cluster or a directory that has lost data",
          WithStoreParameters({accept_loss, DryRunSwitch(), JsonParameter()}), RecoverStore};
}

}  // namespace hotrow::cli
