#include "cli/commands.h"
#include "cli/reports.h"
#include "cli/spec_flags.h"
#include "cli/store_access.h"
#include "common/spec_settings.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

using Output = absl::StatusOr<std::string>;

absl::StatusOr<TableSpec> ReadSpec(const Arguments& arguments) {
  if (!arguments.Has("--dim")) return Invalid("--dim is missing: say how many values a row has");
  HOTROW_ASSIGN_OR_RETURN(const auto settings, ReadSpecSettings(arguments));
  return WithSettings({}, settings, FlagFor);
}

absl::Status CreateTable(const Arguments& arguments) {
  const std::string& name = arguments.One("NAME");
  HOTROW_RETURN_IF_ERROR(AsUsageError(ValidateTableName(name)));
  const absl::StatusOr<TableSpec> spec = ReadSpec(arguments);
  if (!spec.ok()) return AsUsageError(spec.status());
  const auto create = [&](const Store& store) -> Output {
    HOTROW_ASSIGN_OR_RETURN(const Table table, store.CreateTable(name, *spec));
    return Render(arguments, TableReport{table.info()});
  };
  return RunOnStore(arguments, create, /*may_create=*/true);
}

absl::Status ListTables(const Arguments& arguments) {
  return RunOnStore(arguments, [&](const Store& store) -> Output {
    HOTROW_ASSIGN_OR_RETURN(std::vector<TableInfo> tables, store.ListTables());
    return Render(arguments, TableListReport{std::move(tables)});
  });
}

absl::Status ShowTable(const Arguments& arguments) {
  return RunOnStore(arguments, [&](const Store& store) -> Output {
    HOTROW_ASSIGN_OR_RETURN(const Table table, store.GetTable(arguments.One("NAME")));
    HOTROW_ASSIGN_OR_RETURN(const uint64_t rows, table.Count());
    return Render(arguments, TableReport{table.info(), rows});
  });
}

absl::Status AlterTable(const Arguments& arguments) {
  TableSpec spec = {.dim = 1};
  TableChange change;
  if (const auto lr = arguments.Find("--lr")) {
    HOTROW_RETURN_IF_ERROR(AsUsageError(SetSpecField("lr", *lr, spec)));
    change.lr = spec.lr;
  }
  if (const auto ttl = arguments.Find("--ttl")) {
    HOTROW_RETURN_IF_ERROR(AsUsageError(SetSpecField("ttl", *ttl, spec)));
    change.ttl = spec.ttl;
  }
  if (!change.lr && !change.ttl) {
    return AsUsageError(Invalid("say what to change, with --lr or --ttl"));
  }
  HOTROW_RETURN_IF_ERROR(AsUsageError(ValidateTableSpec(spec)));
  return RunOnStore(arguments, [&](const Store& store) -> Output {
    HOTROW_ASSIGN_OR_RETURN(const TableInfo info, store.AlterTable(arguments.One("NAME"), change));
    return Render(arguments, TableReport{info});
  });
}

absl::Status DropTable(const Arguments& arguments) {
  return RunOnStore(arguments, [&](const Store& store) -> Output {
    HOTROW_RETURN_IF_ERROR(store.DropTable(arguments.One("NAME")));
    return "";
  });
}

}  // namespace

Command TableCommand() {
  const Parameter name = {Parameter::Kind::kOperand, "NAME", "", "The table"};
  const Parameter lr = {Parameter::Kind::kOption, "--lr", "X", "The new learning rate"};
  const Parameter ttl = {Parameter::Kind::kOption, "--ttl", "SECONDS", "The new ttl; 0 removes it"};
  const Parameter json = JsonParameter();
  std::vector<Parameter> create = SpecParameters("; required");
  create.insert(create.begin(), name);
  create.push_back(json);
  return {
      .name = "table",
      .help = "Create, list, show, alter or drop tables",
      .subcommands =
          {
              {"create", "Create a table, unless it exists with the same spec",
               WithStoreParameters(create), CreateTable},
              {"list", "List the tables", WithStoreParameters({json}), ListTables},
              {"show", "Show a table's spec and count its rows", WithStoreParameters({name, json}),
               ShowTable},
              {"alter", "Change a table's learning rate or ttl",
               WithStoreParameters({name, lr, ttl, json}), AlterTable},
              {"drop", "Delete a table and its rows", WithStoreParameters({name}), DropTable},
          },
  };
}

}  // namespace hotrow::cli
