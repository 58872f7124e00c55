#ifndef HOTROW_CLIENT_TRAIN_CPU_BATCH_H_
#define HOTROW_CLIENT_TRAIN_CPU_BATCH_H_

#include <memory>
#include <vector>

#include "client/train/train_device.h"
#include "common/mutex.h"
#include "common/thread_pool.h"

namespace hotrow::internal {

// What the batches of one CPU device share.
struct CpuContext {
  explicit CpuContext(const TrainDeviceOptions& options)
      : tables(options.tables), pool(options.threads) {}

  const std::vector<TableSpec> tables;
  ThreadPool pool;
  Mutex mutex;
  Faults faults ABSL_GUARDED_BY(mutex);
};

std::unique_ptr<DeviceBatch> NewCpuBatch(CpuContext& context);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_CPU_BATCH_H_
