#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_GPU_ROW_CACHE_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_GPU_ROW_CACHE_H_

#include <memory>

#include "client/cuda/train/cuda_batch.h"
#include "client/train/row_cache.h"

namespace hotrow::gpu::train {

// Reserves its budget. `context` is the device's.
absl::StatusOr<std::unique_ptr<internal::RowCache>> NewGpuRowCache(
    internal::TrainDevice& device, Context& context, const internal::RowCacheOptions& options);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_GPU_ROW_CACHE_H_
