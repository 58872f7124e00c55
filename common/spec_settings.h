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

}  // namespace hotrow

#endif  // HOTROW_COMMON_SPEC_SETTINGS_H_
