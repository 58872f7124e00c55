#ifndef HOTROW_CLIENT_TRAIN_JOB_SETUP_H_
#define HOTROW_CLIENT_TRAIN_JOB_SETUP_H_

#include <memory>
#include <string>
#include <vector>

#include "client/session.h"
#include "client/train/rank_group.h"
#include "client/train/row_cache.h"
#include "client/train/train_device.h"
#include "common/backend.h"
#include "hotrow/trainer.h"

namespace hotrow::internal {

// One rank's part in a job whose ranks have met and found that their settings agree.
struct JobSetup {
  std::vector<TableInfo> tables;  // Sorted by name.
  LeaseTerms lease;
  std::string warning;  // Why "auto" passed over a GPU, if it did.
  std::unique_ptr<TrainDevice> device;
  std::unique_ptr<RowCache> cache;
  std::unique_ptr<RankGroup> group;
};

// A rank whose tables, device or options are wrong still meets the others, to tell them.
absl::StatusOr<JobSetup> SetUpJob(Session& session, const std::vector<std::string>& tables,
                                  const TrainerOptions& options);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_JOB_SETUP_H_
