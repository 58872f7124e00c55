#ifndef HOTROW_COMMON_SPEC_SETTINGS_H_
#define HOTROW_COMMON_SPEC_SETTINGS_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "hotrow/table_spec.h"

namespace hotrow {

// `spec` with a user's settings, by the names that DescribeSpec gives. The result must be valid,
// and must use every setting. `spell` gives a setting's name as the user wrote it.
absl::StatusOr<TableSpec> WithSettings(TableSpec spec,
                                       const std::map<std::string, std::string>& settings,
                                       absl::FunctionRef<std::string(std::string_view)> spell);

// Whether the spec uses a seed and has been given none.
bool LacksSeed(const TableSpec& spec);

// `spec` with a seed if it lacks one: that of the table which has the name, if there is one, and
// otherwise one that follows from the name. Clients do this, so a store sees only whole specs.
TableSpec WithDefaultSeed(TableSpec spec, std::string_view name, const TableInfo* existing);

}  // namespace hotrow

#endif  // HOTROW_COMMON_SPEC_SETTINGS_H_
