#ifndef HOTROW_CLIENT_CUDA_CALLER_MEMORY_H_
#define HOTROW_CLIENT_CUDA_CALLER_MEMORY_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "hotrow/cache.h"

namespace hotrow::gpu {

// Where an array of the caller's is. Kernels use managed memory, but the host may read it next.
enum class Place : uint8_t { kNowhere, kHost, kDevice, kManaged };

inline bool HostReads(Place place) { return place == Place::kHost || place == Place::kManaged; }

// Fails if GPU `ordinal` cannot use the array. `what` is its name, in the plural.
absl::StatusOr<Place> Locate(const void* array, size_t alignment, int ordinal,
                             std::string_view what);

// Of a span, or of one of the arrays of hotrow/arrays.h.
template <typename Array>
size_t ItemBytes(const Array& array) {
  if constexpr (requires { array.item_bytes(); }) {
    return array.item_bytes();
  } else {
    return sizeof(typename Array::value_type);
  }
}

// An empty array is nowhere.
template <typename Array>
absl::StatusOr<Place> Locate(const Array& array, int ordinal, std::string_view what) {
  if (array.empty()) return Place::kNowhere;
  return Locate(array.data(), ItemBytes(array), ordinal, what);
}

// Those of one table's lookup.
struct Places {
  Place keys, rows, found, offsets, weights;

  // Whether the results must be complete when the lookup returns.
  bool host_reads_results() const { return HostReads(rows) || HostReads(found); }
};

// Locates the arrays of one call. With many tables they are mostly parts of a few allocations, so
// it asks CUDA about each of those once. It must not outlive any of the arrays.
class Locator {
 public:
  Locator(int ordinal, size_t tables) : ordinal_(ordinal), has_many_(tables > 2) {}

  // Fails if the GPU cannot use the arrays, or if offsets in host memory are wrong.
  absl::StatusOr<Places> LocateArrays(const TableLookup& lookup);

 private:
  struct Allocation {
    uintptr_t first;
    size_t bytes;
  };

  template <typename Array>
  absl::Status Find(const Array& array, std::string_view what, Place& place);

  const int ordinal_;
  const bool has_many_;
  std::array<Allocation, 6> on_device_ = {};
  size_t asked_ = 0;
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_CALLER_MEMORY_H_
