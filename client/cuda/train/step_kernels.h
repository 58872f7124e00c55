// Sums each distinct key's gradients, and steps its row with the sum. There is one launch for all
// the tables that have the same optimizer.
//
// Each table has two jobs. In one, a team takes light keys in turn. In the other it takes a piece.
// The sum of a hot key's piece goes to a slot, and the team that fills its last slot adds them up.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_STEP_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_STEP_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "client/cuda/train/distinct_kernels.h"
#include "client/cuda/train/parcel.h"
#include "common/row_math.h"
#include "hotrow/table_spec.h"

namespace hotrow::gpu::train {

struct PartGradient {
  const float* rows;
  uint32_t first_source;
  uint32_t stride : 24;  // In words.
  bool weighted : 1;
  bool divided : 1;  // By the sizes of its bags, as it is read.
};

struct TableStep {
  float* slots;  // Of dim floats, for each hot piece.
  uint64_t seed;
  row_math::StepConstants constants;
  uint32_t table;
  uint32_t first_part;
  uint32_t parts;
  uint32_t first_position;
  uint32_t terms;
  uint32_t first_number;
  uint32_t count;
  uint16_t dim;
  Dtype dtype;
  Optimizer optimizer;  // kNone: the sums are all that is wanted.
  bool divides;         // Whether any of its parts is divided.
  bool aligned;         // Whether all its gradients are whole quads at multiples of 16 bytes.
  bool read_once;       // Whether none of its parts is pooled.

  // PlanStep sets these.
  uint8_t team_bits;  // For light keys.
  uint8_t piece_team_bits;
  uint8_t turns;  // The light keys of a team.
  uint32_t piece_blocks;
};

struct StepArgs {
  BatchView batch;
  float* const* addresses;  // For each number: where its sum goes, or its full row.
  float** stepped;
  FaultRecord* faults;
  float divisor;
  bool checks;           // Whether gradients and weights may not be finite.
  Dtype gradient_dtype;  // Unless it is fp32, every table is aligned, to 8 bytes, and none divides.
  BlockMap blocks;
  Packed<TableStep> tables;
  Packed<PartGradient> parts;
  Parcel parcel;
};

cudaError_t PreloadStepKernels();

// For those of the tables that have this optimizer.
BlockPlan PlanStep(Optimizer optimizer, std::span<TableStep> tables, uint32_t multiprocessors);
cudaError_t LaunchStep(Optimizer optimizer, const StepArgs& args, cudaStream_t stream);

// No key has the gradient of an empty bag, so this looks for NaNs and infinities there.
cudaError_t LaunchCheckEmptyBags(const StepArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_STEP_KERNELS_H_
