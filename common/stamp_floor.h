#ifndef HOTROW_COMMON_STAMP_FLOOR_H_
#define HOTROW_COMMON_STAMP_FLOOR_H_

#include <cstdint>
#include <initializer_list>

#include "common/key_hash.h"

namespace hotrow {

// The oldest stamps that a cached row may have.
struct alignas(16) StampLimits {
  bool operator==(const StampLimits&) const = default;

  uint64_t usable = 0;  // To be a hit at all.
  uint64_t fresh = 0;   // Not to count as stale. It is at least `usable`.
};

enum class RowAge : uint8_t { kFresh, kStale, kExpired };

// Judges cached rows by their stamps. Compiled for the CPU and the GPU.
struct StampFloor {
  // Rows stamped below `stamp` are expired, and all others fresh.
  static StampFloor At(uint64_t stamp) { return {{stamp, stamp}, stamp}; }

  // Expires, as well, every row stamped below `stamp`.
  void Raise(uint64_t stamp) {
    for (uint64_t* limit : {&all.usable, &all.fresh, &highest})
      *limit = *limit > stamp ? *limit : stamp;
  }

  HOTROW_HOST_DEVICE uint32_t ShardOf(uint64_t key) const {
    return ShardOfHash(HashKey(key), shards);
  }

  // `load` reads the StampLimits at an address.
  template <typename Load>
  HOTROW_HOST_DEVICE RowAge Judge(uint64_t stamp, uint64_t key, Load load) const {
    if (stamp >= highest) return RowAge::kFresh;
    const StampLimits own = shards == 0 ? all : load(by_shard + ShardOf(key));
    if (stamp < all.usable || stamp < own.usable) return RowAge::kExpired;
    return stamp < all.fresh || stamp < own.fresh ? RowAge::kStale : RowAge::kFresh;
  }

  StampLimits all;       // For every row.
  uint64_t highest = 0;  // Of all the limits, so that most rows need no more than this.
  uint32_t shards = 0;   // 0 if no shard has further limits of its own.
  const StampLimits* by_shard = nullptr;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_STAMP_FLOOR_H_
