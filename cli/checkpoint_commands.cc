#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/reports.h"
#include "cli/store_access.h"
#include "common/checkpoint_backend.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

using Deed = CheckpointReport::Deed;

// What all the commands that name a checkpoint take.
struct CheckpointArguments {
  std::string name;
  std::vector<std::string> tables;
  OnCheckpointProgress progress;
};

using CheckpointAction =
    std::function<absl::StatusOr<CheckpointInfo>(const Store&, const CheckpointArguments&)>;

std::vector<std::string> EachValue(const Arguments& arguments, const std::string& flag) {
  return arguments.Has(flag) ? arguments.All(flag) : std::vector<std::string>();
}

absl::Status RunOnCheckpoint(const Arguments& arguments, Deed deed, const CheckpointAction& act) {
  CheckpointArguments common = {arguments.One("NAME")};
  HOTROW_RETURN_IF_ERROR(AsUsageError(ValidateCheckpointName(common.name)));
  for (const std::string& list : EachValue(arguments, "--tables")) {
    for (const auto table : absl::StrSplit(list, ',')) {
      HOTROW_RETURN_IF_ERROR(AsUsageError(ValidateTableName(common.tables.emplace_back(table))));
    }
  }
  // Only with checkpoints from elsewhere can a store that is not there yet have any.
  const bool may_create = deed == Deed::kRestored && arguments.Has("--checkpoint-dir");
  const auto run = [&](const Store& store) -> absl::StatusOr<std::string> {
    ProgressBar bar;
    common.progress = [&](const CheckpointProgress& progress) {
      return bar.Show(deed == Deed::kCreated ? "saving" : "reading", progress.fraction,
                      progress.rows);
    };
    HOTROW_ASSIGN_OR_RETURN(CheckpointInfo info, act(store, common));
    return Render(arguments, CheckpointReport{deed, std::move(info)});
  };
  return RunOnStore(arguments, run, may_create);
}

absl::Status CreateCheckpoint(const Arguments& arguments) {
  CheckpointOptions options = {.keep_prefix = arguments.Find("--keep-prefix").value_or("")};
  const absl::StatusOr<Pairs> metadata = ReadPairs(EachValue(arguments, "--meta"), false);
  if (!metadata.ok()) return AsUsageError(Annotate(metadata.status(), "--meta"));
  options.metadata = *metadata;
  HOTROW_ASSIGN_OR_RETURN(const std::optional<uint64_t> keep, ReadCount(arguments, "--keep"));
  if (keep == 0U)
    return AsUsageError(Invalid("--keep must be at least 1: leave it out to keep all"));
  if (!keep && arguments.Has("--keep-prefix"))
    return AsUsageError(Invalid("--keep-prefix needs --keep"));
  if (!arguments.One("NAME").starts_with(options.keep_prefix)) {
    return AsUsageError(Invalid("the name {} does not begin with the --keep-prefix {}",
                                Quote(arguments.One("NAME")), Quote(options.keep_prefix)));
  }
  options.keep = std::min<uint64_t>(keep.value_or(0), UINT32_MAX);
  return RunOnCheckpoint(arguments, Deed::kCreated,
                         [&](const Store& store, const CheckpointArguments& common) {
                           options.tables = common.tables;
                           options.progress = common.progress;
                           return store.Checkpoint(common.name, options);
                         });
}

absl::Status RestoreFromCheckpoint(const Arguments& arguments) {
  const std::optional<std::string> prefix = arguments.Find("--as");
  if (prefix) HOTROW_RETURN_IF_ERROR(AsUsageError(ValidateCatalogName("a prefix", *prefix)));
  return RunOnCheckpoint(
      arguments, Deed::kRestored, [&](const Store& store, const CheckpointArguments& common) {
        return store.Restore(common.name, {common.tables, prefix.value_or(""),
                                           arguments.Has("--force"), common.progress});
      });
}

absl::Status VerifyCheckpoint(const Arguments& arguments) {
  return RunOnCheckpoint(
      arguments, Deed::kVerified, [](const Store& store, const CheckpointArguments& common) {
        return store.VerifyCheckpoint(common.name, {common.tables, common.progress});
      });
}

absl::Status DeleteCheckpoint(const Arguments& arguments) {
  const auto act = [](const Store& store,
                      const CheckpointArguments& common) -> absl::StatusOr<CheckpointInfo> {
    HOTROW_RETURN_IF_ERROR(store.DeleteCheckpoint(common.name));
    return CheckpointInfo{common.name};
  };
  return RunOnCheckpoint(arguments, Deed::kDeleted, act);
}

absl::Status ListCheckpoints(const Arguments& arguments) {
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(std::vector<CheckpointInfo> infos, store.ListCheckpoints());
    return Render(arguments, CheckpointListReport{std::move(infos)});
  });
}

std::vector<Parameter> WithCheckpointParameters(std::vector<Parameter> own) {
  own.push_back({Parameter::Kind::kOption, "--checkpoint-dir", "DIR",
                 "For a store that is a directory (default: DIR.checkpoints if that is there, else "
                 "inside it)"});
  own.push_back(MemoryParameter());
  own.push_back(JsonParameter());
  return WithStoreParameters(std::move(own));
}

}  // namespace

Command CheckpointCommand() {
  using Kind = Parameter::Kind;
  const Parameter name = {Kind::kOperand, "NAME", "", "The checkpoint"};
  const Parameter tables = {Kind::kOptions, "--tables", "TABLE,...", "Only these (default: all)"};
  const Parameter metadata = {Kind::kOptions, "--meta", "KEY=VALUE",
                              "To be stored with it; may be repeated"};
  const Parameter keep = {
      Kind::kOption, "--keep", "N",
      "Then delete all but the newest N that this store has made of these tables"};
  const Parameter keep_prefix = {Kind::kOption, "--keep-prefix", "PREFIX",
                                 "Have --keep count only those whose names begin so"};
  const Parameter prefix = {Kind::kOption, "--as", "PREFIX",
                            "Make copies without a ttl, with this before their names"};
  const Parameter force = {Kind::kSwitch, "--force", "",
                           "Replace even tables that a job has leased or a model uses"};
  return {
      .name = "checkpoint",
      .help = "Create, restore, verify, delete or list checkpoints",
      .subcommands =
          {
              {"create", "Save tables, while they are in use",
               WithCheckpointParameters({name, tables, metadata, keep, keep_prefix}),
               CreateCheckpoint},
              {"restore", "Create or replace its tables, all or none, and bring back its models",
               WithCheckpointParameters({name, tables, prefix, force}), RestoreFromCheckpoint},
              {"verify", "Read all of it, and check the checksums",
               WithCheckpointParameters({name, tables}), VerifyCheckpoint},
              {"delete", "Delete a checkpoint", WithCheckpointParameters({name}), DeleteCheckpoint},
              {"list", "List the checkpoints, the oldest first", WithCheckpointParameters({}),
               ListCheckpoints},
          },
  };
}

}  // namespace hotrow::cli
