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

template <typename Length>
absl::Status CheckLengthsOf(const TableLookup& lookup, std::span<const Length> lengths) {
  size_t left = lookup.keys.size();
  for (const Length length : lengths) {
    if (length < 0 || static_cast<size_t>(length) > left) return WrongBags(lookup);
    left -= length;
  }
  return left == 0 ? absl::OkStatus() : WrongBags(lookup);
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
  if (lookup.offsets.empty()) return absl::OkStatus();
  return lookup.offsets.Visit([&](auto bags) {
    return lookup.offsets.are_lengths() ? CheckLengthsOf(lookup, bags)
                                        : CheckOffsetsOf(lookup, bags);
  });
}

absl::Status WrongBags(const TableLookup& lookup) {
  const std::string keys = Counted(lookup.keys.size(), "key");
  if (lookup.offsets.are_lengths()) {
    return Invalid("the lengths for table {} must not be negative, and must add up to its {}",
                   Quote(lookup.table), keys);
  }
  return Invalid("the offsets for table {} must start at 0, never fall and stay within its {}",
                 Quote(lookup.table), keys);
}

}  // namespace hotrow::internal
