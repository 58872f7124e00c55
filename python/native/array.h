#ifndef HOTROW_PYTHON_NATIVE_ARRAY_H_
#define HOTROW_PYTHON_NATIVE_ARRAY_H_

#include <nanobind/ndarray.h>

#include <span>
#include <string>
#include <vector>

#include "python/native/calls.h"

namespace hotrow::python {

// A flat view of a contiguous array in host or GPU memory, taken through DLPack. It keeps the array
// alive, and never copies or converts it.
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

  // These raise if the elements are of another type, or on a GPU where the call has none.
  template <typename T>
  std::span<T> As(bool gpu_allowed = false) const {
    CheckUse(nb::dtype<std::remove_const_t<T>>(), !std::is_const_v<T>, gpu_allowed);
    return {static_cast<T*>(const_cast<void*>(array_.data())), size()};
  }

 private:
  void CheckUse(nb::dlpack::dtype dtype, bool writes, bool gpu_allowed) const;

  nb::ndarray<nb::ro> array_;
  std::string name_;
  bool writable_;
};

// Empty for null.
template <typename T>
std::span<T> SpanOrEmpty(const Array* array, bool gpu_allowed) {
  return array == nullptr ? std::span<T>() : array->As<T>(gpu_allowed);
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
