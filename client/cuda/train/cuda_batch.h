#ifndef HOTROW_CLIENT_CUDA_TRAIN_CUDA_BATCH_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CUDA_BATCH_H_

#include <memory>
#include <vector>

#include "client/cuda/runtime.h"
#include "client/cuda/train/jobs.h"
#include "client/cuda/train/stream_call.h"
#include "client/train/train_device.h"

namespace hotrow::gpu::train {

// What a device shares with its batches.
struct Context {
  Context(int ordinal, std::vector<TableSpec> tables)
      : ordinal(ordinal), tables(std::move(tables)) {}

  const int ordinal;
  const std::vector<TableSpec> tables;
  DeviceBuffer<FaultRecord> faults;
  RawBuffer scratch{Memory::kDevice};
  Event faults_used;  // Orders the uses of both, whatever their streams.
  Conveyor conveyor;
};

// CUB's kernels are loaded at their first use, which may wait for all work on the GPU: for ever, if
// that is a collective which waits for this rank. So this uses each of them, on `stream`.
absl::Status PreloadSorts(Context& context, cudaStream_t stream);

absl::StatusOr<std::unique_ptr<internal::DeviceBatch>> NewCudaBatch(Context& context);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CUDA_BATCH_H_
