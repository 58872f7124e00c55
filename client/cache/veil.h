#ifndef HOTROW_CLIENT_CACHE_VEIL_H_
#define HOTROW_CLIENT_CACHE_VEIL_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "common/stamp_floor.h"
#include "hotrow/key.h"

namespace hotrow::internal {

// Hides cached rows that the updater has yet to replace or take out, by raising the stamp that
// lookups ask of a narrow range of key hashes. Other rows in that range are misses meanwhile.
// Thread-safe and lock-free.
class Veil {
 public:
  static constexpr size_t kMostCovers = (size_t{1} << 24) - 1;

  // Hides the key's rows that are stamped below `floor`, until one Uncover for this call.
  void Cover(Key key, uint64_t floor);
  void Uncover(Key key);

  bool hides_any() const { return covers_ != 0; }

  // `floor`, raised to hide what is covered now. The result points into `storage`, and `floor` must
  // not.
  StampFloor Over(const StampFloor& floor, std::vector<StampLimits>& storage) const;

 private:
  static constexpr uint32_t kRanges = 1024;

  std::atomic<uint64_t>& RangeOf(Key key) { return ranges_[ShardOfHash(HashKey(key), kRanges)]; }

  std::array<std::atomic<uint64_t>, kRanges> ranges_{};  // A count of covers, above their floor.
  std::atomic<int64_t> covers_{0};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_VEIL_H_
