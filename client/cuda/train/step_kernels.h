// Sums each distinct key's gradients, and steps its row with the sum.
//
// A key with more than kPieceTerms terms has them added in pieces of that many by an earlier
// kernel. Cut a table's terms into windows of the same length. At most two such pieces start in a
// window: a later piece of the key that reaches into it, and the first piece of the key that runs
// out of it. So each window has two slots for their sums, and nothing need be counted to find them.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_STEP_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_STEP_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/distinct_kernels.h"
#include "client/cuda/train/jobs.h"
#include "common/row_math.h"
#include "hotrow/table_spec.h"

namespace hotrow::gpu::train {

inline constexpr uint32_t kPieceTerms = 256;

inline uint64_t PieceSlots(uint32_t terms) {
  return terms > kPieceTerms ? 2 * DivideUp(terms, kPieceTerms) : 0;
}

// A table's terms, and its slots of `dim` floats.
struct TableTerms {
  float* slots;
  uint32_t begin;
  uint32_t end;
  uint32_t dim;
  uint32_t team_bits;
};

// A team for each slot.
struct TablePieces {
  uint64_t threads() const { return PieceSlots(terms.end - terms.begin) << terms.team_bits; }

  uint64_t first_thread;
  TableTerms terms;
};

// A team for each distinct key, in whole warps.
struct TableKeys {
  uint64_t threads() const { return DivideUp(uint64_t{count} << terms.team_bits, 32) * 32; }

  uint64_t first_thread;
  TableTerms terms;
  uint32_t first_number;
  uint32_t count;

  // Only a step needs the rest.
  uint32_t table;
  uint32_t full_floats;
  Dtype dtype;
  Optimizer optimizer;
  uint64_t seed;
  row_math::StepConstants constants;
};

struct SumArgs {
  BatchView batch;
  Jobs<TablePieces> pieces;
  Jobs<TableKeys> tables;
  const float* const* gradients;  // For each part.
  bool borrowed;                  // If so, means have yet to be divided.
  float* const* addresses;        // For each number: where its sum goes, or its full row.
  float** stepped;
  float divisor;  // For a step.
  FaultRecord* faults;
};

cudaError_t PreloadStepKernels();
cudaError_t LaunchSum(const SumArgs& args, cudaStream_t stream);
cudaError_t LaunchStep(const SumArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_STEP_KERNELS_H_
