#ifndef HOTROW_CLI_SPEC_FLAGS_H_
#define HOTROW_CLI_SPEC_FLAGS_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"

namespace hotrow::cli {

// An option for each field of a table's spec. `dim_default` ends the help of --dim.
std::vector<Parameter> SpecParameters(std::string_view dim_default);

// Those that were given, by the names of their fields. Each is checked by itself.
absl::StatusOr<std::map<std::string, std::string>> ReadSpecSettings(const Arguments& arguments);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_SPEC_FLAGS_H_
