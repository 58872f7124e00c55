#include "cli/spec_flags.h"

#include "common/status.h"
#include "hotrow/table_spec.h"

namespace hotrow::cli {
namespace {

Parameter SpecParameter(const SpecField& field, std::string_view dim_default) {
  const std::map<std::string, std::string> meanings = {
      {"dim", fmt::format("Values per row, from 1 to {}{}", kMaxDim, dim_default)},
      {"dtype", "How values are stored: fp32, fp16, bf16 or int8"},
      {"init", "The row of a new key: zeros, uniform or normal"},
      {"init_scale", "The bound of uniform, or the deviation of normal"},
      {"seed", "Picks the initial rows (default: from the table's name)"},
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
  const bool whole = field.name == "dim" || field.name == "seed";
  std::string help = meanings.contains(field.name) ? meanings.at(field.name) : field.name;
  if (!whole) help += fmt::format(" (default: {})", field.value);
  const char* number = whole ? "N" : "X";
  if (field.name == "ttl") number = "SECONDS";
  return {Parameter::Kind::kOption, FlagFor(field.name), field.is_number ? number : "NAME", help};
}

}  // namespace

std::vector<Parameter> SpecParameters(std::string_view dim_default) {
  std::vector<Parameter> parameters;
  for (const SpecField& field : DescribeSpec({})) {
    parameters.push_back(SpecParameter(field, dim_default));
  }
  return parameters;
}

absl::StatusOr<std::map<std::string, std::string>> ReadSpecSettings(const Arguments& arguments) {
  std::map<std::string, std::string> settings;
  TableSpec scratch;
  for (const SpecField& field : DescribeSpec({})) {
    if (const auto value = arguments.Find(FlagFor(field.name))) {
      HOTROW_RETURN_IF_ERROR(AsUsageError(SetSpecField(field.name, *value, scratch)));
      settings[field.name] = *value;
    }
  }
  return settings;
}

}  // namespace hotrow::cli
