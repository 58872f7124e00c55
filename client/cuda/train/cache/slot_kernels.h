// The kernels that move rows from slot to slot: between the tiers, in a step, and to pack pages.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_SLOT_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_SLOT_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/cache/records.h"
#include "client/cuda/train/jobs.h"

namespace hotrow::gpu::train {

struct alignas(16) Move {
  uint32_t size;
  uint32_t from;
  uint32_t to;
};

// Rows on their way to a tier from the other.
struct Moves {
  SlotsView slots;
  uint32_t tier;
  Move* list;
  uint32_t count;
};

// These three follow each other. The first gives the rows their new slots, and fills the list.
struct PlanMoves {
  Moves moves;
  IndexView index;
  const RowId* ids;
};
struct CopyMoves {
  Moves moves;
  uint32_t longest;  // Of the strides.
  bool wide;         // Whether all are multiples of 4.
};
struct FreeMoved {
  Moves moves;
};

// Fills the first `count` spare slots of a size from its free list, or puts them back.
struct ChangeSpares {
  SlotsView slots;
  uint32_t size;
  uint32_t count;
  bool takes;
};

// Moves the rows of a pool to its first `kept` slots, and leaves the rest out of its free list.
struct PackPool {
  IndexView index;
  SlotsView slots;
  uint32_t tier;
  uint32_t size;
  uint32_t used;
  uint32_t kept;
  uint32_t total;
  uint32_t* fillers;  // Room for `total - kept`.
  Tally* tally;       // It must be started again afterwards.
};

struct LocateRows {
  IndexView index;
  SlotsView slots;
  const RowId* ids;
  uint32_t count;
  bool marks_clean;
  float** addresses;
};

struct MarkRowsDirty {
  IndexView index;
  const RowId* ids;
  const uint32_t* numbers;  // Among the ids. Null: all in turn.
  uint32_t count;
};

// Gives their ids to the distinct keys of a batch that was made by joining `runs`.
struct JoinIds {
  Jobs<IdRun> runs;
  const uint32_t* first_positions;
  KeysView keys;
};

// A step reads each row and writes it to a spare slot.
struct StepSlots {
  IndexView index;
  SlotsView slots;
  KeysView keys;
  float** rows;
  float** stepped;
};
struct BeginStep : StepSlots {};
// Unless there is a NaN, each row that was written changes places with its spare slot.
struct CommitStep : StepSlots {
  const FaultRecord* faults;
};

cudaError_t PreloadSlotKernels();
cudaError_t Queue(const PlanMoves& args, cudaStream_t stream);
cudaError_t Queue(const CopyMoves& args, cudaStream_t stream);
cudaError_t Queue(const FreeMoved& args, cudaStream_t stream);
cudaError_t Queue(const ChangeSpares& args, cudaStream_t stream);
cudaError_t Queue(const PackPool& args, cudaStream_t stream);
cudaError_t Queue(const LocateRows& args, cudaStream_t stream);
cudaError_t Queue(const MarkRowsDirty& args, cudaStream_t stream);
cudaError_t Queue(const JoinIds& args, cudaStream_t stream);
cudaError_t Queue(const BeginStep& args, cudaStream_t stream);
cudaError_t Queue(const CommitStep& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_SLOT_KERNELS_H_
