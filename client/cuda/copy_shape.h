#ifndef HOTROW_CLIENT_CUDA_COPY_SHAPE_H_
#define HOTROW_CLIENT_CUDA_COPY_SHAPE_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "hotrow/dtype.h"

namespace hotrow::gpu {

// The most rows that a block takes at a time: one for each of its threads.
inline constexpr uint32_t kMostBlockRows = 128;

// How a launch divides some rows among blocks, and a row among threads.
struct CopyShape {
  uint32_t pieces_per_row;
  uint16_t rows_per_block;
  bool wide;  // Whether pieces are four values.
};

// Whether each row of an array begins where one access can move four of its values.
inline bool RowsAreAligned(const void* rows, Dtype dtype, uint32_t stride) {
  const uintptr_t mask = dtype == Dtype::kFp32 ? 15 : 7;
  return stride % 4 == 0 && (reinterpret_cast<uintptr_t>(rows) & mask) == 0;
}

// The shape for rows of `dim` values, in a launch that moves `launch_floats` in all. They may be
// `aligned` in the sense above at one end, and must at the other be aligned as well as they could.
inline CopyShape ShapeFor(uint32_t dim, bool aligned, uint64_t launch_floats) {
  constexpr uint64_t kFewPieces = 4 * kMostBlockRows;    // One round of loads.
  constexpr uint64_t kManyPieces = 32 * kMostBlockRows;  // More would leave a long tail.
  constexpr uint64_t kBlocksToFillGpu = 1024;
  const bool wide = dim % 4 == 0 && aligned;
  const uint32_t pieces = wide ? dim / 4 : dim;
  const auto block_pieces = static_cast<uint32_t>(
      std::clamp(launch_floats / (wide ? 4 : 1) / kBlocksToFillGpu, kFewPieces, kManyPieces));
  const uint32_t block_rows = std::min(std::bit_ceil(block_pieces / pieces), kMostBlockRows);
  return {pieces, static_cast<uint16_t>(block_rows), wide};
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_COPY_SHAPE_H_
