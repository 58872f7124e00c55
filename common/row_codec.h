// How a row's values are packed into 4-byte words, for the CPU and the GPU alike. It is part of the
// disk format and of the protocol.
//
//   fp32        a word per value
//   fp16, bf16  two values a word, the first in the low half
//   int8        four codes a word, the first in the low byte; then an fp32 scale and an fp32 offset
//
// What is left over of the last word of values is zero. Like row_math.h, this uses only operations
// that give the same bits everywhere.

#ifndef HOTROW_COMMON_ROW_CODEC_H_
#define HOTROW_COMMON_ROW_CODEC_H_

#include <cmath>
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
  // A mask rather than a choice, which compilers turn into a branch and then do not vectorise.
  const uint32_t tiny = 0U - static_cast<uint32_t>(magnitude < 0x400);
  wide = (wide & tiny) | (((magnitude << 13) + ((127 - 15) << 23)) & ~tiny);
  wide |= (bits & 0x8000U) << 16;
  float value = 0;
  memcpy(&value, &wide, sizeof value);
  return value;
}

HOTROW_HOST_DEVICE float FromInt8(uint8_t code, float scale, float offset) {
  return static_cast<float>(code) * scale + offset;
}

HOTROW_HOST_DEVICE uint32_t BitsOf(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// The least fp32 magnitudes, as bits, that round to infinity.
inline constexpr uint32_t kFp16Overflow = 0x477ff000;  // 65520
inline constexpr uint32_t kBf16Overflow = 0x7f7f8000;
inline constexpr uint32_t kFp16Infinity = 0x7c00;
inline constexpr uint32_t kBf16Infinity = 0x7f80;

// Whether a value is held depends on the value alone, and not on which way it was rounded.
HOTROW_HOST_DEVICE uint16_t WithSign(float value, uint32_t rounded, uint32_t overflow,
                                     uint32_t infinity) {
  const uint32_t finite = rounded < infinity ? rounded : infinity - 1;
  const uint32_t fits = 0U - static_cast<uint32_t>((BitsOf(value) & 0x7fffffffU) < overflow);
  const uint32_t magnitude = (finite & fits) | (infinity & ~fits);
  return static_cast<uint16_t>(((BitsOf(value) >> 16) & 0x8000U) | magnitude);
}

// The To* functions round to nearest, ties to even. Those that take `random` bits round away from
// zero with a probability that makes the result exact on average. All give infinity for a value
// that is too large, or NaN.
HOTROW_HOST_DEVICE uint16_t ToBf16(float value, uint32_t random) {
  const uint32_t rounded = ((BitsOf(value) & 0x7fffffffU) + (random & 0xffffU)) >> 16;
  return WithSign(value, rounded, kBf16Overflow, kBf16Infinity);
}

HOTROW_HOST_DEVICE uint16_t ToBf16(float value) {
  return ToBf16(value, 0x7fffU + ((BitsOf(value) >> 16) & 1));
}

// `subnormal` is the result for a magnitude below 2^-14.
HOTROW_HOST_DEVICE uint16_t ToFp16With(float value, uint32_t carry, uint32_t subnormal) {
  const uint32_t magnitude = BitsOf(value) & 0x7fffffffU;
  const uint32_t normal = (magnitude - ((127 - 15) << 23) + carry) >> 13;
  const uint32_t tiny = 0U - static_cast<uint32_t>(magnitude < ((127 - 14) << 23));
  return WithSign(value, (subnormal & tiny) | (normal & ~tiny), kFp16Overflow, kFp16Infinity);
}

HOTROW_HOST_DEVICE uint16_t ToFp16(float value, uint32_t random) {
  // Beside 2^-14, an fp32 counts in units of 2^-37: 13 bits finer than a subnormal fp16.
  const uint32_t units = BitsOf(fabsf(value) + 0x1p-14F) - BitsOf(0x1p-14F);
  return ToFp16With(value, random & 0x1fffU, (units + (random & 0x1fffU)) >> 13);
}

HOTROW_HOST_DEVICE uint16_t ToFp16(float value) {
  // Beside 0.5, an fp32 counts in units of 2^-24, so the addition does the rounding.
  const uint32_t units = BitsOf(fabsf(value) + 0.5F) - BitsOf(0.5F);
  return ToFp16With(value, 0xfffU + ((BitsOf(value) >> 13) & 1), units);
}

// Counts one more step of a 16-bit row, and returns the seed of its rounding. Without the count, a
// gradient too small to change the row would meet the same random bits every time it was pushed.
HOTROW_HOST_DEVICE uint32_t NextRoundingSeed(uint64_t row_seed, float& steps) {
  steps = steps >= 0 && steps < 0x1p24F ? steps + 1 : 0;
  return static_cast<uint32_t>(HashKey(~row_seed + static_cast<uint32_t>(steps)) >> 32);
}

// The random bits with which a step rounds `value`. The mixer is MurmurHash3's.
HOTROW_HOST_DEVICE uint32_t RoundingBits(uint32_t seed, uint32_t column, float value) {
  uint32_t bits = (seed + column * 0x9e3779b9U) ^ BitsOf(value);
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16);
}

// An int8 row's offset is its least value. Adding 0 makes the sign of a zero not matter.
HOTROW_HOST_DEVICE float Int8Offset(float least) { return least + 0.0F; }

// (greatest - least) / 255, or a neighbour of that if it makes code 255 unpack to `greatest`.
HOTROW_HOST_DEVICE float Int8ScaleReaching(float least, float greatest) {
  float scale = (greatest - least) / 255;
  for (int nudges = 0; nudges < 2; ++nudges) {
    const float reached = FromInt8(255, scale, least);
    if (reached == greatest) break;
    const uint32_t next = reached < greatest ? BitsOf(scale) + 1 : BitsOf(scale) - 1;
    memcpy(&scale, &next, sizeof scale);
  }
  return scale;
}

// The scale that the row will have again once it has been unpacked, so that it does not drift. One
// that would be subnormal is 0.
HOTROW_HOST_DEVICE float Int8Scale(float least, float greatest) {
  const float first = Int8ScaleReaching(least, greatest);
  const float reached = FromInt8(255, first, least);
  const float scale = reached == greatest ? first : Int8ScaleReaching(least, reached);
  return scale < 0x1p-126F ? 0 : scale;
}

// Whether every code unpacks to a finite value.
HOTROW_HOST_DEVICE bool Int8RangeIsFinite(float scale, float offset) {
  return (BitsOf(FromInt8(255, scale, offset)) & 0x7fffffffU) < 0x7f800000U;
}

// The code that unpacks nearest to `value`, which is one of the row that `scale`, above 0, and
// `offset` come from. With a scale of 0 every code is 0.
HOTROW_HOST_DEVICE uint8_t ToInt8(float value, float scale, float offset) {
  const auto whole = static_cast<int32_t>((value - offset) / scale);
  const int32_t low = whole < 254 ? whole : 254;
  const float below = value - (static_cast<float>(low) * scale + offset);
  const float above = (static_cast<float>(low + 1) * scale + offset) - value;
  const int32_t tie = static_cast<int32_t>(above == below) & low;
  return static_cast<uint8_t>(low + (static_cast<int32_t>(above < below) | tie));
}

}  // namespace hotrow::row_codec

#endif  // HOTROW_COMMON_ROW_CODEC_H_
