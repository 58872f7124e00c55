#ifndef HOTROW_CLIENT_CUDA_ROW_PIECES_CUH_
#define HOTROW_CLIENT_CUDA_ROW_PIECES_CUH_

#include <cstdint>

#include "client/cuda/kernel_support.cuh"
#include "client/cuda/layout.h"
#include "common/row_codec.h"

namespace hotrow::gpu {

// A piece is the values that a thread writes with one access: a float4, or else a float. These two
// classes read it from a packed row in two steps, so that a thread can have several loads in flight
// before it uses the first. Rows are read past L1.

template <typename Piece>
inline constexpr uint32_t kValuesIn = sizeof(Piece) == sizeof(float4) ? 4 : 1;

// For fp32 rows, and for copying packed rows as they are.
template <typename P>
class PlainPiece {
 public:
  using Piece = P;
  static constexpr uint32_t kLoadsInFlight = 64 / sizeof(Piece);

  __device__ void Read(const RowFormat& /*format*/, const float* row, uint32_t piece) {
    value_ = LoadPastL1(reinterpret_cast<const Piece*>(row) + piece);
  }
  __device__ Piece Unpack(const RowFormat& /*format*/) const { return value_; }

 private:
  Piece value_ = {};
};

// For the other dtypes. A row of float4 pieces of 16 bits must be aligned to 8 bytes.
template <typename P>
class PackedPiece {
 public:
  using Piece = P;
  static constexpr uint32_t kLoadsInFlight = sizeof(Piece) == sizeof(float4) ? 4 : 8;

  __device__ void Read(const RowFormat& format, const float* row, uint32_t piece) {
    if (format.dtype == Dtype::kInt8) {
      const auto* const words = reinterpret_cast<const uint32_t*>(row);
      bits_.x = kWide ? LoadPastL1(words + piece)
                      : LoadPastL1(reinterpret_cast<const uint8_t*>(row) + piece);
      scale_ = LoadPastL1(row + format.words - 2);
      offset_ = LoadPastL1(row + format.words - 1);
    } else if constexpr (kWide) {
      bits_ = LoadPastL1(reinterpret_cast<const uint2*>(row) + piece);
    } else {
      bits_.x = LoadPastL1(reinterpret_cast<const uint16_t*>(row) + piece);
    }
  }

  __device__ Piece Unpack(const RowFormat& format) const {
    if constexpr (kWide) {
      return {Value(format, 0), Value(format, 1), Value(format, 2), Value(format, 3)};
    } else {
      return Value(format, 0);
    }
  }

 private:
  static constexpr bool kWide = sizeof(Piece) == sizeof(float4);

  __device__ float Value(const RowFormat& format, uint32_t i) const {
    if (format.dtype == Dtype::kInt8) {
      return row_codec::FromInt8(static_cast<uint8_t>(bits_.x >> 8 * i), scale_, offset_);
    }
    const auto half = static_cast<uint16_t>((i < 2 ? bits_.x : bits_.y) >> 16 * (i % 2));
    return format.dtype == Dtype::kFp16 ? row_codec::FromFp16(half) : row_codec::FromBf16(half);
  }

  uint2 bits_ = {};
  float scale_ = 0;
  float offset_ = 0;
};

// Calls `work` with a value of the class that reads such rows.
template <typename Work>
__device__ __forceinline__ void WithPieces(Dtype dtype, bool wide, Work work) {
  if (dtype == Dtype::kFp32) {
    wide ? work(PlainPiece<float4>()) : work(PlainPiece<float>());
  } else {
    wide ? work(PackedPiece<float4>()) : work(PackedPiece<float>());
  }
}

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_ROW_PIECES_CUH_
