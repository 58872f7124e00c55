// Kernels find where a bag begins by adding up the lengths before it, each block for itself. So
// that this stays cheap with many bags, a launch before theirs then sums each tile of lengths.

#ifndef HOTROW_CLIENT_CUDA_LENGTHS_H_
#define HOTROW_CLIENT_CUDA_LENGTHS_H_

#include <cstdint>

namespace hotrow::gpu {

inline constexpr uint32_t kTileLengths = 512;

// Of an OffsetArray, whose header the kernels do not have.
bool NeedsTileSums(const auto& bags) { return bags.are_lengths() && bags.size() > 4096; }

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_LENGTHS_H_
