#ifndef HOTROW_CLIENT_CHECKPOINT_STEP_RUNNER_H_
#define HOTROW_CLIENT_CHECKPOINT_STEP_RUNNER_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "hotrow/checkpoint.h"

namespace hotrow::internal {

struct StepDone {
  CheckpointProgress made;
  bool ends_job = true;
};

// Takes the steps of each job in turn, and of `width` jobs at once, on threads of its own. The
// caller's thread reports their progress. An error or an interrupt ends the steps under way.
absl::Status RunSteps(size_t jobs, size_t width,
                      absl::FunctionRef<absl::StatusOr<StepDone>(size_t job)> step,
                      const OnCheckpointProgress& report);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CHECKPOINT_STEP_RUNNER_H_
