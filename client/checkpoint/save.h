#ifndef HOTROW_CLIENT_CHECKPOINT_SAVE_H_
#define HOTROW_CLIENT_CHECKPOINT_SAVE_H_

#include <functional>
#include <string_view>
#include <vector>

#include "client/session.h"
#include "hotrow/checkpoint.h"

namespace hotrow::internal {

// For a trainer's checkpoint.
struct SavingJob {
  std::vector<uint64_t> paused_leases;  // Of jobs that have flushed, and take no step meanwhile.
  // Unless null, it is called once all rows have been read, and can keep the checkpoint from being
  // made.
  std::function<absl::Status()> last_check;
};

// Does Store::Checkpoint.
absl::StatusOr<CheckpointInfo> SaveCheckpoint(Session& session, std::string_view name,
                                              const CheckpointOptions& options,
                                              const SavingJob& job = {});

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CHECKPOINT_SAVE_H_
