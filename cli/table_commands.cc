#include <map>

#include "cli/commands.h"
#include "cli/reports.h"
#include "cli/store_access.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

using Output = absl::StatusOr<std::string>;

Parameter SpecParameter(const SpecField& field) {
  const std::map<std::string, std::string> meanings = {
      {"dim", fmt::format("Values per row, from 1 to {}; required", kMaxDim)},
      {"dtype", "How values are stored: fp32, fp16, bf16 or int8"},
      {"init", "The row of a new key: zeros, uniform or normal"},
      {"init_scale", "The bound of uniform, or the deviation of normal"},
      {"seed", "Picks the initial rows"},
      {"optimizer", "none, sgd, adagrad, rowwise_adagrad, adam or ftrl"},
      {"lr", "The learning rate"},
      {"weight_decay", "Adds this times the row to its gradient"},
      {"initial_accumulator", "For adagrad, rowwise_adagrad and ftrl"},
      {"beta1", "For adam"},
      {"beta2", "For adam"},
      {"ftrl_beta", "For ftrl"},
      {"l1", "For ftrl"},
      {"l2", "For ftrl"},
      {"eps", "For adagrad (default: 1e-10), rowwise_adagrad and adam"},
      {"ttl", "Seconds after its last write at which a row expires; 0 for never"},
  };
  std::string help = meanings.contains(field.name) ? meanings.at(field.name) : field.name;
  if (field.name != "dim") help += fmt::format(" (default: {})", field.value);
  const bool whole = field.name == "dim" || field.name == "seed";
  const char* number = whole ? "N" : "X";
  if (field.name == "ttl") number = "SECONDS";
  return {Parameter::Kind::kOption, FlagFor(field.name), field.is_number ? number : "NAME", help};
}

absl::StatusOr<TableSpec> ReadSpec(const Arguments& arguments) {
  if (!arguments.Has("--dim")) return Invalid("--dim is missing: say how many values a row has");
  TableSpec spec;
  for (const SpecField& field : DescribeSpec(spec)) {
    if (const auto value = arguments.Find(FlagFor(field.name))) {
      HOTROW_RETURN_IF_ERROR(SetSpecField(field.name, *value, spec));
    }
  }
  HOTROW_RETURN_IF_ERROR(ValidateTableSpec(spec));

  // Fields come after the choice that decides whether they are used.
  std::string choice;
  for (const SpecField& field : DescribeSpec(spec)) {
    const std::string flag = FlagFor(field.name);
    if (!field.is_number) choice = flag + " " + field.value;
    if (!field.in_use && arguments.Has(flag)) {
      return Invalid("{} has no effect with {}: leave it out, or choose another", flag, choice);
    }
  }
  return spec;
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
  std::vector<Parameter> create = {name};
  for (const SpecField& field : DescribeSpec({})) create.push_back(SpecParameter(field));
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
