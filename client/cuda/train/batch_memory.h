#ifndef HOTROW_CLIENT_CUDA_TRAIN_BATCH_MEMORY_H_
#define HOTROW_CLIENT_CUDA_TRAIN_BATCH_MEMORY_H_

#include <cstdint>
#include <span>
#include <vector>

#include "client/cuda/runtime.h"
#include "client/cuda/train/distinct_kernels.h"
#include "client/cuda/train/step_kernels.h"
#include "client/train/train_device.h"

namespace hotrow::gpu::train {

// Where a batch's arrays lie, in one block of device memory and one of pinned. Not thread-safe.
class BatchMemory {
 public:
  struct Table {
    uint32_t index;
    TableTerms terms;
  };

  // Makes room for `parts`. Work on the earlier batch may still be running.
  absl::Status LayOut(std::span<const internal::BatchPart> parts, std::span<const TableSpec> specs);

  const BatchView& view() const { return view_; }
  const DistinctReport& report() const { return report_; }
  std::span<const PartLayout> parts() const { return parts_; }
  std::span<const Table> tables() const { return tables_; }  // Those that have parts.

 private:
  void ListParts(std::span<const internal::BatchPart> parts, std::span<const TableSpec> specs);

  RawBuffer device_{Memory::kDevice};
  RawBuffer pinned_{Memory::kPinned};
  BatchView view_ = {};
  DistinctReport report_ = {};
  std::vector<PartLayout> parts_;
  std::vector<Table> tables_;
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_BATCH_MEMORY_H_
