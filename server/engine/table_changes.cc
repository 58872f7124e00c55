#include "server/engine/table_changes.h"

#include <algorithm>

#include "common/same_spec.h"
#include "common/status.h"

namespace hotrow::engine {
namespace {

// The spec as it reads back from the catalog: constants that it does not use are at their defaults.
absl::StatusOr<TableSpec> Normalized(const TableSpec& spec) {
  TableSpec normal;
  for (const SpecField& field : DescribeSpec(spec)) {
    if (field.in_use) HOTROW_RETURN_IF_ERROR(SetSpecField(field.name, field.value, normal));
  }
  return normal;
}

}  // namespace

absl::StatusOr<TableInfo> AddTable(std::string_view name, const TableSpec& spec,
                                   std::vector<TableInfo>& tables, uint64_t& next_generation) {
  HOTROW_RETURN_IF_ERROR(ValidateTableName(name));
  HOTROW_RETURN_IF_ERROR(Annotate(ValidateTableSpec(spec), "table " + Quote(name)));
  const auto place = std::find_if(tables.begin(), tables.end(),
                                  [&](const TableInfo& table) { return table.name >= name; });
  if (place != tables.end() && place->name == name) {
    HOTROW_RETURN_IF_ERROR(CheckSameSpec(*place, spec));
    return *place;
  }
  if (tables.size() >= kMaxTables) return TooManyTablesError(name);
  HOTROW_ASSIGN_OR_RETURN(const TableSpec normal, Normalized(spec));
  return *tables.insert(place, {std::string(name), next_generation++, normal});
}

absl::StatusOr<TableInfo> ChangeTable(const TableInfo& table, const TableChange& change,
                                      std::vector<TableInfo>& tables) {
  bool created_anew = false;
  for (TableInfo& stored : tables) {
    created_anew |= stored.name == table.name;
    if (stored.generation != table.generation) continue;
    TableSpec spec = stored.spec;
    if (change.lr && spec.optimizer == Optimizer::kNone) {
      return Invalid("table {} has no optimizer, and so no lr", Quote(stored.name));
    }
    spec.lr = change.lr.value_or(spec.lr);
    spec.ttl = change.ttl.value_or(spec.ttl);
    HOTROW_RETURN_IF_ERROR(Annotate(ValidateTableSpec(spec), "table " + Quote(stored.name)));
    stored.spec = spec;
    return stored;
  }
  return DroppedTableError(table.name, created_anew);
}

absl::Status TooManyTablesError(std::string_view name) {
  return Invalid("cannot create table {}: a store holds at most {} tables", Quote(name),
                 kMaxTables);
}

absl::Status DroppedTableError(std::string_view name, bool created_anew) {
  return Error(absl::StatusCode::kNotFound, "table {} has been dropped{}", Quote(name),
               created_anew ? " and created anew, or replaced: open it again" : "");
}

}  // namespace hotrow::engine
