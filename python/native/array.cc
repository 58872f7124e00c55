#include "python/native/array.h"

#include <fmt/core.h>
#include <nanobind/stl/string.h>

#include "hotrow/key.h"
#include "hotrow/stream_point.h"
#include "python/native/arguments.h"
#include "python/native/bindings.h"
#include "python/native/row_layout.h"

namespace hotrow::python {
namespace {

template <typename... Constraints>
nb::ndarray<nb::ro> Import(nb::handle source) {
  nb::ndarray<Constraints...> array;
  nb::try_cast(source, array, /*convert=*/false);
  return nb::ndarray<nb::ro>(array);
}

// Signed and unsigned spellings of the same bits are the same key.
nb::dlpack::dtype Signed(nb::dlpack::dtype dtype) {
  return dtype == nb::dtype<uint64_t>() ? nb::dtype<int64_t>() : dtype;
}

nb::object HashKeys(const nb::list& texts) {
  std::vector<Key> keys;
  keys.reserve(texts.size());
  for (const nb::handle text : texts) {
    if (nb::isinstance<nb::bytes>(text)) {
      const auto bytes = nb::borrow<nb::bytes>(text);
      keys.push_back(TextKey({bytes.c_str(), bytes.size()}));
      continue;
    }
    Py_ssize_t size = 0;
    const char* const utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
    if (utf8 == nullptr) {
      PyErr_Clear();
      RefuseArgument(text, fmt::format("text key {}", keys.size()), "bytes or a valid string");
    }
    keys.push_back(TextKey({utf8, static_cast<size_t>(size)}));
  }
  const size_t count = keys.size();
  return ToNumPy<int64_t>(std::move(keys), {count});
}

Held<StreamPoint> MarkStream(int gpu, Argument stream) {
  void* const handle = StreamOf(stream);
  return Held(Call([&] { return StreamPoint::Mark(gpu, handle); }));
}

bool IsPending(const Held<StreamPoint>& point) {
  bool pending = false;
  WithoutGil([&] { pending = point->pending(); });
  return pending;
}

}  // namespace

Array::Array(nb::handle source, std::string name, bool writable)
    : array_(writable ? Import<>(source) : Import<nb::ro>(source)),
      name_(std::move(name)),
      writable_(writable) {
  const std::optional<size_t> stride =
      array_.is_valid() ? RowStrideOf({array_.shape_ptr(), array_.ndim()}, array_.stride_ptr())
                        : std::nullopt;
  if (!stride) Refuse(writable ? "a writable, C-contiguous array" : "a C-contiguous array");
  row_stride_ = *stride;
  const int device = array_.device_type();
  if (!on_gpu() && device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    Refuse("in host or CUDA memory");
  }
}

nb::tuple Array::shape() const {
  nb::list sizes;
  for (size_t axis = 0; axis < array_.ndim(); ++axis) sizes.append(array_.shape(axis));
  return nb::tuple(sizes);
}

void Array::Refuse(std::string_view wanted) const {
  RaiseInvalid(fmt::format("{} must be {}", name_, wanted));
}

void Array::CheckItems(nb::dlpack::dtype dtype) const {
  if (has_gaps()) Refuse("C-contiguous");
  const bool is_flags = dtype == nb::dtype<uint8_t>() && array_.dtype() == nb::dtype<bool>();
  if (Signed(array_.dtype()) != Signed(dtype) && !is_flags) {
    Refuse(dtype.bits == 64 ? "int64 or uint64" : dtype.bits == 32 ? "float32" : "bool");
  }
}

Dtype Array::RowDtype() const {
  if (const std::optional<Dtype> dtype = RowDtypeOf(array_.dtype())) return *dtype;
  Refuse("float32, float16 or bfloat16");
}

void* Array::Use(bool writes, bool gpu_allowed) const {
  if (writes && !writable_) Refuse("writable");
  if (on_gpu() && !gpu_allowed) {
    Refuse("in host memory: only a cache or a trainer on a GPU takes GPU arrays");
  }
  if (reinterpret_cast<uintptr_t>(array_.data()) % array_.itemsize() != 0) {
    Refuse(fmt::format("aligned to {} bytes", array_.itemsize()));
  }
  return const_cast<void*>(array_.data());
}

void BindArrays(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle, std::string, bool>())
      .def_prop_ro("size", &Array::size)
      .def_prop_ro("has_gaps", &Array::has_gaps)
      .def_prop_ro("shape", &Array::shape);
  nb::class_<Held<StreamPoint>>(module, "StreamPoint").def("pending", IsPending);
  DefineFunction(module, "mark_stream", MarkStream);
  module.def("hash_keys", HashKeys);
}

}  // namespace hotrow::python
