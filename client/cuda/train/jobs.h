// How one launch serves any number of tables: it gets a list of jobs, each with its own range of
// the grid's threads.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_JOBS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_JOBS_H_

#include <cstdint>

namespace hotrow::gpu::train {

// In device memory, in the order of their `first_thread`.
template <typename Job>
struct Jobs {
  const Job* list = nullptr;
  uint32_t count = 0;
  uint64_t threads = 0;
};

// A thread moves or computes this many neighbouring values of a row at a time.
inline constexpr uint32_t kQuad = 4;

// A thread that only copies has this many loads in flight.
inline constexpr uint32_t kCopiesPerThread = 4;

// A thread finds this many rows at a time for its team or block.
inline constexpr uint32_t kStagedPerThread = 4;

// A row is shared by a team of 2^TeamBits threads, at most a warp, which take its pieces in turn.
inline uint32_t TeamBits(uint32_t pieces) {
  uint32_t bits = 0;
  while (bits < 5 && (1U << bits) < pieces) ++bits;
  return bits;
}

inline uint64_t DivideUp(uint64_t count, uint64_t unit) { return (count + unit - 1) / unit; }

// What kernels have met, in device memory. All zeros is nothing.
struct FaultRecord {
  uint64_t unstorable_table;  // Plus one.
  uint64_t unstorable_key;
  uint32_t non_finite_table;  // Plus one.
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_JOBS_H_
