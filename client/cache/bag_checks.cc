#include "client/cache/bag_checks.h"

#include "common/status.h"

namespace hotrow::internal {

absl::Status CheckBags(const TableLookup& lookup) {
  const size_t keys = lookup.keys.size();
  const auto refuse = [&](const std::string& why) {
    return Invalid("the lookup of table {} {}", Quote(lookup.table), why);
  };
  if (lookup.pooling > Pooling::kMean) return refuse("has an unknown pooling");
  if (!lookup.weights.empty() && lookup.pooling != Pooling::kSum) {
    return refuse("has weights, which need sum pooling");
  }
  if (!lookup.weights.empty() && lookup.weights.size() != keys) {
    return refuse(fmt::format("has {} keys, but {} weights", keys, lookup.weights.size()));
  }
  if (lookup.pooling == Pooling::kNone) {
    return lookup.offsets.empty() ? absl::OkStatus() : refuse("has offsets, but no pooling");
  }
  if (lookup.offsets.empty() && keys != 0) return refuse("is pooled, but has no offsets");
  return absl::OkStatus();
}

}  // namespace hotrow::internal
