// The seam to CUB. The test emulator has its own implementation.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_PRIMITIVES_H_
#define HOTROW_CLIENT_CUDA_TRAIN_PRIMITIVES_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace hotrow::gpu::train {

// Device memory that a sort may overwrite, aligned to 256 bytes.
struct PrimitiveScratch {
  char* data;
  size_t bytes;
};

struct Pairs {
  uint32_t* keys;
  uint32_t* values;
};

// What a sort needs for up to `count` items, which is never 0.
cudaError_t PrimitiveScratchBytes(uint32_t count, size_t& bytes);

// Stable, by the low `bits` of the keys, at least one. `from` is left as it is.
cudaError_t SortPairs(Pairs from, Pairs to, uint32_t count, int bits, PrimitiveScratch scratch,
                      cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_PRIMITIVES_H_
