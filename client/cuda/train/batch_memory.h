#ifndef HOTROW_CLIENT_CUDA_TRAIN_BATCH_MEMORY_H_
#define HOTROW_CLIENT_CUDA_TRAIN_BATCH_MEMORY_H_

#include <cstdint>
#include <span>
#include <vector>

#include "client/cuda/runtime.h"
#include "client/cuda/train/distinct_kernels.h"
#include "client/train/train_device.h"

namespace hotrow::gpu::train {

// Where a batch's arrays lie, in one block of device memory and one of pinned. Not thread-safe.
class BatchMemory {
 public:
  struct Table {
    uint32_t first_part;
    uint32_t parts;
    float* slots;  // For the sums of its hot pieces.
  };

  // Makes room for `parts`. Work on the earlier batch may still be running.
  absl::Status LayOut(std::span<const internal::BatchPart> parts, std::span<const TableSpec> specs);

  const BatchView& view() const { return view_; }
  const DistinctView& distinct() const { return distinct_; }
  const BlockPlan& tiles() const { return tiles_; }
  std::span<const PartLayout> parts() const { return parts_; }
  std::span<const Table> tables() const { return tables_; }  // Those that have parts.

 private:
  void ListParts(std::span<const internal::BatchPart> parts, std::span<const TableSpec> specs);

  RawBuffer device_{Memory::kDevice};
  RawBuffer pinned_{Memory::kPinned};
  uint32_t sortable_ = 0;  // With `sort_bytes_` of scratch memory.
  size_t sort_bytes_ = 0;
  BatchView view_ = {};
  DistinctView distinct_ = {};
  BlockPlan tiles_;
  std::vector<PartLayout> parts_;
  std::vector<Table> tables_;
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_BATCH_MEMORY_H_
