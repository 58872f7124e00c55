#include "client/cuda/caller_memory.h"

#include "client/cache/bag_checks.h"
#include "client/cuda/runtime.h"
#include "common/status.h"

namespace hotrow::gpu {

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

absl::StatusOr<Places> LocateArrays(const TableLookup& lookup, int ordinal) {
  Places places = {};
  HOTROW_ASSIGN_OR_RETURN(places.keys, Locate(lookup.keys, ordinal, "keys"));
  HOTROW_ASSIGN_OR_RETURN(places.rows, Locate(lookup.rows, ordinal, "rows"));
  HOTROW_ASSIGN_OR_RETURN(places.found, Locate(lookup.found, ordinal, "found flags"));
  HOTROW_ASSIGN_OR_RETURN(places.offsets, Locate(lookup.offsets, ordinal, "offsets"));
  HOTROW_ASSIGN_OR_RETURN(places.weights, Locate(lookup.weights, ordinal, "weights"));
  if (places.offsets == Place::kHost) {
    HOTROW_RETURN_IF_ERROR(internal::CheckOffsets(lookup));
  } else if (places.offsets != Place::kNowhere && places.rows == Place::kHost) {
    return Invalid("the offsets for table {} are in GPU memory, so its rows must be too",
                   Quote(lookup.table));
  }
  return places;
}

}  // namespace hotrow::gpu
