// One thread's share of the step of one row, which goes from one place to another.

#ifndef HOTROW_CLIENT_CUDA_TRAIN_ROW_STEP_CUH_
#define HOTROW_CLIENT_CUDA_TRAIN_ROW_STEP_CUH_

#include "client/cuda/train/addends.cuh"
#include "client/cuda/train/step_kernels.h"

namespace hotrow::gpu::train {

inline constexpr Caching kRowCaching = Caching::kNormal;

// Whether an optimizer's plain rows go to StepHeldRow, whose threads hold kHeldQuads each.
HOTROW_HOST_DEVICE constexpr bool HoldsRows(Optimizer optimizer) {
  return optimizer == Optimizer::kRowwiseAdagrad;
}
inline constexpr uint32_t kHeldQuads = 4;

// An optimizer's state is kArrays arrays of dim floats, and then perhaps one float for the row.
template <Optimizer kOptimizer>
struct Rule {
  static constexpr bool kRowwise = kOptimizer == Optimizer::kRowwiseAdagrad;
  static constexpr bool kHasRowState = kRowwise || kOptimizer == Optimizer::kAdam;
  static constexpr uint32_t kArrays =
      kOptimizer == Optimizer::kAdam || kOptimizer == Optimizer::kFtrl
          ? 2
          : (kOptimizer == Optimizer::kAdagrad ? 1 : 0);

  static __device__ __forceinline__ float Rate(const row_math::StepConstants& c, float squares,
                                               uint32_t dim, float& row_state) {
    if constexpr (kRowwise) return row_math::RowwiseAdagradRate(c, squares, dim, row_state);
    return kHasRowState ? row_math::AdamRate(c, row_state) : 0;
  }

  static __device__ __forceinline__ void Step(const row_math::StepConstants& c, float rate,
                                              float gradient, float& value, float& first,
                                              float& second) {
    if constexpr (kOptimizer == Optimizer::kSgd) {
      row_math::SgdStep(c, gradient, value);
    } else if constexpr (kRowwise) {
      value -= rate * gradient;
    } else if constexpr (kOptimizer == Optimizer::kAdagrad) {
      row_math::AdagradStep(c, gradient, value, first);
    } else if constexpr (kOptimizer == Optimizer::kAdam) {
      row_math::AdamStep(c, rate, gradient, value, first, second);
    } else if (c.lr != 0) {
      row_math::FtrlStep(c, gradient, value, first, second);
    }
  }
};

// A row's sum of squares in the order of row_math::kSumLanes, whose lanes are the quads of eight
// threads. Those that a small team lacks would add +0. The whole warp must make each call.
class SumOfSquares {
 public:
  __device__ __forceinline__ void Add(const Team& team, const Quad& values) {
#pragma unroll
    for (uint32_t group = 0; group < kWarpThreads / kThreads; ++group) {
      if (group != 0 && group * kThreads >= team.size) break;
#pragma unroll
      for (uint32_t i = 0; i < kQuad; ++i) {
        const float square = values.v[i] * values.v[i];
        lanes_.v[i] +=
            group == 0 ? square : __shfl_sync(kWholeWarp, square, lane() + group * kThreads);
      }
    }
  }

  // Only the first eight threads of a team have been adding what they should.
  __device__ __forceinline__ float Total(const Team& team) {
#pragma unroll
    for (uint32_t half = kThreads / 2; half > 0; half /= 2) {
      if (half >= team.size) continue;
#pragma unroll
      for (float& sum : lanes_.v) sum += __shfl_sync(kWholeWarp, sum, lane() ^ half);
    }
    const float total = (lanes_.v[0] + lanes_.v[2]) + (lanes_.v[1] + lanes_.v[3]);
    return team.size > kThreads ? __shfl_sync(kWholeWarp, total, lane() - team.lane) : total;
  }

 private:
  static constexpr uint32_t kThreads = row_math::kSumLanes / kQuad;

  static __device__ uint32_t lane() { return threadIdx.x % kWarpThreads; }

  Quad lanes_ = {};
};

// Packs values into halves. Returns whether they fit.
__device__ __forceinline__ bool RoundToHalves(Dtype dtype, uint32_t seed, uint32_t column,
                                              uint32_t width, Quad& quad) {
  const bool fp16 = dtype == Dtype::kFp16;
  uint32_t words[kQuad / 2] = {};
  bool fit = true;
#pragma unroll
  for (uint32_t i = 0; i < kQuad; ++i) {
    if (i >= width) continue;
    const uint32_t random = row_codec::RoundingBits(seed, column + i, quad.v[i]);
    const uint32_t half =
        fp16 ? row_codec::ToFp16(quad.v[i], random) : row_codec::ToBf16(quad.v[i], random);
    fit &= (half & 0x7fffU) < (fp16 ? row_codec::kFp16Infinity : row_codec::kBf16Infinity);
    words[i / 2] |= half << 16 * (i % 2);
  }
  memcpy(&quad.v[0], &words[0], sizeof(float));
  memcpy(&quad.v[1], &words[1], sizeof(float));
  return fit;
}

// A team takes the row in chunks of a quad each, whose gradients `sum_at(column, width)` gives. A
// row-wise rate needs all of those, so then it goes up to the last chunk and back down.
//
// A team without a row, whose `to` is null, goes through the motions for the warp primitives.
// Unless kSumFirst, which saves registers, the row is on its way while the sum is taken.
// A kPlain row is one chunk of whole fp32 quads, at addresses that are multiples of 16 bytes.
// Returns whether this thread's values can be stored.
template <Optimizer kOptimizer, bool kSumFirst, bool kPlain, typename SumAt>
__device__ __forceinline__ bool StepRow(const TableStep& table, const Team& team, const float* from,
                                        float* to, const uint64_t* key, float divisor,
                                        SumAt sum_at) {
  using R = Rule<kOptimizer>;
  const uint32_t last_chunk =
      kPlain ? 0 : (table.dim - 1U) / kQuad >> (__ffs(static_cast<int>(team.size)) - 1);
  const uint32_t first_write = R::kRowwise ? last_chunk : 0;
  SumOfSquares squares;
  float rate = 0;
  uint32_t rounding_seed = 0;
  bool storable = true;
#pragma unroll 1
  for (uint32_t turn = 0; turn <= first_write + last_chunk; ++turn) {
    const uint32_t chunk = turn <= last_chunk ? turn : 2 * last_chunk - turn;
    const uint32_t column = (chunk * team.size + team.lane) * kQuad;
    const bool idle = to == nullptr || column >= table.dim;
    const uint32_t values_held = kPlain ? kQuad : WidthAt(column, table.dim);
    const uint32_t width = idle ? 0 : values_held;
    Quad gradient;
    if constexpr (kSumFirst) gradient = sum_at(column, width);
    const Dtype dtype = kPlain ? Dtype::kFp32 : table.dtype;
    const auto array_at = [&](uint32_t i) { return WordsOf(dtype, table.dim) + i * table.dim; };
    const bool starts = turn == first_write && to != nullptr;

    Quad values =
        LoadQuad<kRowCaching, kPlain>(from + WordsOf(dtype, column), WordsOf(dtype, width));
    Quad state[2] = {};
#pragma unroll
    for (uint32_t i = 0; i != R::kArrays; ++i) {
      state[i] = LoadQuad<kRowCaching, kPlain>(from + array_at(i) + column, width);
    }
    float row_state = R::kHasRowState && starts ? Load(from + array_at(R::kArrays)) : 0;
    const uint32_t steps_at = array_at(R::kArrays) + (R::kHasRowState ? 1 : 0);
    float steps = dtype != Dtype::kFp32 && starts ? Load(from + steps_at) : 0;

    if constexpr (!kSumFirst) gradient = sum_at(column, width);
    gradient = Divided(gradient, divisor);
    values = Unpacked(dtype, values);
    const row_math::StepConstants& c = table.constants;
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      gradient.v[i] = kPlain || i < width ? row_math::Decayed(c, gradient.v[i], values.v[i]) : 0;
    }
    if (R::kRowwise && turn <= first_write) squares.Add(team, gradient);
    if constexpr (R::kRowwise && !kPlain) {
      if (turn < first_write) continue;
    }
    const float sum_of_squares = R::kRowwise && turn == first_write ? squares.Total(team) : 0;
    if (starts) {
      rate = R::Rate(c, sum_of_squares, table.dim, row_state);
      storable = IsFinite(row_state);
      if (R::kHasRowState && team.lane == 0) Store(to + array_at(R::kArrays), row_state);
      if (dtype != Dtype::kFp32) {
        rounding_seed =
            row_codec::NextRoundingSeed(row_math::RowSeed(table.seed, Load(key)), steps);
        if (team.lane == 0) Store(to + steps_at, steps);
      }
    }
    if (idle) continue;

#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      R::Step(c, rate, gradient.v[i], values.v[i], state[0].v[i], state[1].v[i]);
    }
    storable &= dtype == Dtype::kFp32 ? IsFinite(values, values_held)
                                      : RoundToHalves(dtype, rounding_seed, column, width, values);
    StoreQuad<kRowCaching, kPlain>(to + WordsOf(dtype, column), WordsOf(dtype, width), values);
#pragma unroll
    for (uint32_t i = 0; i != R::kArrays; ++i) {
      storable &= IsFinite(state[i], values_held);
      StoreQuad<kRowCaching, kPlain>(to + array_at(i) + column, width, state[i]);
    }
  }
  return storable;
}

// The same for a plain row of up to kHeldQuads chunks, which are all held at once. A team can then
// be smaller, so that a warp sums the squares and finds the rates of several rows together.
template <Optimizer kOptimizer, Caching kTermCaching>
__device__ __forceinline__ bool StepHeldRow(const TableStep& table, const Team& team,
                                            const float* from, float* to, const Addend* addends,
                                            uint32_t terms, Dtype given, float divisor,
                                            float& taint) {
  using R = Rule<kOptimizer>;
  static_assert(R::kArrays == 0);
  const uint32_t end = to != nullptr ? table.dim : 0;
  const auto column = [&](uint32_t i) { return (i * team.size + team.lane) * kQuad; };
  const auto width = [&](uint32_t i) { return column(i) < end ? kQuad : 0; };
  Quad values[kHeldQuads];
#pragma unroll
  for (uint32_t i = 0; i < kHeldQuads; ++i) {
    values[i] = LoadQuad<kRowCaching, true>(from + column(i), width(i));
  }
  float row_state = R::kHasRowState && end != 0 ? Load(from + end) : 0;

  Quad gradients[kHeldQuads] = {};
#pragma unroll 1
  for (uint32_t term = 0; term < terms; ++term) {
    const Addend addend = addends[term];
    Quad read[kHeldQuads];
#pragma unroll
    for (uint32_t i = 0; i < kHeldQuads; ++i) {
      read[i] = LoadWholeQuad<kTermCaching>(given, addend.row, column(i), width(i));
    }
#pragma unroll
    for (uint32_t i = 0; i < kHeldQuads; ++i)
      AddWeighed(addend.weight, Widened(given, read[i]), gradients[i], taint);
  }

  const row_math::StepConstants& c = table.constants;
  SumOfSquares squares;
#pragma unroll
  for (uint32_t i = 0; i < kHeldQuads; ++i) {
    gradients[i] = Divided(gradients[i], divisor);
#pragma unroll
    for (uint32_t j = 0; j < kQuad; ++j) {
      float& gradient = gradients[i].v[j];
      gradient = width(i) != 0 ? row_math::Decayed(c, gradient, values[i].v[j]) : 0;
    }
    if (R::kRowwise) squares.Add(team, gradients[i]);
  }
  const float sum_of_squares = R::kRowwise ? squares.Total(team) : 0;
  if (end == 0) return true;
  const float rate = R::Rate(c, sum_of_squares, end, row_state);
  if (R::kHasRowState && team.lane == 0) Store(to + end, row_state);
  bool storable = IsFinite(row_state);
#pragma unroll
  for (uint32_t i = 0; i < kHeldQuads; ++i) {
    if (width(i) == 0) continue;
    float none = 0;
#pragma unroll
    for (uint32_t j = 0; j < kQuad; ++j)
      R::Step(c, rate, gradients[i].v[j], values[i].v[j], none, none);
    storable &= IsFinite(values[i], kQuad);
    StoreQuad<kRowCaching, true>(to + column(i), kQuad, values[i]);
  }
  return storable;
}

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_ROW_STEP_CUH_
