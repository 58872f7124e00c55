// De-duplicates a batch, and lists the gradients that each distinct key gets.
//
// A position counts the keys of all the parts together. A number counts the distinct pairs of table
// and key, in order of first appearance.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_DISTINCT_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_DISTINCT_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/primitives.h"

namespace hotrow::gpu::train {

struct PartLayout {
  uint32_t dim;
  uint32_t first_position;
  uint32_t keys;
  uint32_t first_offset;
  uint32_t offsets;      // 0 without pooling.
  uint32_t table_begin;  // The positions of all the parts of its table.
  uint32_t table_end;
  bool weighted;
  bool mean;
};

// One position's share of its key's gradient.
struct alignas(16) Term {
  uint32_t part;
  uint32_t row;
  float weight;
  float divisor;
};

// A batch in device memory. It owns nothing.
struct BatchView {
  uint32_t part_count;
  uint32_t key_count;
  uint32_t offset_count;
  PartLayout* parts;
  uint64_t* keys;
  int64_t* offsets;
  float* weights;  // By position, but only those of weighted parts are set.

  // A hash set of positions, whose size is a power of two, and a word that wrong offsets clear.
  uint32_t* set;
  uint64_t set_size;
  uint32_t* firsts_before;  // For each position, and for the end.
  Pairs numbered;           // The number at each position, and that position.
  uint64_t* distinct_keys;
  uint32_t* first_positions;

  Pairs sorted;      // `numbered`, by number.
  Term* terms;       // In that order.
  uint32_t* starts;  // Where each number begins in that order, and where the last ends.
  PrimitiveScratch scratch;
};

// What the host learns, in pinned memory.
struct DistinctReport {
  uint32_t* part_ends;  // How many distinct keys there are up to the end of each part.
  uint32_t* wrong_offsets;
};

cudaError_t PreloadDistinctKernels();

// Checks the offsets, and numbers the keys. The batch has at least one part.
cudaError_t LaunchNumbering(const BatchView& batch, const DistinctReport& report,
                            cudaStream_t stream);

// Fills `sorted`, `terms` and `starts`. The offsets must be right.
cudaError_t LaunchListTerms(const BatchView& batch, uint32_t distinct, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_DISTINCT_KERNELS_H_
