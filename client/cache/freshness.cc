#include "client/cache/freshness.h"

#include <algorithm>
#include <cmath>

namespace hotrow::internal {

void Freshness::SetShards(uint32_t shards) {
  shards_ = std::vector<ShardTimes>(shards);
  shard_count_ = shards;
}

void Freshness::Restart(uint32_t shard) {
  shards_[shard].unbroken_since = static_cast<Stamp>(NowMs()) + 1;
}

void Freshness::Confirm(uint32_t shard, Stamp as_of) { shards_[shard].confirmed = as_of; }

void Freshness::SetDown(uint32_t shard, bool down) {
  if (shards_[shard].down == down) return;
  shards_[shard].down = down;
  down ? ++down_count_ : --down_count_;
}

bool Freshness::IsDown(uint64_t key) const {
  return any_down() && shards_[ShardOfHash(HashKey(key), shard_count_)].down;
}

StampLimits Freshness::OldestAllowed() const {
  const double now = NowMs();
  const auto oldest = [&](double bound) {
    return static_cast<Stamp>(std::max(0.0, std::ceil(now - bound)));
  };
  return {oldest(usable_ms_), oldest(fresh_ms_)};
}

Freshness::Verdict Freshness::Judge(std::vector<StampLimits>& storage) const {
  const StampLimits oldest = OldestAllowed();
  storage.resize(shard_count_);
  if (storage.empty()) return {{oldest, oldest.fresh}};
  Stamp highest = 0;
  bool may_fall = false;
  for (size_t shard = 0; shard < storage.size(); ++shard) {
    // In this order, so that a confirmation is never paired with the start of an earlier feed.
    const Stamp confirmed = shards_[shard].confirmed;
    const Stamp since = shards_[shard].unbroken_since;
    const auto limit = [&](Stamp bound) {
      return since == kNever ? bound : std::max(since, confirmed >= bound ? 0 : bound);
    };
    storage[shard] = {limit(oldest.usable), limit(oldest.fresh)};
    highest = std::max(highest, storage[shard].fresh);
    may_fall |= storage[shard].usable > since;
  }
  if (std::ranges::count(storage, storage[0]) == std::ssize(storage))
    return {{storage[0], highest}, may_fall};
  return {{{}, highest, static_cast<uint32_t>(storage.size()), storage.data()}, may_fall};
}

Freshness::Stamp Freshness::LastingFloor(uint64_t key) const {
  const uint32_t shards = shard_count_;
  const Stamp since =
      shards == 0 ? kNever : shards_[ShardOfHash(HashKey(key), shards)].unbroken_since.load();
  return since == kNever ? OldestAllowed().usable : since;
}

uint32_t Freshness::FreshShards() const {
  const Stamp oldest = OldestAllowed().fresh;
  uint32_t fresh = 0;
  for (uint32_t shard = 0; shard < shard_count_; ++shard) {
    fresh += shards_[shard].confirmed >= oldest && shards_[shard].unbroken_since != kNever ? 1 : 0;
  }
  return fresh;
}

}  // namespace hotrow::internal
