#include <algorithm>

#include "cli/commands.h"
#include "cli/reports.h"
#include "cli/store_access.h"
#include "common/catalog.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

absl::Status ReadPublication(const Arguments& arguments, Pairs& tables, PublishOptions& options) {
  HOTROW_RETURN_IF_ERROR(ValidateCatalogName("a model", arguments.One("NAME")));
  HOTROW_ASSIGN_OR_RETURN(tables, ReadPairs(arguments.All("TABLE"), /*may_be_bare=*/true));
  for (const auto& [role, table] : tables) {
    HOTROW_RETURN_IF_ERROR(ValidateTableName(table));
    HOTROW_RETURN_IF_ERROR(ValidateCatalogName("a role", role));
  }
  if (arguments.Has("--meta")) {
    HOTROW_ASSIGN_OR_RETURN(options.metadata, ReadPairs(arguments.All("--meta"), false));
  }
  HOTROW_ASSIGN_OR_RETURN(const std::optional<uint64_t> keep, ReadCount(arguments, "--keep"));
  options.keep = std::min<uint64_t>(keep.value_or(options.keep), UINT32_MAX);
  return options.keep == 0 ? Invalid("--keep must be at least 1") : absl::OkStatus();
}

absl::Status PublishModel(const Arguments& arguments) {
  Pairs tables;
  PublishOptions options;
  HOTROW_RETURN_IF_ERROR(AsUsageError(ReadPublication(arguments, tables, options)));
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(ModelInfo model,
                            store.PublishModel(arguments.One("NAME"), tables, options));
    return Render(arguments, ModelReport{std::move(model)});
  });
}

absl::Status RollBackModel(const Arguments& arguments) {
  HOTROW_ASSIGN_OR_RETURN(const std::optional<uint64_t> to, ReadCount(arguments, "--to"));
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(ModelInfo model, store.RollbackModel(arguments.One("NAME"), {to}));
    return Render(arguments, ModelReport{std::move(model)});
  });
}

absl::Status ListModels(const Arguments& arguments) {
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_ASSIGN_OR_RETURN(std::vector<ModelInfo> models, store.ListModels());
    return Render(arguments, ModelListReport{std::move(models)});
  });
}

absl::Status DropModel(const Arguments& arguments) {
  return RunOnStore(arguments, [&](const Store& store) -> absl::StatusOr<std::string> {
    HOTROW_RETURN_IF_ERROR(store.DropModel(arguments.One("NAME")));
    return "";
  });
}

}  // namespace

Command ModelCommand() {
  using Kind = Parameter::Kind;
  const Parameter name = {Kind::kOperand, "NAME", "", "The model"};
  const Parameter tables = {Kind::kOperands, "TABLE", "",
                            "ROLE=TABLE for a table that workers look up as ROLE, or just TABLE"};
  const Parameter meta = {Kind::kOptions, "--meta", "KEY=VALUE",
                          "For the workers, such as the path of the dense weights; repeatable"};
  const Parameter keep = {
      Kind::kOption, "--keep", "N",
      fmt::format("Versions to keep, with this one (default: {})", PublishOptions().keep)};
  const Parameter to = {Kind::kOption, "--to", "VERSION", "Any version that is kept"};
  const Parameter json = JsonParameter();
  return {
      .name = "model",
      .help = "Publish, roll back, list or drop models: named groups of tables",
      .subcommands =
          {
              {"publish", "Make the tables the model's live version, in one step",
               WithStoreParameters({name, tables, meta, keep, json}), PublishModel},
              {"rollback", "Make the version before the live one live again",
               WithStoreParameters({name, to, json}), RollBackModel},
              {"list", "List the models and the versions that they keep",
               WithStoreParameters({json}), ListModels},
              {"drop", "Forget a model; its tables stay", WithStoreParameters({name}), DropModel},
          },
  };
}

}  // namespace hotrow::cli
