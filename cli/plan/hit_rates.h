#ifndef HOTROW_CLI_PLAN_HIT_RATES_H_
#define HOTROW_CLI_PLAN_HIT_RATES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/key.h"

namespace hotrow::cli {

// The keys that a worker looks up. It predicts hit rates by playing them to the real RowCache,
// scaled down where that would be large.
class Traffic {
 public:
  static constexpr uint64_t kFewestRows = 256;  // That a cache can be made for.

  // The k-th most frequent of `keys` comes with a probability of about 1 / k^exponent.
  static Traffic Zipf(double exponent, uint64_t keys, uint32_t batch);
  // The first half of the trace warms the cache, and hits are counted in the second.
  static Traffic Recorded(std::vector<Key> trace, uint32_t batch);

  uint64_t distinct_keys() const { return distinct_keys_; }
  std::string Description() const;

  absl::StatusOr<double> HitRate(uint64_t cached_rows) const;
  // The fewest, to within a few percent. Fails if no cache hits that often.
  absl::StatusOr<uint64_t> RowsFor(double hit_rate) const;

 private:
  absl::StatusOr<double> HitRateOfZipf(uint64_t cached_rows) const;
  absl::StatusOr<double> HitRateOfTrace(uint64_t cached_rows) const;

  double exponent_ = 0;
  std::vector<Key> trace_;
  uint64_t distinct_keys_ = 0;
  uint32_t batch_ = 0;
};

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_PLAN_HIT_RATES_H_
