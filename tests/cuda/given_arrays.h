// A caller's arrays in every form that a cache or a trainer takes.

#ifndef HOTROW_TESTS_CUDA_GIVEN_ARRAYS_H_
#define HOTROW_TESTS_CUDA_GIVEN_ARRAYS_H_

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "client/cache/halves.h"
#include "hotrow/arrays.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::test {

struct Form {
  std::string ToString() const {
    return fmt::format("dtype {}, gap {}, shift {}, on the {}", static_cast<int>(dtype), gap, shift,
                       on_device ? "device" : "host");
  }

  Dtype dtype = Dtype::kFp32;
  size_t gap = 0;    // The values between two rows,
  size_t shift = 0;  // and before the first.
  bool on_device = false;
};

// Each dtype with rows that are end to end, apart, and apart and misaligned.
inline std::vector<Form> EveryForm(bool with_device) {
  std::vector<Form> forms;
  for (const Dtype dtype : {Dtype::kFp32, Dtype::kFp16, Dtype::kBf16}) {
    for (int on_device = 0; on_device <= static_cast<int>(with_device); ++on_device) {
      for (const size_t gap : {0, 4, 3}) forms.push_back({dtype, gap, gap, on_device == 1});
    }
  }
  return forms;
}

// The values that `dtype` makes of these.
inline std::vector<float> Rounded(std::vector<float> values, Dtype dtype) {
  if (dtype == Dtype::kFp32) return values;
  for (float& value : values) value = internal::FromHalf(dtype, internal::ToHalf(dtype, value));
  return values;
}

// Bags of up to three keys, and a few long ones.
struct RandomBags {
  RandomBags(size_t count, std::mt19937_64& random) {
    for (size_t bag = 0; bag < count; ++bag) {
      offsets.push_back(keys);
      keys += lengths.emplace_back(random() % 1000 == 0 ? 200
                                                        : random() % 16 / 13 * (1 + random() % 3));
    }
  }

  std::vector<int64_t> offsets;
  std::vector<int64_t> lengths;
  int64_t keys = 0;
};

// Lengths that are wrong for three keys. The last adds up to 3 if it wraps around.
inline const std::vector<int64_t> kWrongLengths[] = {
    {1, 1, 0}, {1, 1, 2}, {2, -1, 2}, {-1, 1, 3}, {3, 1, -1}, {INT64_MAX, INT64_MAX, 5}};

// A copy of some items, in host or device memory. It is used on the default stream.
template <typename T>
class Given {
 public:
  Given(std::vector<T> items, bool on_device) : host_(std::move(items)) {
    if (on_device && !host_.empty()) device_.emplace(host_, nullptr);
  }

  std::span<T> span() { return device_ ? device_->span() : host_; }
  std::vector<T> Read() const { return device_ ? device_->Read() : host_; }

 private:
  std::vector<T> host_;
  std::optional<GpuArray<T>> device_;
};

// Rows with NaNs around them, so that a stray read shows as well as a stray write.
class GivenRows {
 public:
  GivenRows(const std::vector<float>& values, size_t dim, const Form& form)
      : size_(values.size()), dim_(dim), form_(form), memory_(Encode(values), form.on_device) {}

  RowArray array() {
    return RowArray(form_.dtype, memory_.span().data(), 0, form_.gap == 0 ? 0 : dim_ + form_.gap)
        .subspan(form_.shift, size_);
  }

  bool Holds(const std::vector<float>& values) const { return memory_.Read() == Encode(values); }

 private:
  std::vector<uint16_t> Encode(const std::vector<float>& values) const {
    const size_t halves = form_.dtype == Dtype::kFp32 ? 2 : 1;
    const size_t stride = dim_ + form_.gap;
    std::vector<uint16_t> memory((form_.shift + values.size() / dim_ * stride) * halves, 0xfffe);
    for (size_t i = 0; i < values.size(); ++i) {
      uint16_t* const to = &memory[(form_.shift + i / dim_ * stride + i % dim_) * halves];
      if (halves == 2) {
        std::memcpy(to, &values[i], sizeof(float));
      } else {
        *to = internal::ToHalf(form_.dtype, values[i]);
      }
    }
    return memory;
  }

  const size_t size_;
  const size_t dim_;
  const Form form_;
  Given<uint16_t> memory_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CUDA_GIVEN_ARRAYS_H_
