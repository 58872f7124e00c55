#ifndef HOTROW_CLIENT_CUDA_GEOMETRY_H_
#define HOTROW_CLIENT_CUDA_GEOMETRY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cache/cache_device.h"
#include "client/cuda/layout.h"

namespace hotrow::gpu {

// How a cache's budget is divided, and how much scratch memory its calls may use beside it.
struct Geometry {
  struct Table {
    RowFormat format;
    // Tables whose slots have the same size share a class. A table has none, and is not cached, if
    // one row would take over a quarter of the budget.
    std::optional<uint32_t> size_class;
  };

  static absl::StatusOr<Geometry> For(const internal::CacheDeviceOptions& options);

  // The room for a row in a slot of the class: a multiple of four.
  uint32_t SlotWords(uint32_t size_class) const {
    return (slot_units[size_class] - 1) * (kUnitBytes / sizeof(float));
  }

  std::vector<Table> tables;
  std::vector<uint32_t> slot_units;  // By size class.

  uint32_t buckets = 0;
  uint32_t ghosts = 0;
  uint64_t arena_units = 0;
  uint32_t page_units = 0;  // Whole cache lines. The last page may be shorter.

  uint32_t pass_keys = 0;       // The most keys that one launch looks up. A power of two.
  uint32_t staging_floats = 0;  // The most that one buffer of rows holds. A power of two.
  uint32_t gathered_words = 0;  // The most that pooling gathers in one pass. A power of two.
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_GEOMETRY_H_
