#ifndef HOTROW_CLIENT_TRAIN_NORMS_H_
#define HOTROW_CLIENT_TRAIN_NORMS_H_

#include <array>
#include <cmath>
#include <numeric>
#include <span>

namespace hotrow::internal {

// The p-norm, for a `p` above 0 or infinite. It is NaN if a value is.
template <typename Float>
double NormOf(std::span<const Float> values, double p) {
  double total = 0;
  if (p == 2) {
    // Separate sums, so that the compiler may use vectors without changing the order of any.
    std::array<double, 16> sums = {};
    for (; values.size() >= sums.size(); values = values.subspan(sums.size())) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += double{values[i]} * values[i];
    }
    for (const double value : values) total += value * value;
    return std::sqrt(std::accumulate(sums.begin(), sums.end(), total));
  }
  for (const double value : values) {
    if (std::isnan(value)) return value;
    total =
        std::isinf(p) ? std::fmax(total, std::abs(value)) : total + std::pow(std::abs(value), p);
  }
  return std::isinf(p) ? total : std::pow(total, 1 / p);
}

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_NORMS_H_
