#ifndef HOTROW_CLIENT_CHECKPOINT_SAVE_H_
#define HOTROW_CLIENT_CHECKPOINT_SAVE_H_

#include <functional>
#include <string_view>

#include "client/session.h"
#include "hotrow/checkpoint.h"

namespace hotrow::internal {

// Does Store::Checkpoint. `last_check`, unless null, is called once all rows have been read, and
// can keep the checkpoint from being made.
absl::StatusOr<CheckpointInfo> SaveCheckpoint(Session& session, std::string_view name,
                                              const CheckpointOptions& options,
                                              const std::function<absl::Status()>& last_check = {});

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CHECKPOINT_SAVE_H_
