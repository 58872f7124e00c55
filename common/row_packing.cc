// The functions of row_ops.h that convert between fp32 and packed rows. As in row_ops.cc, these are
// plain loops, over row_codec.h, which are compiled and vectorised once per instruction set.

#include <algorithm>
#include <bit>

#include "common/row_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/row_packing.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hotrow::HWY_NAMESPACE {

namespace rc = row_codec;

// Packed words are declared as floats, so their halves are reached through a type that may alias.
using Half __attribute__((may_alias)) = uint16_t;

struct Int8Range {
  float scale;
  float offset;
};

// Maps the bits of floats to integers of the same order, and back. Unlike that of floats, the
// minimum of integers vectorises.
HWY_INLINE int32_t Ordered(int32_t bits) { return bits ^ ((bits >> 31) & 0x7fffffff); }

HWY_INLINE Int8Range RangeOf(size_t dim, const float* values) {
  int32_t least = INT32_MAX;
  int32_t greatest = INT32_MIN;
  for (size_t i = 0; i < dim; ++i) {
    const int32_t ordered = Ordered(static_cast<int32_t>(rc::BitsOf(values[i])));
    least = ordered < least ? ordered : least;
    greatest = ordered > greatest ? ordered : greatest;
  }
  const float offset = rc::Int8Offset(std::bit_cast<float>(Ordered(least)));
  return {rc::Int8Scale(offset, std::bit_cast<float>(Ordered(greatest))), offset};
}

HWY_INLINE void PackRow(Dtype dtype, size_t dim, size_t words, const float* HWY_RESTRICT values,
                        float* HWY_RESTRICT packed) {
  if (dtype == Dtype::kInt8) {
    const auto [scale, offset] = RangeOf(dim, values);
    auto* const codes = reinterpret_cast<uint8_t*>(packed);
    packed[words - 3] = 0;
    packed[words - 2] = scale;
    packed[words - 1] = offset;
    if (scale == 0) {
      std::fill_n(codes, dim, 0);
      return;
    }
    for (size_t i = 0; i < dim; ++i) codes[i] = rc::ToInt8(values[i], scale, offset);
    return;
  }
  Half* const halves = reinterpret_cast<Half*>(packed);
  halves[2 * words - 1] = 0;
  if (dtype == Dtype::kFp16) {
    for (size_t i = 0; i < dim; ++i) halves[i] = rc::ToFp16(values[i]);
  } else {
    for (size_t i = 0; i < dim; ++i) halves[i] = rc::ToBf16(values[i]);
  }
}

void PackRowsImpl(Dtype dtype, uint32_t dim, size_t count, const float* values, float* packed) {
  const size_t words = rc::PackedWords(dtype, dim);
  for (size_t row = 0; row < count; ++row) {
    PackRow(dtype, dim, words, values + row * dim, packed + row * words);
  }
}

HWY_INLINE void UnpackRow(Dtype dtype, size_t dim, size_t words, const float* HWY_RESTRICT packed,
                          float* HWY_RESTRICT values) {
  const Half* const halves = reinterpret_cast<const Half*>(packed);
  if (dtype == Dtype::kFp16) {
    for (size_t i = 0; i < dim; ++i) values[i] = rc::FromFp16(halves[i]);
  } else if (dtype == Dtype::kBf16) {
    for (size_t i = 0; i < dim; ++i) values[i] = rc::FromBf16(halves[i]);
  } else {
    const auto* const codes = reinterpret_cast<const uint8_t*>(packed);
    const float scale = packed[words - 2];
    const float offset = packed[words - 1];
    for (size_t i = 0; i < dim; ++i) values[i] = rc::FromInt8(codes[i], scale, offset);
  }
}

void UnpackRowsImpl(Dtype dtype, uint32_t dim, size_t count, const float* packed, float* values) {
  const size_t words = rc::PackedWords(dtype, dim);
  for (size_t row = 0; row < count; ++row) {
    UnpackRow(dtype, dim, words, packed + row * words, values + row * dim);
  }
}

uint32_t LargestMagnitudeImpl(const float* values, size_t count) {
  uint32_t largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const uint32_t magnitude = rc::BitsOf(values[i]) & 0x7fffffffU;
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest;
}

bool Int8HoldsImpl(size_t dim, const float* values) {
  const auto [scale, offset] = RangeOf(dim, values);
  return rc::Int8RangeIsFinite(scale, offset);
}

HWY_INLINE bool IsWellFormed(Dtype dtype, size_t dim, size_t words, const float* packed) {
  if (dtype == Dtype::kFp32) return LargestMagnitudeImpl(packed, dim) < 0x7f800000U;
  if (dtype == Dtype::kInt8) {
    const bool padded = dim % 4 == 0 || rc::BitsOf(packed[words - 3]) >> (dim % 4 * 8) == 0;
    return padded && rc::Int8RangeIsFinite(packed[words - 2], packed[words - 1]);
  }
  const Half* const halves = reinterpret_cast<const Half*>(packed);
  uint16_t largest = 0;
  for (size_t i = 0; i < dim; ++i) {
    const uint16_t magnitude = halves[i] & 0x7fffU;
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest < (dtype == Dtype::kFp16 ? rc::kFp16Infinity : rc::kBf16Infinity) &&
         (dim % 2 == 0 || halves[dim] == 0);
}

size_t CountWellFormedImpl(Dtype dtype, uint32_t dim, size_t count, size_t stride,
                           const float* packed) {
  const size_t words = rc::PackedWords(dtype, dim);
  size_t row = 0;
  while (row < count && IsWellFormed(dtype, dim, words, packed + row * stride)) ++row;
  return row;
}

}  // namespace hotrow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow {

HWY_EXPORT(PackRowsImpl);
HWY_EXPORT(UnpackRowsImpl);
HWY_EXPORT(LargestMagnitudeImpl);
HWY_EXPORT(Int8HoldsImpl);
HWY_EXPORT(CountWellFormedImpl);

namespace {

std::optional<size_t> FindMagnitudeFrom(uint32_t limit, std::span<const float> values) {
  if (HWY_DYNAMIC_DISPATCH(LargestMagnitudeImpl)(values.data(), values.size()) < limit) {
    return std::nullopt;
  }
  const auto reaches = [&](float v) { return (row_codec::BitsOf(v) & 0x7fffffffU) >= limit; };
  return std::find_if(values.begin(), values.end(), reaches) - values.begin();
}

}  // namespace

void PackRows(Dtype dtype, uint32_t dim, size_t count, const float* values, float* packed) {
  if (dtype == Dtype::kFp32) {
    std::copy_n(values, count * dim, packed);
  } else {
    HWY_DYNAMIC_DISPATCH(PackRowsImpl)(dtype, dim, count, values, packed);
  }
}

void UnpackRows(Dtype dtype, uint32_t dim, size_t count, const float* packed, float* values) {
  if (dtype == Dtype::kFp32) {
    std::copy_n(packed, count * dim, values);
  } else {
    HWY_DYNAMIC_DISPATCH(UnpackRowsImpl)(dtype, dim, count, packed, values);
  }
}

std::optional<size_t> FindNonFinite(std::span<const float> values) {
  return FindMagnitudeFrom(0x7f800000U, values);
}

std::optional<size_t> FindUnpackable(Dtype dtype, uint32_t dim, std::span<const float> values) {
  if (dtype == Dtype::kFp16) return FindMagnitudeFrom(row_codec::kFp16Overflow, values);
  if (dtype == Dtype::kBf16) return FindMagnitudeFrom(row_codec::kBf16Overflow, values);
  if (dtype == Dtype::kFp32 || !FindMagnitudeFrom(row_codec::BitsOf(0x1p126F), values)) {
    return std::nullopt;
  }
  for (const float* row = values.data(); row != values.data() + values.size(); row += dim) {
    if (HWY_DYNAMIC_DISPATCH(Int8HoldsImpl)(dim, row)) continue;
    return std::max_element(row, row + dim) - values.data();
  }
  return std::nullopt;
}

std::optional<size_t> FindMalformedRow(Dtype dtype, uint32_t dim, size_t count, size_t stride,
                                       const float* packed) {
  const size_t good = HWY_DYNAMIC_DISPATCH(CountWellFormedImpl)(dtype, dim, count, stride, packed);
  return good < count ? std::optional(good) : std::nullopt;
}

}  // namespace hotrow
#endif
