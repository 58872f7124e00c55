#include "server/storage/table_json.h"

#include <nlohmann/json.hpp>

#include "common/catalog.h"
#include "common/status.h"

namespace hotrow::storage {

std::string TableToJson(const TableInfo& table) {
  // Written by hand: a JSON tree of 4,096 tables would take longer than the disk. No name or value
  // has a character that JSON escapes.
  std::string text =
      fmt::format(R"({{"name": "{}", "generation": {}, "spec": {{)", table.name, table.generation);
  for (const SpecField& field : DescribeSpec(table.spec)) {
    if (!field.in_use) continue;
    text += fmt::format(R"({}"{}": "{}")", text.back() == '{' ? "" : ", ", field.name, field.value);
  }
  text += '}';
  if (table.first_generation != 0) {
    text += fmt::format(R"(, "first_generation": {})", table.first_generation);
  }
  for (const AlterableSetting& setting : kAlterableSettings) {
    if (const std::optional<double> declared = table.declared.*setting.change) {
      text += fmt::format(R"(, "declared_{}": "{}")", setting.name, *declared);
    }
  }
  return text + '}';
}

absl::StatusOr<TableInfo> TableFromJson(const nlohmann::json& json) {
  TableInfo table = {json.at("name"), json.at("generation")};
  HOTROW_RETURN_IF_ERROR(ValidateTableName(table.name));
  if (!json.at("generation").is_number_unsigned()) {
    return Invalid("table {} has a bad generation", Quote(table.name));
  }
  for (const auto& field : json.at("spec").items()) {
    HOTROW_RETURN_IF_ERROR(SetSpecField(field.key(), field.value().get<std::string>(), table.spec));
  }
  HOTROW_RETURN_IF_ERROR(ValidateTableSpec(table.spec));
  table.first_generation = json.value("first_generation", uint64_t{0});
  for (const AlterableSetting& setting : kAlterableSettings) {
    const auto text = json.find(fmt::format("declared_{}", setting.name));
    if (text == json.end()) continue;
    TableSpec declared;
    HOTROW_RETURN_IF_ERROR(SetSpecField(setting.name, text->get<std::string>(), declared));
    table.declared.*setting.change = declared.*setting.value;
  }
  return table;
}

}  // namespace hotrow::storage
