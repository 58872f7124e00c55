// A lookup's kernel, which serves all its tables in one launch: it finds the keys, unpacks or pools
// the hits and lists the misses.
//
// A sum's bits depend on its order, so a bag stops at a miss that is to be fetched. Its remaining
// keys are deferred: their rows are copied aside, still packed, so that no slot is held during the
// fetch, and a second kernel adds them once the fetched ones are among them.
//
// A bag that goes on in the next chunk of keys leaves its sum so far in its result. If that has
// only 16 bits, the sum is carried in scratch memory instead.

#ifndef HOTROW_CLIENT_CUDA_LOOKUP_KERNELS_H_
#define HOTROW_CLIENT_CUDA_LOOKUP_KERNELS_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>

#include "client/cuda/copy_shape.h"
#include "client/cuda/job_list.h"
#include "client/cuda/layout.h"
#include "common/stamp_floor.h"

namespace hotrow::gpu {

// A key's position in a job fits in this many bits.
inline constexpr uint32_t kPositionBits = 20;

// Wrong offsets can make a job count more misses than it has keys. Those are not listed.
struct alignas(16) LookupCounters {
  uint32_t misses;
  uint32_t distinct_misses;
  uint32_t stale;
  uint32_t bad_bags;
};

struct alignas(8) Miss {
  uint32_t position;
  uint32_t leader;  // The one position that stands for all those with the same key.
};

struct MissArrays {
  Miss* misses;
  uint32_t* rank_of_leader;  // By position: where the key is among the distinct ones.
};

// What the kernel tells the host as soon as it has read all keys, offsets and weights, and before
// it has moved the last rows.
enum ProbeOutcome : uint32_t {
  kStillProbing,
  kAllFresh,  // Every counter is 0, and none is reported.
  kCounted,   // The counters and the lists are complete when the kernel ends.
};

// The scratch memory that each key of a pooled lookup takes: for its row, unless the lookup
// `masks`, and for its share of a chunk's carried sum.
HOTROW_HOST_DEVICE uint32_t GatheredWords(const RowFormat& format, bool masks, Dtype result) {
  return (masks ? 0 : format.words) +
         (result == Dtype::kFp32 ? 0 : (format.dim + kMostBlockRows - 1) / kMostBlockRows);
}

// One slice of a table's lookup.
struct alignas(16) LookupJob {
  // Sets `shape`, in whose rows a block is measured. With pooling they are bags.
  void Shape(uint64_t launch_floats) {
    shape = ShapeFor(format.dim, RowsAreAligned(result, result_dtype, stride), launch_floats);
    if (offsets == nullptr) {
      // On an H100 such rows are copied 4% faster by blocks of 64 than of 128.
      if (format.dim >= 64) shape.rows_per_block = std::min<uint16_t>(shape.rows_per_block, 64);
      return;
    }
    const uint64_t most = shape.rows_per_block;
    const uint64_t keys = has_first_bag && has_last_bag ? part_keys : count;
    shape.rows_per_block = std::max<uint64_t>(keys <= bags ? most : most * bags / keys, 1);
    // A few long bags leave threads idle. With a thread for each value, more loads are in flight.
    if (keys >= 16 * bags && shape.rows_per_block * format.dim <= kMostBlockRows) {
      shape = {format.dim, shape.rows_per_block, false};
    }
  }
  void SetFloor(const StampFloor& floor) {
    limits = floor.all;
    highest_limit = floor.highest;
  }
  uint32_t blocks() const {
    return ((offsets == nullptr ? count : bags) + shape.rows_per_block - 1) / shape.rows_per_block;
  }

  const void* keys;
  void* result;
  uint8_t* found;        // May be null.
  const void* offsets;   // Those of the slice's bags, as the part has them. Null without pooling.
  const float* weights;  // Null, or one for each key of the slice.
  int64_t first_key;     // Of the slice, in its part.
  int64_t part_keys;
  uint64_t bags;
  StampLimits limits;  // With the next, the table's own share of its StampFloor.
  uint64_t highest_limit;
  uint32_t count;        // Of keys.
  uint32_t key_at;       // Where the job's share of the launch's arrays begins, in keys,
  uint32_t gathered_at;  // and in words.
  uint32_t stride;       // Of the result's rows.
  RowFormat format;
  CopyShape shape;
  uint16_t table;
  Dtype result_dtype;
  bool mean : 1;
  bool has_first_bag : 1;  // Of the part.
  bool has_last_bag : 1;   // If so, no offset follows that bag's.
  bool lists_for_host : 1;
  bool int32_keys : 1;
  bool int32_offsets : 1;
  bool are_lengths : 1;  // Only in a slice that has all of the part's bags.
};
static_assert(JobList<LookupJob>::kMostListed >= 29);

// What differs between the replays of a graph, beside the limits themselves.
struct alignas(16) LookupMoment {
  uint64_t pass;    // Above that of any cell.
  uint32_t shards;  // That have limits of their own.
};

struct LookupArgs {
  CacheView cache;
  LookupMoment moment;
  const LookupMoment* uploaded_moment;  // If not null, it takes that one's place.
  const StampLimits* limits_by_shard;
  bool zero_unknown;  // Whether a row that the store does not have gives zeros,
  bool masks;         // and whether a miss does. Else its place is left for the fill.
  bool has_halves;    // Whether any job's result is not fp32.
  uint32_t tiles_per_job;

  // For each job a hash set with two cells a key, each a pass number above a leader's position.
  // Cells of earlier passes count as empty, so the sets are never cleared.
  uint64_t* cells;
  MissArrays device_lists;
  MissArrays host_lists;
  uint64_t* distinct_keys;

  uint8_t* deferred;  // For each pooled key, whether it is. Not needed if the launch masks.
  float* gathered;    // Their GatheredWords.
  // The carried sums of a bag that began in the last pass, and of one that ends in a later one.
  float* carried_in;
  float* carried_out;

  uint64_t* tile_sums;  // Null, or of the jobs' lengths, with `tiles_per_job` for each.

  // These two must be zeros, and are left so.
  uint64_t* arrivals;
  LookupCounters* counters;  // By job.
  // In pinned memory.
  LookupCounters* reported;
  uint32_t* outcome;

  JobList<LookupJob> list;
};

cudaError_t PreloadLookupKernels();

// Bags whose offsets are wrong give NaNs.
cudaError_t LaunchLookup(const LookupArgs& args, cudaStream_t stream);

// Ends the bags with deferred keys. The jobs are those of that launch, but those that have no such
// keys may be left without blocks.
cudaError_t LaunchDeferred(const LookupArgs& args, cudaStream_t stream);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_LOOKUP_KERNELS_H_
