// How a row's values are packed into 4-byte words, for the CPU and the GPU alike. It is part of the
// disk format and of the protocol.
//
//   fp32        a word per value
//   fp16, bf16  two values a word, the first in the low half
//   int8        four codes a word, the first in the low byte; then an fp32 scale and an fp32 offset
//
// What is left over of the last word of values is zero.

#ifndef HOTROW_COMMON_ROW_CODEC_H_
#define HOTROW_COMMON_ROW_CODEC_H_

#include <cstdint>
#include <cstring>

#include "common/key_hash.h"
#include "hotrow/dtype.h"

namespace hotrow::row_codec {

HOTROW_HOST_DEVICE constexpr uint32_t PackedWords(Dtype dtype, uint32_t dim) {
  if (dtype == Dtype::kFp32) return dim;
  return dtype == Dtype::kInt8 ? (dim + 3) / 4 + 2 : (dim + 1) / 2;
}

// The high half of an fp32.
HOTROW_HOST_DEVICE float FromBf16(uint16_t bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  float value = 0;
  memcpy(&value, &wide, sizeof value);
  return value;
}

// Exact for every finite value, and rows hold no others. No step yields a subnormal fp32, so a
// processor that flushes those to zero gets the same bits.
HOTROW_HOST_DEVICE float FromFp16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  uint32_t wide = 0;
  memcpy(&wide, &subnormal, sizeof wide);
  if (magnitude >= 0x400) wide = (magnitude << 13) + ((127 - 15) << 23);
  wide |= (bits & 0x8000U) << 16;
  float value = 0;
  memcpy(&value, &wide, sizeof value);
  return value;
}

HOTROW_HOST_DEVICE float FromInt8(uint8_t code, float scale, float offset) {
  return static_cast<float>(code) * scale + offset;
}

}  // namespace hotrow::row_codec

#endif  // HOTROW_COMMON_ROW_CODEC_H_
