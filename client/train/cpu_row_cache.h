#ifndef HOTROW_CLIENT_TRAIN_CPU_ROW_CACHE_H_
#define HOTROW_CLIENT_TRAIN_CPU_ROW_CACHE_H_

#include <memory>
#include <span>

#include "client/train/row_cache.h"

namespace hotrow::internal {

absl::StatusOr<std::unique_ptr<RowCache>> NewCpuRowCache(TrainDevice& device,
                                                         std::span<const TableSpec> tables,
                                                         uint64_t budget_bytes);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_CPU_ROW_CACHE_H_
