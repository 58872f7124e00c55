// Views of the arrays that a cache or a trainer takes. Like spans they own nothing, and whatever
// makes a span of the right type makes one of them too.

#ifndef HOTROW_ARRAYS_H_
#define HOTROW_ARRAYS_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "hotrow/dtype.h"
#include "hotrow/key.h"

namespace hotrow {

// NOLINTBEGIN(google-explicit-constructor, bugprone-forwarding-reference-overload)

// 64-bit integers, or int32 ones that stand for the int64 of the same value.
template <typename Wide>
class IntegerArray {
 public:
  IntegerArray() = default;

  template <typename... From>
  requires(std::constructible_from<std::span<const Wide>, From...>) IntegerArray(From&&... from) {
    Set(std::span<const Wide>(std::forward<From>(from)...));
  }

  template <std::convertible_to<std::span<const int32_t>> From>
  IntegerArray(From&& from) {
    Set<int32_t>(std::forward<From>(from));
  }

  const void* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool is_int32() const { return is_int32_; }
  size_t item_bytes() const { return is_int32_ ? sizeof(int32_t) : sizeof(Wide); }

  // Calls `use` with a span of the integers' own type.
  template <typename Use>
  auto Visit(Use use) const {
    return is_int32_ ? use(std::span(static_cast<const int32_t*>(data_), size_))
                     : use(std::span(static_cast<const Wide*>(data_), size_));
  }

  Wide operator[](size_t index) const {
    return Visit([&](auto items) { return static_cast<Wide>(items[index]); });
  }

  IntegerArray subspan(size_t first, size_t count = std::dynamic_extent) const {
    return Visit([&](auto items) { return IntegerArray(items.subspan(first, count)); });
  }

 private:
  template <typename T>
  void Set(std::span<const T> items) {
    data_ = items.data();
    size_ = items.size();
    is_int32_ = std::is_same_v<T, int32_t>;
  }

  const void* data_ = nullptr;
  size_t size_ = 0;
  bool is_int32_ = false;
};

using KeyArray = IntegerArray<Key>;

// Where each bag begins among its keys, or if it comes from Lengths, how many keys each has.
class OffsetArray : public IntegerArray<int64_t> {
 public:
  using IntegerArray::IntegerArray;
  OffsetArray(const IntegerArray& integers, bool are_lengths = false)
      : IntegerArray(integers), are_lengths_(are_lengths) {}

  bool are_lengths() const { return are_lengths_; }

  OffsetArray subspan(size_t first, size_t count = std::dynamic_extent) const {
    return {IntegerArray::subspan(first, count), are_lengths_};
  }

 private:
  bool are_lengths_ = false;
};

// In place of offsets: the number of keys in each bag. They must add up to the number of keys.
inline OffsetArray Lengths(const IntegerArray<int64_t>& lengths) { return {lengths, true}; }

inline constexpr size_t kMaxRowStride = (size_t{1} << 24) - 1;

// Rows of a table's dim, in fp32, fp16 or bf16. A result is worked out in fp32 whatever its dtype,
// and then rounded once, to nearest even.
template <typename Float>
class BasicRowArray {
  template <typename T>
  using Pointer = std::conditional_t<std::is_const_v<Float>, const T*, T*>;

 public:
  BasicRowArray() = default;

  // fp32 rows, end to end.
  template <typename... From>
  requires(std::constructible_from<std::span<Float>, From...>) BasicRowArray(From&&... from) {
    const std::span<Float> values(std::forward<From>(from)...);
    data_ = values.data();
    size_ = values.size();
  }

  // `size` values in all. With a `stride`, from the dim up to kMaxRowStride, each row begins so
  // many values after the one before, as the columns of a wider matrix do. Calls leave the gaps
  // alone.
  BasicRowArray(Dtype dtype, Pointer<void> data, size_t size, size_t stride = 0)
      : data_(data), size_(size), stride_(stride), dtype_(dtype) {}

  template <std::same_as<float> Mutable>
  requires(std::is_const_v<Float>) BasicRowArray(const BasicRowArray<Mutable>& rows)
      : BasicRowArray(rows.dtype(), rows.data(), rows.size(), rows.stride()) {}

  Pointer<void> data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  size_t stride() const { return stride_; }  // 0: the rows are end to end.
  Dtype dtype() const { return dtype_; }
  size_t item_bytes() const { return dtype_ == Dtype::kFp32 ? sizeof(float) : sizeof(uint16_t); }

  // `size` values with the same dtype and stride, which begin `first` values after data().
  BasicRowArray subspan(size_t first, size_t size) const {
    return {dtype_, static_cast<Pointer<char>>(data_) + first * item_bytes(), size, stride_};
  }

 private:
  Pointer<void> data_ = nullptr;
  size_t size_ = 0;
  size_t stride_ = 0;
  Dtype dtype_ = Dtype::kFp32;
};

using RowArray = BasicRowArray<float>;
using ConstRowArray = BasicRowArray<const float>;

// A vector of arrays, to which a vector of spans converts too.
template <typename Array>
class ArrayList : public std::vector<Array> {
 public:
  using std::vector<Array>::vector;

  template <std::convertible_to<Array> Other>
  ArrayList(const std::vector<Other>& arrays) : std::vector<Array>(arrays.begin(), arrays.end()) {}
};

// NOLINTEND(google-explicit-constructor, bugprone-forwarding-reference-overload)

}  // namespace hotrow

#endif  // HOTROW_ARRAYS_H_
