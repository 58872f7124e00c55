#include "client/cuda/caller_memory.h"

#include <algorithm>

#include "client/cache/bag_checks.h"
#include "client/cuda/runtime.h"
#include "common/status.h"

namespace hotrow::gpu {
namespace {

// The driver's cuMemGetAddressRange, for which the runtime has no call. It returns 0 on success.
using GetAddressRange = int (*)(uintptr_t* first, size_t* bytes, uintptr_t address);

// Null if the driver lacks it.
GetAddressRange FindGetAddressRange() {
  constexpr char kName[] = "cuMemGetAddressRange";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t error = cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault);
#endif
  return CudaStatus(error, "ask the driver").ok() ? reinterpret_cast<GetAddressRange>(function)
                                                  : nullptr;
}

}  // namespace

absl::StatusOr<Place> Locate(const void* array, size_t alignment, int ordinal,
                             std::string_view what) {
  cudaPointerAttributes attributes = {};
  HOTROW_RETURN_IF_ERROR(
      CudaStatus(cudaPointerGetAttributes(&attributes, array), "locate the caller's memory"));
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
    return Place::kHost;
  }
  // A misaligned access would make the GPU unusable for the rest of the process.
  if (reinterpret_cast<uintptr_t>(array) % alignment != 0) {
    return Invalid("the {} in GPU memory must be aligned to {} bytes", what, alignment);
  }
  if (attributes.type == cudaMemoryTypeManaged) return Place::kManaged;
  if (attributes.device != ordinal) {
    return Invalid("the {} are on cuda:{}, but the cache is on cuda:{}", what, attributes.device,
                   ordinal);
  }
  return Place::kDevice;
}

template <typename Array>
absl::Status Locator::Find(const Array& array, std::string_view what, Place& place) {
  if (array.empty()) return absl::OkStatus();
  const auto address = reinterpret_cast<uintptr_t>(array.data());
  const auto holds_it = [&](const Allocation& known) {
    return address - known.first < known.bytes;
  };
  if ((address & (ItemBytes(array) - 1)) == 0 && std::ranges::any_of(on_device_, holds_it)) {
    place = Place::kDevice;
    return absl::OkStatus();
  }
  HOTROW_ASSIGN_OR_RETURN(place, Locate(array, ordinal_, what));
  if (!has_many_ || place != Place::kDevice || asked_ == on_device_.size()) return absl::OkStatus();
  static const GetAddressRange kGetAddressRange = FindGetAddressRange();
  Allocation found = {};
  const bool is_known =
      kGetAddressRange != nullptr && kGetAddressRange(&found.first, &found.bytes, address) == 0;
  on_device_[asked_++] = is_known ? found : Allocation{};
  return absl::OkStatus();
}

absl::StatusOr<Places> Locator::LocateArrays(const TableLookup& lookup) {
  Places places = {};
  HOTROW_RETURN_IF_ERROR(Find(lookup.keys, "keys", places.keys));
  HOTROW_RETURN_IF_ERROR(Find(lookup.rows, "rows", places.rows));
  HOTROW_RETURN_IF_ERROR(Find(lookup.found, "found flags", places.found));
  HOTROW_RETURN_IF_ERROR(Find(lookup.offsets, "offsets", places.offsets));
  HOTROW_RETURN_IF_ERROR(Find(lookup.weights, "weights", places.weights));
  if (places.offsets == Place::kHost) {
    HOTROW_RETURN_IF_ERROR(internal::CheckOffsets(lookup));
  } else if (places.offsets != Place::kNowhere && places.rows == Place::kHost) {
    return Invalid("the offsets for table {} are in GPU memory, so its rows must be too",
                   Quote(lookup.table));
  }
  return places;
}

}  // namespace hotrow::gpu
