// Sorts a batch's distinct keys by the ranks that own them, and finds where each key's floats lie
// in what the ranks exchange. It works in memory that de-duplication has finished with.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_ROUTE_KERNELS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_ROUTE_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/train/distinct_kernels.h"
#include "client/cuda/train/jobs.h"

namespace hotrow::gpu::train {

struct RouteView {
  RouteView(const BatchView& batch, const DistinctView& distinct, uint32_t distinct_count)
      : keys(batch.distinct_keys),
        count(distinct_count),
        unsorted{distinct.set, distinct.set + count},
        sorted{distinct.sorted_numbers, distinct.sources},
        addresses(reinterpret_cast<float**>(distinct.set)),
        scratch(distinct.scratch) {}

  const uint64_t* keys;
  uint32_t count;
  Pairs unsorted;  // Of a key's owner and its number.
  Pairs sorted;
  float** addresses;  // By number. They take the place of `unsorted`.
  PrimitiveScratch scratch;
};

struct SortByOwnerArgs {
  RouteView route;
  uint32_t ranks;
  uint32_t tables;
  const uint32_t* table_ends;
  // In pinned memory, as in KeysByOwner.
  uint64_t* sorted_keys;
  uint32_t* ends;
};

// Floats of consecutive keys, side by side.
struct AddressRun {
  uint64_t threads() const { return count; }

  uint64_t first_thread;
  float* packed;
  uint32_t count;
  uint32_t words;
};

struct AddressArgs {
  RouteView route;
  bool by_owner;  // The order of the runs' keys, which is otherwise that of their numbers.
  Jobs<AddressRun> runs;
};

cudaError_t PreloadRouteKernels();
// There must be a key.
cudaError_t LaunchSortByOwner(const SortByOwnerArgs& args, cudaStream_t stream);
cudaError_t LaunchAddresses(const AddressArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_ROUTE_KERNELS_H_
