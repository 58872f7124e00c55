// How a trainer's cache lies on a GPU.
//
// Each row has an id for as long as it is cached, and under that a record. The index is a hash
// table of 32-bit words, each a digest of the table and key above an id. A record names a slot in
// one of two tiers: the GPU's memory, or pinned host memory. Rows have no header.
//
// Only the side stream uses the index and the free lists. The caller's stream uses the records of
// pinned rows, which are all in the GPU's tier, and the spare slots.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_RECORDS_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_RECORDS_H_

#include <cstdint>

#include "client/train/row_ref.h"

namespace hotrow::gpu::train {

using internal::RowId;
using internal::RowRef;

inline constexpr RowId kNoRow = 0xffffffff;

enum Tier : uint8_t { kDeviceTier, kHostTier, kNoTier };
inline constexpr uint32_t kTiers = 2;

inline constexpr uint32_t kMostRowUses = 15;
// A row is pinned if it has the present stamp. They go round from 1 to this.
inline constexpr uint32_t kLastStamp = (1U << 14) - 1;
inline constexpr uint32_t kDirty = 1U << 31;

// Steps write only `slot`, and so need not be ordered with admissions, which write `state`.
struct alignas(16) Record {
  uint64_t key;
  uint32_t slot;  // And kDirty.
  uint32_t state;
};

// A record, two words of the index, and a place among the free ids.
inline constexpr uint32_t kIndexBytesPerRow = sizeof(Record) + 3 * sizeof(uint32_t);

// These views own nothing.

struct IndexView {
  Record* records;
  // From the position that is the number of rows up to `end`. The ids from `end` on were never
  // used.
  RowId* free_ids;
  RowId end;
  uint32_t* words;
  uint32_t word_count;
  uint32_t id_bits;
  uint64_t salt;
};

struct alignas(16) SlotSize {
  uint32_t stride;  // In floats.
  uint32_t per_page[kTiers];
  uint32_t first_spare;
};

// The pages of one size in one tier are a pool. A page ends with a word for each of its slots, and
// together these are the pool's free list, which starts at the position that is its `used`. A word
// holds its slot XOR its position, so a new page needs only zeros.
struct SlotsView {
  const uint32_t* size_of_table;
  const SlotSize* sizes;
  uint32_t size_count;
  uint32_t most_pages;
  float* const* pages;  // `most_pages` for each pool.
  uint32_t* used;       // For each pool.
  uint32_t* spares;
};

// A table's share of some distinct keys.
struct alignas(8) TableRange {
  uint32_t begin;
  uint32_t first_spare;  // Among those of its size.
};

// Distinct keys in the order of their tables, and the ids of their rows.
struct KeysView {
  const uint64_t* keys;
  const TableRange* tables;
  uint32_t table_count;
  uint32_t count;
  RowId* ids;
};

// Some of a claim's ids, as one of a kernel's Jobs.
struct IdRun {
  uint64_t threads() const { return count; }

  uint64_t first_thread;
  const RowId* ids;
  uint32_t count;
};

// A tally's ticket counts the rows that have asked a scan for room, above their bytes.
inline constexpr uint32_t kTicketByteBits = 40;

// What a kernel counts for the host.
struct Tally {
  uint64_t ticket;
  RowId resume;  // The first that a scan had no room for, or kNoRow.
  uint32_t listed[2];
};

struct TallyView {
  Tally* totals;
  uint32_t* by_size;  // For each of the two lists, and each size.
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_RECORDS_H_
