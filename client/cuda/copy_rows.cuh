// Moving rows. A kernel first has one thread per row work out where it comes from and goes to, and
// then the whole block copies them, so that neighbouring threads touch neighbouring bytes.

#ifndef HOTROW_CLIENT_CUDA_COPY_ROWS_CUH_
#define HOTROW_CLIENT_CUDA_COPY_ROWS_CUH_

#include <cstdint>

#include "client/cuda/row_pieces.cuh"

namespace hotrow::gpu {

// How a launch divides its rows.
struct CopyShape {
  bool wide;  // Whether pieces are float4.
  uint32_t pieces_per_row;
  uint32_t rows_per_block;
};

// The shape for `count` rows, packed in an array at `rows`. Their other end must be aligned as well
// as any such array could be.
inline CopyShape ShapeFor(uint32_t dim, uint32_t count, const float* rows) {
  constexpr uint32_t kFewPieces = 4 * kBlockThreads;    // One round of CopyRows.
  constexpr uint32_t kManyPieces = 32 * kBlockThreads;  // More would leave a long tail.
  constexpr uint32_t kBlocksToFillGpu = 2048;
  const bool wide = IsWide(dim, rows);
  CopyShape shape = {wide, wide ? dim / 4 : dim, kBlockThreads};
  while (shape.rows_per_block > 1) {
    const bool gpu_is_full = count / shape.rows_per_block >= kBlocksToFillGpu;
    const uint32_t most_pieces = gpu_is_full ? kManyPieces : kFewPieces;
    if (shape.rows_per_block * shape.pieces_per_row <= most_pieces) break;
    shape.rows_per_block /= 2;
  }
  return shape;
}

// The row that this thread is to place, or `count` if none.
__device__ __forceinline__ uint32_t RowOfThread(const CopyShape& shape, uint32_t count) {
  const uint32_t row = blockIdx.x * shape.rows_per_block + threadIdx.x;
  return threadIdx.x < shape.rows_per_block && row < count ? row : count;
}

struct RowMoves {
  const float* from[kBlockThreads];
  float* to[kBlockThreads];
};

// Unpacks a row for each thread whose `from` is not null. The whole block must call it, once. What
// a thread could see at `from` before the call, the threads that copy for it see too.
template <typename Source>
__device__ __forceinline__ void CopyRows(const CopyShape& shape, const RowFormat& format,
                                         const float* from, float* to) {
  using Piece = typename Source::Piece;
  RowMoves& moves = Shared<RowMoves>();
  moves.from[threadIdx.x] = from;
  moves.to[threadIdx.x] = to;
  __syncthreads();

  constexpr uint32_t kLoadsInFlight = 4;
  const uint32_t row_step = kBlockThreads / shape.pieces_per_row;
  const uint32_t piece_step = kBlockThreads % shape.pieces_per_row;
  uint32_t row = threadIdx.x / shape.pieces_per_row;
  uint32_t piece = threadIdx.x % shape.pieces_per_row;
  while (row < shape.rows_per_block) {
    Source values[kLoadsInFlight];
    Piece* targets[kLoadsInFlight] = {};
#pragma unroll
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      if (row < shape.rows_per_block && moves.from[row] != nullptr) {
        values[i].Read(format, moves.from[row], piece);
        targets[i] = reinterpret_cast<Piece*>(moves.to[row]) + piece;
      }
      row += row_step;
      piece += piece_step;
      if (piece >= shape.pieces_per_row) {
        piece -= shape.pieces_per_row;
        ++row;
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      if (targets[i] != nullptr) Store(targets[i], values[i].Unpack(format));
    }
  }
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_COPY_ROWS_CUH_
