// Which of DLPack's arrays the library can take as they are.

#ifndef HOTROW_PYTHON_NATIVE_ROW_LAYOUT_H_
#define HOTROW_PYTHON_NATIVE_ROW_LAYOUT_H_

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "hotrow/arrays.h"

namespace hotrow::python {

inline std::optional<Dtype> RowDtypeOf(nanobind::dlpack::dtype dtype) {
  using Code = nanobind::dlpack::dtype_code;
  if (dtype == nanobind::dtype<float>()) return Dtype::kFp32;
  if (dtype.bits != 16 || dtype.lanes != 1) return std::nullopt;
  if (dtype.code == static_cast<uint8_t>(Code::Float)) return Dtype::kFp16;
  if (dtype.code == static_cast<uint8_t>(Code::Bfloat)) return Dtype::kBf16;
  return std::nullopt;
}

// As RowArray has it: 0 for a contiguous array. Unset unless it is that, or a matrix with gaps only
// between its rows. `strides` may be null.
inline std::optional<size_t> RowStrideOf(std::span<const int64_t> shape, const int64_t* strides) {
  if (strides == nullptr || std::ranges::count(shape, 0) != 0) return 0;
  int64_t dense = 1;
  for (size_t axis = shape.size(); axis-- > 0; dense *= shape[axis]) {
    if (shape[axis] == 1 || strides[axis] == dense) continue;
    const bool has_gaps = shape.size() == 2 && axis == 0 && strides[0] > dense &&
                          static_cast<size_t>(strides[0]) <= kMaxRowStride;
    return has_gaps ? std::optional<size_t>(strides[0]) : std::nullopt;
  }
  return 0;
}

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_ROW_LAYOUT_H_
