// Changes to a list of tables, be it a lone node's or a cluster's. One that fails changes nothing.

#ifndef HOTROW_SERVER_ENGINE_TABLE_CHANGES_H_
#define HOTROW_SERVER_ENGINE_TABLE_CHANGES_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/table_spec.h"

namespace hotrow::engine {

// Keeps `tables` sorted by name. Returns the table that is there already if it has the same spec.
absl::StatusOr<TableInfo> AddTable(std::string_view name, const TableSpec& spec,
                                   std::vector<TableInfo>& tables, uint64_t& next_generation);

absl::StatusOr<TableInfo> ChangeTable(const TableInfo& table, const TableChange& change,
                                      std::vector<TableInfo>& tables);

absl::Status TooManyTablesError(std::string_view name);
absl::Status DroppedTableError(std::string_view name, bool created_anew);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_TABLE_CHANGES_H_
