// The updater's kernels. They run one after another on its stream, beside any number of lookups.
//
// Whoever takes an entry out of the index, which is always by compare-and-swap, lists its slot as
// retired. So each slot is listed once, and the host decides when it may be written again.

#ifndef HOTROW_CLIENT_CUDA_UPDATE_KERNELS_H_
#define HOTROW_CLIENT_CUDA_UPDATE_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "client/cuda/layout.h"

namespace hotrow::gpu {

struct UpdateCounters {
  uint32_t retired;
  uint32_t open_claims;      // New keys that asked for an open slot.
  uint32_t claims;           // Keys that asked for the next free slot, whether one was left or not.
  uint32_t replacements;     // Claims that free another slot: an older copy's, or a victim's.
  uint32_t contenders;       // Keys that found no open slot and had been offered before.
  uint32_t contenders_uses;  // The sum of their use counts.
  uint32_t page_uses;        // See LaunchChallenge.
};

// What every update works on.
struct UpdateTarget {
  CacheView cache;
  UpdateCounters* counters;
  Slot* retired;
};

struct AdmitArgs {
  UpdateTarget target;
  uint32_t words;  // Of each packed row, with padding to a multiple of four.
  uint64_t stamp;
  bool asked;              // Else the rows count as no use, and evict nothing.
  uint32_t first_uses;     // Of a new row that was not asked for.
  const uint16_t* tables;  // Of each key.
  const uint64_t* keys;    // Distinct within a table.
  const float* rows;
  const uint8_t* found;
  uint32_t count;
  uint64_t seed;  // Of the update's random choices.

  // Taken in order. Only `open_count` new keys may take one without evicting a less used row.
  const Slot* free_slots;
  uint32_t free_count;
  uint32_t open_count;
  // How many rows may be evicted for keys that get no slot this time, to make room for next time.
  uint32_t spare_evictions;
  // Key i looks for its victim in run i % victim_run_count.
  const SlotRun* victim_runs;
  uint32_t victim_run_count;

  Slot* staged;  // Scratch: for each key, the slot that its row was written to, if any.
};

struct alignas(16) ListedRow {
  uint64_t key;
  uint32_t table;
  uint16_t uses;
  uint16_t exists;
};

cudaError_t PreloadUpdateKernels();

// Writes the rows that deserve a slot, and then publishes them and removes older copies of all the
// keys. Retires at most two slots a key.
cudaError_t LaunchAdmit(const AdmitArgs& args, cudaStream_t stream);

// Removes the rows of `keys`, which may repeat.
cudaError_t LaunchRemove(const UpdateTarget& target, uint32_t table, const uint64_t* keys,
                         uint32_t count, cudaStream_t stream);

// Sets `held[i]` to whether key i has a row.
cudaError_t LaunchHolds(const CacheView& cache, uint32_t table, const uint64_t* keys,
                        uint32_t count, uint32_t* held, cudaStream_t stream);

// Describes the rows of `count` entries of the index, from the `first` on in a scattered order. In
// that of the index, the first keys of a list would all want the same few buckets of another cache.
cudaError_t LaunchList(const CacheView& cache, uint64_t first, uint32_t count, ListedRow* rows,
                       cudaStream_t stream);

// Halves the use counts of the rows in a range of buckets.
cudaError_t LaunchAge(const CacheView& cache, uint32_t first_bucket, uint32_t buckets,
                      cudaStream_t stream);

// Adds up the use counts of the rows in `page` as `page_uses`, and evicts them all if that is below
// `uses_to_stay`.
cudaError_t LaunchChallenge(const UpdateTarget& target, const SlotRun& page, uint32_t uses_to_stay,
                            cudaStream_t stream);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_UPDATE_KERNELS_H_
