#include "client/cache/bag_checks.h"

#include <algorithm>

#include "common/counted.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

template <typename Offset>
absl::Status CheckOffsetsOf(const TableLookup& lookup, std::span<const Offset> offsets) {
  if (!offsets.empty() && offsets[0] != 0) {
    return Invalid("the offsets for table {} start at {}, but must start at 0", Quote(lookup.table),
                   offsets[0]);
  }
  if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
    return Invalid("the offsets for table {} fall from {} to {} at bag {}", Quote(lookup.table),
                   *(fall - 1), *fall, fall - offsets.begin());
  }
  if (!offsets.empty() && static_cast<size_t>(offsets.back()) > lookup.keys.size()) {
    return Invalid("the offsets for table {} reach {}, but it is given only {}",
                   Quote(lookup.table), offsets.back(), Counted(lookup.keys.size(), "key"));
  }
  return absl::OkStatus();
}

}  // namespace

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
    return refuse(fmt::format("has {}, but {}", Counted(keys, "key"),
                              Counted(lookup.weights.size(), "weight")));
  }
  if (lookup.pooling == Pooling::kNone) {
    return lookup.offsets.empty() ? absl::OkStatus() : refuse("has offsets, but no pooling");
  }
  if (lookup.offsets.empty() && keys != 0) return refuse("is pooled, but has no offsets");
  return absl::OkStatus();
}

absl::Status CheckOffsets(const TableLookup& lookup) {
  return lookup.offsets.Visit([&](auto offsets) { return CheckOffsetsOf(lookup, offsets); });
}

}  // namespace hotrow::internal
