#ifndef HOTROW_CLIENT_TRAIN_LED_WORK_H_
#define HOTROW_CLIENT_TRAIN_LED_WORK_H_

#include "absl/functional/function_ref.h"
#include "client/train/rank_group.h"
#include "hotrow/checkpoint.h"

namespace hotrow::internal {

using LedWork = absl::FunctionRef<absl::StatusOr<CheckpointInfo>(const OnCheckpointProgress&)>;

// A collective call in which only `leader` runs `work`, and all get its result, without the name.
// It may take any number of time-outs: the ranks go on exchanging news, so one that dies is still
// noticed within one. An error from any rank's `report`, which may be null, is passed to the work.
absl::StatusOr<CheckpointInfo> ShareLedWork(RankGroup& group, uint32_t leader, LedWork work,
                                            const OnCheckpointProgress& report, StreamHandle stream,
                                            Deadline::Clock::duration timeout);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_LED_WORK_H_
