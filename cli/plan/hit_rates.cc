#include "cli/plan/hit_rates.h"

#include <algorithm>
#include <cmath>

#include "cli/plan/row_costs.h"
#include "common/counted.h"
#include "common/duplicates.h"
#include "common/key_hash.h"
#include "common/row_cache/row_cache.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

// The policy counts rows and not bytes, so any width will do. This one dwarfs the index.
constexpr size_t kTrialRowFloats = 28;

// A worker's cache, without a store behind it.
class TrialCache {
 public:
  static absl::StatusOr<TrialCache> Create(double rows) {
    TrialCache trial;
    const double bytes =
        std::max<double>(rows, Traffic::kFewestRows) * HostRowBytes(kTrialRowFloats);
    HOTROW_ASSIGN_OR_RETURN(trial.cache_, RowCache::Create(static_cast<size_t>(bytes)));
    HOTROW_ASSIGN_OR_RETURN(trial.table_, trial.cache_->AddTable(kTrialRowFloats));
    return trial;
  }

  size_t CountMisses(std::span<const Key> batch) {
    rows_.resize(std::max(rows_.size(), batch.size() * kTrialRowFloats));
    misses_.clear();
    cache_->Lookup(*table_, batch, kTrialRowFloats, rows_.data(), misses_);
    cache_->Put(*table_, DistinctKeys(SelectKeys(batch, misses_)).keys(), rows_.data(),
                RowCache::WhenFull::kEvict);
    return misses_.size();
  }

 private:
  std::unique_ptr<RowCache> cache_;
  std::unique_ptr<RowCache::Table> table_;
  std::vector<float> rows_;
  std::vector<size_t> misses_;
};

// Draws ranks from 1 on, by inverting the integral of the density and rejecting its excess.
class ZipfRanks {
 public:
  ZipfRanks(double exponent, uint64_t ranks)
      : power_(std::abs(1 - exponent) < 1e-6 ? 1e-6 : 1 - exponent),
        last_(static_cast<double>(ranks)),
        low_(Integral(1.5) - 1),
        high_(Integral(last_ + 0.5)) {}

  double Next() {
    constexpr double kAlmostExactFrom = 16;
    for (;;) {
      const double area = low_ + (high_ - low_) * static_cast<double>(HashKey(++draws_)) * 0x1p-64;
      const double rank = std::clamp(std::round(std::pow(area * power_, 1 / power_)), 1.0, last_);
      if (rank >= kAlmostExactFrom || area >= Integral(rank + 0.5) - std::pow(rank, power_ - 1)) {
        return rank;
      }
    }
  }

 private:
  double Integral(double x) const { return std::pow(x, power_) / power_; }

  const double power_;
  const double last_;
  const double low_;
  const double high_;
  uint64_t draws_ = 0;
};

}  // namespace

Traffic Traffic::Zipf(double exponent, uint64_t keys, uint32_t batch) {
  Traffic traffic;
  traffic.exponent_ = exponent;
  traffic.distinct_keys_ = keys;
  traffic.batch_ = batch;
  return traffic;
}

Traffic Traffic::Recorded(std::vector<Key> trace, uint32_t batch) {
  Traffic traffic;
  traffic.trace_ = trace;
  std::ranges::sort(trace);
  traffic.distinct_keys_ = std::unique(trace.begin(), trace.end()) - trace.begin();
  traffic.batch_ = batch;
  return traffic;
}

std::string Traffic::Description() const {
  if (trace_.empty()) return fmt::format("Zipf's law with exponent {}", exponent_);
  return fmt::format("a trace of {}, {} distinct", Counted(trace_.size(), "key"), distinct_keys_);
}

absl::StatusOr<double> Traffic::HitRate(uint64_t cached_rows) const {
  cached_rows = std::min(cached_rows, 2 * distinct_keys_);
  return trace_.empty() ? HitRateOfZipf(cached_rows) : HitRateOfTrace(cached_rows);
}

// Keys of neighbouring ranks are as good as equally frequent. So one key can stand for `scale` of
// them, in a cache that is smaller by as much.
absl::StatusOr<double> Traffic::HitRateOfZipf(uint64_t cached_rows) const {
  constexpr double kMostRows = 8192;
  constexpr size_t kCountedKeys = 1 << 18;
  constexpr size_t kWarmingKeys = 4 * kCountedKeys;
  if (cached_rows >= distinct_keys_) return 1.0;
  const double scale = std::max(1.0, std::round(static_cast<double>(cached_rows) / kMostRows));
  HOTROW_ASSIGN_OR_RETURN(TrialCache cache,
                          TrialCache::Create(static_cast<double>(cached_rows) / scale));
  ZipfRanks ranks(exponent_, distinct_keys_);
  std::vector<Key> batch(static_cast<size_t>(std::clamp<double>(batch_ / scale, 16, kCountedKeys)));
  double counted = 0;
  double misses = 0;
  for (size_t played = 0; played < kWarmingKeys + kCountedKeys; played += batch.size()) {
    for (Key& key : batch) key = static_cast<Key>((ranks.Next() - 1) / scale);
    const size_t missed = cache.CountMisses(batch);
    if (played < kWarmingKeys) continue;
    counted += batch.size();
    misses += missed;
  }
  return 1 - misses / counted;
}

// A large cache is played a share of the keys, chosen by hash. Only its misses are scaled back up,
// since the hits depend on whether the few most frequent keys are among them.
absl::StatusOr<double> Traffic::HitRateOfTrace(uint64_t cached_rows) const {
  constexpr double kMostRows = 1 << 17;
  const double share = std::min(1.0, kMostRows / static_cast<double>(cached_rows));
  HOTROW_ASSIGN_OR_RETURN(TrialCache cache,
                          TrialCache::Create(static_cast<double>(cached_rows) * share));
  const auto play = [&](std::span<const Key> keys) {
    size_t misses = 0;
    std::vector<Key> batch;
    for (size_t first = 0; first < keys.size(); first += batch_, batch.clear()) {
      for (const Key key : keys.subspan(first, std::min<size_t>(batch_, keys.size() - first))) {
        if (static_cast<double>(HashKey(key)) * 0x1p-64 <= share) batch.push_back(key);
      }
      misses += cache.CountMisses(batch);
    }
    return static_cast<double>(misses) / share / static_cast<double>(keys.size());
  };
  play(std::span(trace_).first(trace_.size() / 2));
  return std::max(0.0, 1 - play(std::span(trace_).subspan(trace_.size() / 2)));
}

absl::StatusOr<uint64_t> Traffic::RowsFor(double hit_rate) const {
  HOTROW_ASSIGN_OR_RETURN(const double best, HitRate(2 * distinct_keys_));
  if (best < hit_rate) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "no cache hits {:.4g}% of this trace: {:.3g}% of the lookups in its second half "
                 "are a key's first. Lower --hit-rate, or record a longer trace",
                 100 * hit_rate, 100 * (1 - best));
  }
  auto enough = static_cast<double>(distinct_keys_);
  for (double too_few = kFewestRows; enough > 1.02 * too_few;) {
    const double rows = std::sqrt(too_few * enough);
    HOTROW_ASSIGN_OR_RETURN(const double rate, HitRate(static_cast<uint64_t>(rows)));
    (rate >= hit_rate ? enough : too_few) = rows;
  }
  return static_cast<uint64_t>(enough);
}

}  // namespace hotrow::cli
