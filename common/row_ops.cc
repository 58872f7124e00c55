// Highway compiles this file once per instruction set and picks one at run time. The loops are
// plain ones over row_math.h, which the compiler vectorises for each set.

#include "common/row_ops.h"

#include <algorithm>

#include "absl/container/fixed_array.h"
#include "common/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/row_ops.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hotrow::HWY_NAMESPACE {

namespace rm = row_math;
namespace rc = row_codec;
using rm::StepConstants;

void InitValuesImpl(const TableSpec& spec, Key key, float* HWY_RESTRICT values) {
  const uint32_t dim = spec.dim;
  const auto scale = static_cast<float>(spec.init_scale);
  const uint64_t seed = rm::RowSeed(spec.seed, key);
  switch (spec.init) {
    case Init::kZeros:
      std::fill_n(values, dim, 0.0F);
      break;
    case Init::kUniform:
      for (uint32_t i = 0; i < dim; ++i) values[i] = scale * rm::Uniform(rm::RandomBits(seed, i));
      break;
    case Init::kNormal:
      for (uint32_t i = 0; i < dim; ++i) values[i] = scale * rm::Normal(rm::RandomBits(seed, i));
      break;
  }
}

HWY_INLINE float SumOfSquares(const StepConstants& c, size_t dim, const float* g, const float* w) {
  float lanes[rm::kSumLanes] = {};
  const auto add = [&](size_t start, size_t width) {
    for (size_t lane = 0; lane < width; ++lane) {
      const float gradient = rm::Decayed(c, g[start + lane], w[start + lane]);
      lanes[lane] += gradient * gradient;
    }
  };
  const size_t whole = dim / rm::kSumLanes * rm::kSumLanes;
  for (size_t start = 0; start < whole; start += rm::kSumLanes) add(start, rm::kSumLanes);
  add(whole, dim - whole);
#pragma GCC unroll 5
  for (size_t half = rm::kSumLanes / 2; half > 0; half /= 2) {
    for (size_t lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

// `g` is the gradient, `w` the values and `s` the state.
HWY_INLINE void StepRow(Optimizer optimizer, const StepConstants& c, size_t dim,
                        const float* HWY_RESTRICT g, float* HWY_RESTRICT w, float* HWY_RESTRICT s) {
  switch (optimizer) {
    case Optimizer::kNone:
      break;
    case Optimizer::kSgd:
      for (size_t i = 0; i < dim; ++i) rm::SgdStep(c, rm::Decayed(c, g[i], w[i]), w[i]);
      break;
    case Optimizer::kAdagrad:
      for (size_t i = 0; i < dim; ++i) rm::AdagradStep(c, rm::Decayed(c, g[i], w[i]), w[i], s[i]);
      break;
    case Optimizer::kRowwiseAdagrad: {
      const float rate = rm::RowwiseAdagradRate(c, SumOfSquares(c, dim, g, w), dim, s[0]);
      for (size_t i = 0; i < dim; ++i) w[i] -= rate * rm::Decayed(c, g[i], w[i]);
      break;
    }
    case Optimizer::kAdam: {
      const float rate = rm::AdamRate(c, s[2 * dim]);
      for (size_t i = 0; i < dim; ++i) {
        rm::AdamStep(c, rate, rm::Decayed(c, g[i], w[i]), w[i], s[i], s[dim + i]);
      }
      break;
    }
    case Optimizer::kFtrl:
      if (c.lr == 0) break;  // A schedule may start at 0, and FTRL divides by the rate.
      for (size_t i = 0; i < dim; ++i) {
        rm::FtrlStep(c, rm::Decayed(c, g[i], w[i]), w[i], s[i], s[dim + i]);
      }
      break;
  }
}

void StepRowsImpl(const TableSpec& spec, const StepConstants constants, size_t count,
                  const float* gradients, float* rows) {
  const size_t dim = spec.dim;
  const size_t stride = dim + spec.state_dim();
  for (size_t i = 0; i < count; ++i) {
    float* const row = rows + i * stride;
    StepRow(spec.optimizer, constants, dim, gradients + i * dim, row, row + dim);
  }
}

HWY_INLINE bool AllFinite(const float* values, size_t count) {
  // Only the largest exponent carries into the sign.
  uint32_t carries = 0;
  for (size_t i = 0; i < count; ++i) carries |= (rc::BitsOf(values[i]) & 0x7f800000U) + 0x00800000U;
  return carries >> 31 == 0;
}

size_t StepScatteredImpl(const TableSpec& spec, double lr, std::span<const Key> keys,
                         const float* gradients, std::span<float* const> rows) {
  constexpr size_t kAhead = 16;
  const StepConstants constants = ConstantsOf(spec, lr);
  const size_t dim = spec.dim;
  const size_t floats = FullRowFloats(spec);
  absl::FixedArray<float, 1024> before(floats);
  size_t unstorable = keys.size();
  for (size_t i = 0; i < keys.size(); ++i, gradients += dim) {
    if (i + kAhead < rows.size()) PrefetchRow(rows[i + kAhead], floats);
    float* const row = rows[i];
    std::copy_n(row, floats, before.data());
    if (spec.dtype == Dtype::kFp32) {
      StepRow(spec.optimizer, constants, dim, gradients, row, row + dim);
      if (AllFinite(row, floats)) continue;
    } else if (!StepFullRows(spec, lr, keys.subspan(i, 1), gradients, row)) {
      continue;
    }
    std::copy_n(before.data(), floats, row);
    unstorable = i;
  }
  return unstorable;
}

// Packed words are declared as floats, so their halves are reached through a type that may alias.
using Half __attribute__((may_alias)) = uint16_t;

template <Dtype kDtype>
HWY_INLINE void StepHalves(const TableSpec& spec, const StepConstants& c, std::span<const Key> keys,
                           const float* gradients, float* rows) {
  const uint32_t dim = spec.dim;
  const size_t words = ValueWords(spec);
  const size_t stride = FullRowFloats(spec);
  absl::FixedArray<float, 512> unpacked(dim);
  float* HWY_RESTRICT const w = unpacked.data();
  for (size_t row = 0; row < keys.size(); ++row, rows += stride, gradients += dim) {
    Half* HWY_RESTRICT const halves = reinterpret_cast<Half*>(rows);
    UnpackRows(kDtype, dim, 1, rows, w);
    StepRow(spec.optimizer, c, dim, gradients, w, rows + words);
    const uint32_t seed = rc::NextRoundingSeed(rm::RowSeed(spec.seed, keys[row]), rows[stride - 1]);
    for (uint32_t i = 0; i < dim; ++i) {
      const uint32_t random = rc::RoundingBits(seed, i, w[i]);
      halves[i] = kDtype == Dtype::kFp16 ? rc::ToFp16(w[i], random) : rc::ToBf16(w[i], random);
    }
  }
}

void StepHalvesImpl(const TableSpec& spec, const StepConstants constants, std::span<const Key> keys,
                    const float* gradients, float* rows) {
  if (spec.dtype == Dtype::kFp16) {
    StepHalves<Dtype::kFp16>(spec, constants, keys, gradients, rows);
  } else {
    StepHalves<Dtype::kBf16>(spec, constants, keys, gradients, rows);
  }
}

const char* TargetNameImpl() { return hwy::TargetName(HWY_TARGET); }

}  // namespace hotrow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow {

HWY_EXPORT(InitValuesImpl);
HWY_EXPORT(StepRowsImpl);
HWY_EXPORT(StepScatteredImpl);
HWY_EXPORT(StepHalvesImpl);
HWY_EXPORT(TargetNameImpl);

row_math::StepConstants ConstantsOf(const TableSpec& spec, double lr) {
  return {
      .lr = static_cast<float>(lr),
      .eps = static_cast<float>(spec.effective_eps()),
      .weight_decay = static_cast<float>(spec.weight_decay),
      .one_minus_beta1 = static_cast<float>(1 - spec.beta1),
      .one_minus_beta2 = static_cast<float>(1 - spec.beta2),
      .ftrl_beta = static_cast<float>(spec.ftrl_beta),
      .l1 = static_cast<float>(spec.l1),
      .l2 = static_cast<float>(spec.l2),
      .beta1 = spec.beta1,
      .beta2 = spec.beta2,
  };
}

void InitValues(const TableSpec& spec, Key key, float* packed) {
  if (spec.dtype == Dtype::kFp32) {
    HWY_DYNAMIC_DISPATCH(InitValuesImpl)(spec, key, packed);
    return;
  }
  absl::FixedArray<float, 512> values(spec.dim);
  HWY_DYNAMIC_DISPATCH(InitValuesImpl)(spec, key, values.data());
  PackRows(spec.dtype, spec.dim, 1, values.data(), packed);
}

void InitState(const TableSpec& spec, float* state) {
  const uint32_t floats = spec.state_dim();
  uint32_t zeros = 0;  // The state is some zeros, then accumulators.
  if (spec.optimizer == Optimizer::kAdam) zeros = floats;
  if (spec.optimizer == Optimizer::kFtrl) zeros = spec.dim;
  std::fill_n(state, zeros, 0.0F);
  std::fill_n(state + zeros, floats - zeros, static_cast<float>(spec.initial_accumulator));
  if (CountsSteps(spec)) state[floats] = 0;
}

void StepRows(const TableSpec& spec, double lr, size_t count, const float* gradients, float* rows) {
  HWY_DYNAMIC_DISPATCH(StepRowsImpl)(spec, ConstantsOf(spec, lr), count, gradients, rows);
}

std::optional<size_t> StepFullRows(const TableSpec& spec, double lr, std::span<const Key> keys,
                                   const float* gradients, float* rows) {
  const size_t stride = FullRowFloats(spec);
  if (!CountsSteps(spec)) {
    if (spec.dtype != Dtype::kFp32) return std::nullopt;  // There is no optimizer.
    StepRows(spec, lr, keys.size(), gradients, rows);
    const std::optional<size_t> bad = FindNonFinite({rows, keys.size() * stride});
    return bad ? std::optional(*bad / stride) : std::nullopt;
  }
  HWY_DYNAMIC_DISPATCH(StepHalvesImpl)(spec, ConstantsOf(spec, lr), keys, gradients, rows);
  const std::optional<size_t> bad =
      FindMalformedRow(spec.dtype, spec.dim, keys.size(), stride, rows);
  const size_t words = ValueWords(spec);
  for (size_t row = 0; row < bad.value_or(keys.size()); ++row) {
    if (FindNonFinite({rows + row * stride + words, stride - words})) return row;
  }
  return bad;
}

std::optional<size_t> StepScatteredRows(const TableSpec& spec, double lr, std::span<const Key> keys,
                                        const float* gradients, std::span<float* const> rows) {
  const size_t bad = HWY_DYNAMIC_DISPATCH(StepScatteredImpl)(spec, lr, keys, gradients, rows);
  return bad < keys.size() ? std::optional(bad) : std::nullopt;
}

std::string_view VectorTarget() { return HWY_DYNAMIC_DISPATCH(TargetNameImpl)(); }

}  // namespace hotrow
#endif
