// The kernels that find, add, list and remove the rows of a trainer's cache.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_INDEX_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_INDEX_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/cache/records.h"
#include "client/cuda/train/jobs.h"

namespace hotrow::gpu::train {

// Gives each key its row's id or kNoRow, and stamps the rows. The tally's first list has the
// numbers of the keys without a row, from the start of `misses`, and its second the ids of the rows
// in the host tier, which end where `misses` does.
struct FindKeys {
  IndexView index;
  SlotsView slots;
  KeysView keys;
  uint32_t stamp;
  bool counts_use;
  uint32_t* misses;
  TallyView tally;
};

// Gives the keys at `numbers` an id, a record and a slot on the GPU.
struct InsertKeys {
  IndexView index;
  SlotsView slots;
  KeysView keys;
  const uint32_t* numbers;
  uint32_t count;
  uint32_t rows_before;
  uint32_t stamp;
  RowRef* added;
};

struct RemoveRows {
  IndexView index;
  SlotsView slots;
  const RowId* ids;
  uint32_t count;
  uint32_t rows_after;
};

// Enters every row in an index whose words are all empty.
struct RebuildIndex {
  IndexView index;
};

struct StampRows {
  IndexView index;
  Jobs<IdRun> lists;
  uint32_t stamp;
};

struct ClearStamps {
  IndexView index;
};

// Takes rows from a range of ids until it has both `bytes` and `rows`, or else `most` rows. Its
// warps race for that room, so the rows that it leaves may be anywhere in the range.
struct Scan {
  RowId begin;
  uint32_t count;  // At most kLongestScan.
  uint64_t bytes;
  uint32_t rows;
  uint32_t most;
};
inline constexpr uint32_t kLongestScan = 1U << 22;

// Lists unpinned rows of a tier with fewer uses than `ageing`, which it takes off the others' uses.
struct SelectVictims {
  IndexView index;
  SlotsView slots;
  Scan scan;
  uint32_t tier;
  uint32_t stamp;
  uint32_t ageing;
  RowId* victims;
  TallyView tally;
};

// A row counts for its slot's bytes and `extra_bytes`.
struct ListDirtyRows {
  IndexView index;
  SlotsView slots;
  Scan scan;
  uint32_t extra_bytes;
  RowRef* rows;
  TallyView tally;
};

struct DescribeRows {
  IndexView index;
  const RowId* ids;
  uint32_t count;
  bool only_dirty;
  RowRef* rows;
  TallyView tally;
};

// Copies the tally to pinned memory, and starts it again.
struct ReportTally {
  TallyView tally;
  TallyView report;
  uint32_t size_count;
};

cudaError_t PreloadIndexKernels();
cudaError_t Queue(const FindKeys& args, cudaStream_t stream);
cudaError_t Queue(const InsertKeys& args, cudaStream_t stream);
cudaError_t Queue(const RemoveRows& args, cudaStream_t stream);
cudaError_t Queue(const RebuildIndex& args, cudaStream_t stream);
cudaError_t Queue(const StampRows& args, cudaStream_t stream);
cudaError_t Queue(const ClearStamps& args, cudaStream_t stream);
cudaError_t Queue(const SelectVictims& args, cudaStream_t stream);
cudaError_t Queue(const ListDirtyRows& args, cudaStream_t stream);
cudaError_t Queue(const DescribeRows& args, cudaStream_t stream);
cudaError_t Queue(const ReportTally& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_INDEX_KERNELS_H_
