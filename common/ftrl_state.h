// An FTRL step does not move a value: it computes it anew from the state, z and n. So a value that
// is assigned lasts only if z is made to agree with it.

#ifndef HOTROW_COMMON_FTRL_STATE_H_
#define HOTROW_COMMON_FTRL_STATE_H_

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/container/fixed_array.h"
#include "common/row_ops.h"

namespace hotrow {

// The z from which a step without a gradient, at the table's rate, gives `value`.
inline float FtrlSumFor(const TableSpec& spec, float value, float n) {
  if (value == 0 || spec.lr == 0) return 0;
  constexpr double kLargest = std::numeric_limits<float>::max();
  const double divisor = (spec.ftrl_beta + std::sqrt(double{n})) / spec.lr + spec.l2;
  const double z = -value * divisor - std::copysign(spec.l1, value);
  return static_cast<float>(std::clamp(z, -kLargest, kLargest));
}

// Readies a full row for the `packed` values that are about to replace its own. Values that stay
// keep their z. It does nothing for other optimizers.
inline void FitFtrlState(const TableSpec& spec, const float* packed, float* row) {
  if (spec.optimizer != Optimizer::kFtrl) return;
  const size_t dim = spec.dim;
  absl::FixedArray<float, 512> before(dim);
  absl::FixedArray<float, 512> after(dim);
  UnpackRows(spec.dtype, spec.dim, 1, row, before.data());
  UnpackRows(spec.dtype, spec.dim, 1, packed, after.data());
  float* const z = row + ValueWords(spec);
  for (size_t i = 0; i < dim; ++i) {
    // Beside a z of 0, the old value is an initial one, which no step has made.
    if (after[i] != before[i] || z[i] == 0) z[i] = FtrlSumFor(spec, after[i], z[dim + i]);
  }
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_FTRL_STATE_H_
