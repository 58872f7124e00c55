#ifndef HOTROW_CLIENT_CUDA_CALLER_MEMORY_H_
#define HOTROW_CLIENT_CUDA_CALLER_MEMORY_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "hotrow/cache.h"

namespace hotrow::gpu {

// Where an array of the caller's is. Kernels use managed memory, but the host may read it next.
enum class Place : uint8_t { kNowhere, kHost, kDevice, kManaged };

// Those of one table's lookup. An empty array is nowhere.
struct Places {
  Place keys, rows, found, offsets, weights;

  // Whether the results must be complete when the lookup returns.
  bool host_reads_results() const {
    const auto is_read = [](Place place) {
      return place == Place::kHost || place == Place::kManaged;
    };
    return is_read(rows) || is_read(found);
  }
};

// Fails if GPU `ordinal` cannot use the arrays, or if offsets in host memory are wrong.
absl::StatusOr<Places> LocateArrays(const TableLookup& lookup, int ordinal);

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_CALLER_MEMORY_H_
