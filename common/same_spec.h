#ifndef HOTROW_COMMON_SAME_SPEC_H_
#define HOTROW_COMMON_SAME_SPEC_H_

#include <string>
#include <vector>

#include "common/status.h"
#include "hotrow/table_spec.h"

namespace hotrow {

// Fails with AlreadyExists, and names each difference.
inline absl::Status CheckSameSpec(const TableInfo& existing, const TableSpec& wanted) {
  const std::vector<SpecField> has = DescribeSpec(existing.spec);
  const std::vector<SpecField> wants = DescribeSpec(wanted);
  std::string differences;
  for (size_t i = 0; i < has.size(); ++i) {
    if (!has[i].in_use || !wants[i].in_use || has[i].value == wants[i].value) continue;
    differences += fmt::format("{}{} {}, not {}", differences.empty() ? "" : "; ", has[i].name,
                               has[i].value, wants[i].value);
  }
  if (differences.empty()) return absl::OkStatus();
  return Error(absl::StatusCode::kAlreadyExists, "table {} exists with another spec: it has {}",
               Quote(existing.name), differences);
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_SAME_SPEC_H_
