// Moving rows. A kernel first has one thread per row work out where it comes from and goes to, and
// then the whole block copies them, so that neighbouring threads touch neighbouring bytes.

#ifndef HOTROW_CLIENT_CUDA_COPY_ROWS_CUH_
#define HOTROW_CLIENT_CUDA_COPY_ROWS_CUH_

#include <cstdint>

#include "client/cuda/caller_values.cuh"
#include "client/cuda/copy_shape.h"
#include "client/cuda/row_pieces.cuh"

namespace hotrow::gpu {

// The row that this thread is to place, or `count` if none.
__device__ __forceinline__ uint32_t RowOfThread(const CopyShape& shape, uint32_t block,
                                                uint32_t count) {
  const uint32_t row = block * shape.rows_per_block + threadIdx.x;
  return threadIdx.x < shape.rows_per_block && row < count ? row : count;
}

// For shared memory. Every thread sets its move, and a barrier comes before the copy. So what a
// thread could see at its source, the threads that copy for it see too.
struct RowMoves {
  // A null `source` moves nothing.
  __device__ void Set(const float* source, void* target) {
    from[threadIdx.x] = source;
    to[threadIdx.x] = target;
  }

  const float* from[kBlockThreads];
  void* to[kBlockThreads];
};

// Unpacks the rows, and writes them as `written`. The whole block must call it.
template <typename Source>
__device__ __forceinline__ void CopyPieces(const RowMoves& moves, const CopyShape shape,
                                           const RowFormat format, Dtype written = Dtype::kFp32) {
  using Piece = typename Source::Piece;
  // Each load here also holds its target in two registers.
  constexpr uint32_t kLoadsInFlight = Source::kLoadsInFlight / (sizeof(Piece) == 4 ? 2 : 1);
  const uint32_t row_step = kBlockThreads / shape.pieces_per_row;
  const uint32_t piece_step = kBlockThreads % shape.pieces_per_row;
  uint32_t row = threadIdx.x / shape.pieces_per_row;
  uint32_t piece = threadIdx.x % shape.pieces_per_row;
  while (row < shape.rows_per_block) {
    Source values[kLoadsInFlight];
    void* targets[kLoadsInFlight] = {};
#pragma unroll
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      if (row < shape.rows_per_block && moves.from[row] != nullptr) {
        values[i].Read(format, moves.from[row], piece);
        targets[i] = ValueAt(written, moves.to[row], uint64_t{piece} * kValuesIn<Piece>);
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
      if (targets[i] != nullptr) StoreValues(written, targets[i], values[i].Unpack(format));
    }
  }
}

// The same for rows of any format.
__device__ __forceinline__ void CopyRows(const RowMoves& moves, const CopyShape& shape,
                                         const RowFormat& format, Dtype written) {
  WithPieces(format.dtype, shape.wide,
             [&](auto source) { CopyPieces<decltype(source)>(moves, shape, format, written); });
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_COPY_ROWS_CUH_
