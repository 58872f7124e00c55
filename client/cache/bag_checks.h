#ifndef HOTROW_CLIENT_CACHE_BAG_CHECKS_H_
#define HOTROW_CLIENT_CACHE_BAG_CHECKS_H_

#include "absl/status/status.h"
#include "hotrow/cache.h"
#include "hotrow/trainer.h"

namespace hotrow::internal {

// The feature, as the checks take it.
inline TableLookup LookupOf(const Feature& feature) {
  return {.table = feature.table,
          .keys = feature.keys,
          .pooling = feature.pooling,
          .offsets = feature.offsets,
          .weights = feature.weights};
}

// Checks that the pooling, and the numbers of keys, offsets and weights, go together. It reads none
// of the arrays, which may be on a GPU.
absl::Status CheckBags(const TableLookup& lookup);

// Checks the offsets or lengths of a pooled lookup, which must be in host memory.
absl::Status CheckOffsets(const TableLookup& lookup);

// The error for those that are known to be wrong. It does not read them.
absl::Status WrongBags(const TableLookup& lookup);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_BAG_CHECKS_H_
