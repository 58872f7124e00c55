#ifndef HOTROW_CLI_PLAN_PLAN_FLAGS_H_
#define HOTROW_CLI_PLAN_PLAN_FLAGS_H_

#include <optional>
#include <vector>

#include "cli/command.h"
#include "cli/plan/sizing.h"

namespace hotrow::cli {

// What the command line asks for.
struct PlanRequest {
  Wishes wishes;  // With a trace, a lone table may have 0 rows, for the trace's distinct keys.
  std::optional<double> zipf;
  std::optional<std::string> trace;
  bool text_keys = false;
  uint32_t batch = 1024;
  std::optional<double> hit_rate;
  std::optional<InferenceSizing> inference;
};

std::vector<Parameter> PlanParameters();
absl::StatusOr<PlanRequest> ReadPlanRequest(const Arguments& arguments);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_PLAN_PLAN_FLAGS_H_
