// The cache's hit rate beside that of two simulated caches with as many rows, on the same keys.

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "bench/benchmarks.h"
#include "bench/serving.h"

namespace hotrow::bench {
namespace {

// Exact LRU, a key at a time. So a key that misses twice in a batch is a hit the second time, which
// it is not for the real cache.
class SimulatedLru {
 public:
  SimulatedLru(size_t table_rows, size_t capacity)
      : capacity_(capacity), places_(table_rows, order_.end()) {}

  double HitRate(std::span<const Key> keys) {
    size_t hits = 0;
    for (const Key key : keys) {
      const uint64_t row = RowOfKey(key);
      if (places_[row] != order_.end()) {
        ++hits;
      } else if (order_.size() < capacity_) {
        places_[row] = order_.insert(order_.end(), row);
      } else {
        places_[row] = std::exchange(places_[order_.back()], order_.end());
        order_.back() = row;
      }
      order_.splice(order_.begin(), order_, places_[row]);
    }
    return static_cast<double>(hits) / static_cast<double>(keys.size());
  }

 private:
  const size_t capacity_;
  std::list<uint64_t> order_;  // The latest first.
  std::vector<std::list<uint64_t>::iterator> places_;
};

// In percent.
struct HitRates {
  double cache = 0;
  double lru = 0;
  double ideal = 0;  // Of a cache that is given the most probable keys.

  std::string ToString() const {
    return fmt::format("the cache {:.2f}%, LRU {:.2f}%, the most frequent keys {:.2f}%", cache, lru,
                       ideal);
  }
};

class HitRateTrial {
 public:
  explicit HitRateTrial(size_t shrink) : served_(shrink) {
    const std::vector<Key> keys = zipf_.NextKeys(kWarmingLookups / shrink);
    LookUpAll(served_.cache, keys);
    lru_.emplace(served_.rows, capacity_ = served_.cache.stats().rows).HitRate(keys);
  }

  size_t capacity() const { return capacity_; }

  // From now on the most frequent keys are some that were rare.
  void Shift() { hottest_row_ = served_.rows / 2; }

  HitRates Run(size_t lookups) {
    std::vector<Key> keys = zipf_.NextKeys(lookups);
    size_t ideal_hits = 0;
    for (Key& key : keys) {
      ideal_hits += RowOfKey(key) < capacity_ ? 1 : 0;
      key = KeyOfRow((RowOfKey(key) + hottest_row_) % served_.rows);
    }
    return {100 * LookUpAll(served_.cache, keys), 100 * lru_->HitRate(keys),
            100 * static_cast<double>(ideal_hits) / static_cast<double>(keys.size())};
  }

 private:
  const ServedTable served_;
  Zipf zipf_{served_.rows, /*seed=*/1};
  size_t capacity_ = 0;
  size_t hottest_row_ = 0;
  std::optional<SimulatedLru> lru_;
};

}  // namespace

Results HitRate(size_t shrink) {
  constexpr double kMostPoints = 3;
  constexpr int kSteps = 20;
  const size_t step = kWarmingLookups / kSteps / shrink;
  HitRateTrial trial(shrink);
  const HitRates warm = trial.Run(10 * step);

  trial.Shift();
  HitRates shifted;
  int steps_to_recover = 1;
  std::string course;
  for (int steps = 1; steps <= kSteps; ++steps) {
    shifted = trial.Run(step);
    if (shifted.cache <= shifted.lru || shifted.ideal - shifted.cache > kMostPoints) {
      steps_to_recover = steps + 1;
    }
    if (steps <= 6) course += fmt::format("{:.1f}%, ", shifted.cache);
  }
  constexpr double kMillionsPerStep = 1e-6 * kWarmingLookups / kSteps;
  return {.measurements = {
              {"the cache's misses, over LRU's", (100 - warm.cache) / (100 - warm.lru), 1,
               fmt::format("hits with {} rows: {}", trial.capacity(), warm.ToString())},
              {"points of hit rate below holding the most frequent keys", warm.ideal - warm.cache,
               kMostPoints},
              {"millions of lookups until both hold again after the hot set shifts",
               steps_to_recover * kMillionsPerStep, kSteps * kMillionsPerStep,
               fmt::format("by half millions {}and at last {}", course, shifted.ToString())}}};
}

}  // namespace hotrow::bench
