// Highway compiles this file once per instruction set and picks one at run time. A sum is taken
// over a tile of columns at a time, which stays in registers.

#include "client/train/cpu_sums.h"

#include <algorithm>

#include "client/train/train_device.h"
#include "common/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/train/cpu_sums.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hotrow::internal::HWY_NAMESPACE {

constexpr uint32_t kTermsAhead = 24;

struct WideVector {
  using Type __attribute__((vector_size(16 * sizeof(float)), aligned(4), may_alias)) = float;
};
struct Vector {
  using Type __attribute__((vector_size(8 * sizeof(float)), aligned(4), may_alias)) = float;
};
struct Scalar {
  using Type = float;
};

struct BagTerms {
  const float* row(uint32_t i) const { return rows[numbers[i]]; }

  float* const* rows;
  const uint32_t* numbers;
  uint32_t count;
};

struct GradientTerms {
  const float* row(uint32_t i) const { return gradients + sources[i]; }

  const float* gradients;
  const uint64_t* sources;
  uint32_t count;
};

// Terms [begin, end).
struct Range {
  uint32_t begin;
  uint32_t end;
  bool continues;  // Whether its sum is added to what is there.
};

// Adds up tiles of `kCount` units from `column` on while they fit, and returns where it stopped.
template <typename Unit, size_t kCount, bool kWeighted, typename Terms>
HWY_INLINE size_t AddTiles(const Terms& terms, const float* weights, const Range& range,
                           size_t column, size_t dim, float* sum) {
  using T = typename Unit::Type;
  constexpr size_t kWidth = kCount * sizeof(T) / sizeof(float);
  for (; column + kWidth <= dim; column += kWidth) {
    T totals[kCount] = {};
    for (uint32_t i = range.begin; i < range.end; ++i) {
      PrefetchRow(terms.row(std::min(i + kTermsAhead, terms.count - 1)) + column, kWidth);
      const T* const row = reinterpret_cast<const T*>(terms.row(i) + column);
#pragma GCC unroll 8
      for (size_t j = 0; j < kCount; ++j) totals[j] += kWeighted ? weights[i] * row[j] : row[j];
    }
    T* const out = reinterpret_cast<T*>(sum + column);
#pragma GCC unroll 8
    for (size_t j = 0; j < kCount; ++j) out[j] = range.continues ? out[j] + totals[j] : totals[j];
  }
  return column;
}

template <bool kWeighted, typename Terms>
HWY_INLINE void AddRanges(std::span<const uint32_t> bounds, const Terms terms, const float* weights,
                          uint32_t piece, size_t dim, float* sum) {
  for (size_t i = 0; i + 1 < bounds.size(); ++i, sum += dim) {
    Range range = {.begin = bounds[i]};
    do {
      range.end = range.begin + std::min(piece, bounds[i + 1] - range.begin);
      size_t column = 0;
      if constexpr (HWY_MAX_BYTES == sizeof(WideVector::Type)) {
        column = AddTiles<WideVector, 8, kWeighted>(terms, weights, range, column, dim, sum);
        column = AddTiles<WideVector, 4, kWeighted>(terms, weights, range, column, dim, sum);
      } else {
        column = AddTiles<Vector, 8, kWeighted>(terms, weights, range, column, dim, sum);
      }
      column = AddTiles<Vector, 4, kWeighted>(terms, weights, range, column, dim, sum);
      column = AddTiles<Vector, 2, kWeighted>(terms, weights, range, column, dim, sum);
      column = AddTiles<Vector, 1, kWeighted>(terms, weights, range, column, dim, sum);
      column = AddTiles<Scalar, 4, kWeighted>(terms, weights, range, column, dim, sum);
      AddTiles<Scalar, 1, kWeighted>(terms, weights, range, column, dim, sum);
      range.begin = range.end;
      range.continues = true;
    } while (range.begin < bounds[i + 1]);
  }
}

void AddBagsImpl(std::span<const uint32_t> bounds, float* const* rows, const uint32_t* numbers,
                 const float* weights, size_t dim, float* sums) {
  const BagTerms terms = {rows, numbers, bounds.back()};
  if (weights != nullptr) return AddRanges<true>(bounds, terms, weights, UINT32_MAX, dim, sums);
  AddRanges<false>(bounds, terms, weights, UINT32_MAX, dim, sums);
}

void AddGradientsImpl(std::span<const uint32_t> bounds, const float* gradients,
                      std::span<const uint64_t> sources, const float* weights, size_t dim,
                      float* sums) {
  const GradientTerms terms = {gradients, sources.data(), static_cast<uint32_t>(sources.size())};
  if (weights != nullptr) return AddRanges<true>(bounds, terms, weights, kSumPiece, dim, sums);
  AddRanges<false>(bounds, terms, weights, kSumPiece, dim, sums);
}

}  // namespace hotrow::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow::internal {

HWY_EXPORT(AddBagsImpl);
HWY_EXPORT(AddGradientsImpl);

void AddBags(std::span<const uint32_t> bounds, float* const* rows, const uint32_t* numbers,
             const float* weights, size_t dim, float* sums) {
  HWY_DYNAMIC_DISPATCH(AddBagsImpl)(bounds, rows, numbers, weights, dim, sums);
}

void AddGradients(std::span<const uint32_t> bounds, const float* gradients,
                  std::span<const uint64_t> sources, const float* weights, size_t dim,
                  float* sums) {
  HWY_DYNAMIC_DISPATCH(AddGradientsImpl)(bounds, gradients, sources, weights, dim, sums);
}

}  // namespace hotrow::internal
#endif
