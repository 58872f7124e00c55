// What the host does with a caller's arrays of rows. `dim` is that of their table.

#ifndef HOTROW_CLIENT_CACHE_ROW_ARRAYS_H_
#define HOTROW_CLIENT_CACHE_ROW_ARRAYS_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "hotrow/arrays.h"

namespace hotrow::internal {

inline size_t StrideOf(const ConstRowArray& rows, size_t dim) {
  return rows.stride() == 0 ? dim : rows.stride();
}

// Whether they are floats, end to end.
inline bool IsPlain(const ConstRowArray& rows, size_t dim) {
  return rows.dtype() == Dtype::kFp32 && StrideOf(rows, dim) == dim;
}

template <typename Float>
BasicRowArray<Float> SomeRows(const BasicRowArray<Float>& rows, size_t dim, size_t first,
                              size_t count) {
  return rows.subspan(first * StrideOf(rows, dim), count * dim);
}

// Checks all but their size. `what` is their name, in the plural.
absl::Status CheckLayout(const ConstRowArray& rows, size_t dim, std::string_view table,
                         std::string_view what);

// Both are in host memory and of one size. Their dtypes are the same, or one is fp32.
void ConvertRows(const ConstRowArray& from, const RowArray& to, size_t dim);

// Unpacks as many stored rows of `dtype` as `to` has room for.
void UnpackRowsTo(Dtype dtype, uint32_t dim, const float* packed, const RowArray& to);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_ROW_ARRAYS_H_
