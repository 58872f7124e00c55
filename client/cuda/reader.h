#ifndef HOTROW_CLIENT_CUDA_READER_H_
#define HOTROW_CLIENT_CUDA_READER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/cache/cache_device.h"
#include "client/cuda/geometry.h"
#include "client/cuda/layout.h"
#include "client/cuda/workspace_pool.h"

namespace hotrow::gpu {

// Does CacheDevice::Lookup on the caller's stream, with GPU `ordinal` current. Thread-safe.
absl::StatusOr<internal::LookupCounts> ReadRows(int ordinal, const Geometry& geometry,
                                                const CacheView& cache, WorkspacePool& pool,
                                                const internal::CacheDevice::Query& given,
                                                internal::CacheDevice::Fetch fetch);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_READER_H_
