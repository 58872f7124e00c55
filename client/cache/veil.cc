#include "client/cache/veil.h"

#include <algorithm>

namespace hotrow::internal {
namespace {

constexpr uint64_t kOneCover = uint64_t{1} << 40;

}  // namespace

void Veil::Cover(Key key, uint64_t floor) {
  ++covers_;
  std::atomic<uint64_t>& range = RangeOf(key);
  uint64_t old = range;
  while (!range.compare_exchange_weak(
      old, (old / kOneCover + 1) * kOneCover + std::max(old % kOneCover, floor))) {
  }
}

void Veil::Uncover(Key key) {
  std::atomic<uint64_t>& range = RangeOf(key);
  uint64_t old = range;
  while (!range.compare_exchange_weak(old, old < 2 * kOneCover ? 0 : old - kOneCover)) {
  }
  --covers_;
}

StampFloor Veil::Over(const StampFloor& floor, std::vector<StampLimits>& storage) const {
  // Each shard is cut into equal pieces, about as fine as the ranges.
  const uint32_t shards = std::max(floor.shards, 1U);
  const uint32_t per_shard = (kRanges + shards - 1) / shards;
  const uint32_t pieces = shards * per_shard;
  storage.assign(pieces, {});
  for (uint32_t piece = 0; floor.shards != 0 && piece < pieces; ++piece) {
    storage[piece] = floor.by_shard[piece / per_shard];
  }
  StampFloor veiled = {floor.all, floor.highest, pieces, storage.data()};
  for (uint32_t range = 0; range < kRanges; ++range) {
    const uint64_t stamp = ranges_[range] % kOneCover;
    if (stamp == 0) continue;
    const uint64_t first = FirstHashOfShard(range, kRanges);
    const uint32_t last_piece = ShardOfHash(first + UINT64_MAX / kRanges, pieces);
    for (uint32_t piece = ShardOfHash(first, pieces); piece <= last_piece; ++piece) {
      storage[piece] = {std::max(storage[piece].usable, stamp),
                        std::max(storage[piece].fresh, stamp)};
    }
    veiled.highest = std::max(veiled.highest, stamp);
  }
  return veiled;
}

}  // namespace hotrow::internal
