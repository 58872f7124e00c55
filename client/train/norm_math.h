// The norms that both devices take with the same bits. Compiled for the CPU and the GPU.
//
// Values are taken in tiles. Value i of a tile goes to lane i % kNormLanes, which joins its terms
// in order. Each four neighbouring lanes are then joined by JoinFour, and those results in order.

#ifndef HOTROW_CLIENT_TRAIN_NORM_MATH_H_
#define HOTROW_CLIENT_TRAIN_NORM_MATH_H_

#include <cmath>
#include <cstdint>

#include "common/key_hash.h"

namespace hotrow::internal {

enum class Norm : uint8_t { kOne, kTwo, kInfinity };

inline constexpr uint32_t kNormLanes = 512;
inline constexpr uint32_t kNormTile = 32 * kNormLanes;

HOTROW_HOST_DEVICE double NormTerm(Norm norm, float value) {
  return norm == Norm::kTwo ? double{value} * value : fabsf(value);
}

// A NaN on either side stays.
HOTROW_HOST_DEVICE double JoinTerms(Norm norm, double a, double b) {
  if (norm != Norm::kInfinity) return a + b;
  return b <= a || !(a >= 0) ? a : b;
}

HOTROW_HOST_DEVICE double JoinFour(Norm norm, const double* lanes) {
  return JoinTerms(norm, JoinTerms(norm, lanes[0], lanes[1]), JoinTerms(norm, lanes[2], lanes[3]));
}

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_NORM_MATH_H_
