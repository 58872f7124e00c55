#ifndef HOTROW_CLIENT_CACHE_CPU_LOOKUP_H_
#define HOTROW_CLIENT_CACHE_CPU_LOOKUP_H_

#include <memory>
#include <span>

#include "client/cache/cache_device.h"
#include "common/row_cache/row_cache.h"

namespace hotrow::internal {

struct CpuTable {
  RowShape shape;
  std::unique_ptr<RowCache::Table> cached;  // A row's mark says whether the store has it.
};

// Does CacheDevice::Lookup on rows in host memory. Thread-safe.
absl::StatusOr<LookupCounts> LookUpOnCpu(RowCache& cache, std::span<const CpuTable> tables,
                                         const CacheDevice::Query& given, CacheDevice::Fetch fetch);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_CPU_LOOKUP_H_
