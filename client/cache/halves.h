// The 16-bit values of a caller's results and gradients. Unlike those of stored rows, they may be
// infinite or NaN. Compiled for the CPU and the GPU.

#ifndef HOTROW_CLIENT_CACHE_HALVES_H_
#define HOTROW_CLIENT_CACHE_HALVES_H_

#include <cstdint>
#include <cstring>

#include "common/row_codec.h"

namespace hotrow::internal {

// Rounds to nearest even. Every NaN becomes the one that a GPU's instruction gives.
HOTROW_HOST_DEVICE uint16_t ToHalf(Dtype dtype, float value) {
  const uint16_t half = dtype == Dtype::kFp16 ? row_codec::ToFp16(value) : row_codec::ToBf16(value);
  const uint32_t is_nan =
      0U - static_cast<uint32_t>((row_codec::BitsOf(value) & 0x7fffffffU) > 0x7f800000U);
  return static_cast<uint16_t>((half & ~is_nan) | (0x7fffU & is_nan));
}

HOTROW_HOST_DEVICE float FromHalf(Dtype dtype, uint16_t half) {
  if (dtype != Dtype::kFp16) return row_codec::FromBf16(half);
  const uint32_t is_special =
      0U - static_cast<uint32_t>((half & 0x7fffU) >= row_codec::kFp16Infinity);
  const uint32_t bits = row_codec::BitsOf(row_codec::FromFp16(half)) | (0x7f800000U & is_special);
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_HALVES_H_
