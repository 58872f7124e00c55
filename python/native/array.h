#ifndef HOTROW_PYTHON_NATIVE_ARRAY_H_
#define HOTROW_PYTHON_NATIVE_ARRAY_H_

#include <nanobind/ndarray.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hotrow/arrays.h"
#include "python/native/calls.h"

namespace hotrow::python {

// A flat view of an array in host or GPU memory, taken through DLPack. It keeps the array alive,
// and never copies or converts it. Only as rows may it have gaps, between those of a matrix.
class Array {
 public:
  // `source` has __dlpack__ or is a capsule. `name` is for errors, such as "keys".
  Array(nb::handle source, std::string name, bool writable);

  size_t size() const { return array_.size(); }
  bool on_gpu() const {
    return array_.device_type() == nb::device::cuda::value ||
           array_.device_type() == nb::device::cuda_managed::value;
  }
  nb::tuple shape() const;
  bool has_gaps() const { return row_stride_ != 0; }

  // These raise if the elements are of another type, or on a GPU where the call has none.
  template <typename T>
  std::span<T> As(bool gpu_allowed = false) const {
    CheckItems(nb::dtype<std::remove_const_t<T>>());
    return {static_cast<T*>(Use(!std::is_const_v<T>, gpu_allowed)), size()};
  }

  template <typename Wide>
  IntegerArray<Wide> AsIntegers(bool gpu_allowed) const {
    if (array_.dtype() == nb::dtype<int32_t>()) return As<const int32_t>(gpu_allowed);
    if (array_.itemsize() != sizeof(Wide)) Refuse("int64, uint64 or int32");
    return As<const Wide>(gpu_allowed);
  }

  template <typename Float>
  BasicRowArray<Float> AsRows(bool gpu_allowed) const {
    return {RowDtype(), Use(!std::is_const_v<Float>, gpu_allowed), size(), row_stride_};
  }

 private:
  [[noreturn]] void Refuse(std::string_view wanted) const;
  void CheckItems(nb::dlpack::dtype dtype) const;
  Dtype RowDtype() const;
  void* Use(bool writes, bool gpu_allowed) const;

  nb::ndarray<nb::ro> array_;
  std::string name_;
  bool writable_;
  size_t row_stride_ = 0;
};

// Empty for null.
template <typename T>
std::span<T> SpanOrEmpty(const Array* array, bool gpu_allowed) {
  return array == nullptr ? std::span<T>() : array->As<T>(gpu_allowed);
}

template <typename Wide>
IntegerArray<Wide> IntegersOrEmpty(const Array* array, bool gpu_allowed) {
  return array == nullptr ? IntegerArray<Wide>() : array->AsIntegers<Wide>(gpu_allowed);
}

// A NumPy array that takes over `values`.
template <typename T, typename Element = T>
nb::object ToNumPy(std::vector<Element> values, std::initializer_list<size_t> shape) {
  static_assert(sizeof(T) == sizeof(Element));
  values.reserve(1);  // NumPy takes a null pointer for a request to allocate.
  auto* const owned = new std::vector<Element>(std::move(values));
  const nb::capsule owner(
      owned, [](void* vector) noexcept { delete static_cast<std::vector<Element>*>(vector); });
  return nb::cast(nb::ndarray<nb::numpy, T>(owned->data(), shape, owner));
}

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_ARRAY_H_
