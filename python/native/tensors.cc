// Looks at all the tensors of a step in one call, through DLPack and Python. It links no torch.

#include "python/native/tensors.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "python/native/bindings.h"
#include "python/native/row_layout.h"

namespace hotrow::python {
namespace {

using DlTensor = nb::dlpack::dltensor;
using Words = absl::InlinedVector<int64_t, 256>;

// DLPack's DLPackExchangeAPI, up to the one function that is used here.
struct ExchangeApi {
  uint32_t major;
  uint32_t minor;
  const void* older;
  const void* allocate;
  const void* export_managed;
  const void* import_managed;
  int (*describe)(void* tensor, DlTensor* out);  // May be null.
};

const ExchangeApi* ExchangeApiOf(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* const api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return api->major == 1 && api->describe != nullptr ? api : nullptr;
}

char* AddressOf(const DlTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

int64_t ElementsOf(const DlTensor& tensor) {
  return std::accumulate(tensor.shape, tensor.shape + tensor.ndim, int64_t{1}, std::multiplies());
}

// A tensor that only stands for zeros has no memory, and so has none.
std::optional<size_t> RowStrideOf(const DlTensor& tensor) {
  if (tensor.data == nullptr && ElementsOf(tensor) != 0) return std::nullopt;
  return python::RowStrideOf(std::span(tensor.shape, tensor.ndim), tensor.strides);
}

std::optional<RowArray> RowsOf(const DlTensor& tensor) {
  const std::optional<Dtype> dtype = RowDtypeOf(tensor.dtype);
  const std::optional<size_t> stride = RowStrideOf(tensor);
  if (!dtype || !stride) return std::nullopt;
  return RowArray(*dtype, AddressOf(tensor), ElementsOf(tensor), *stride);
}

size_t ByteSizeOf(const DlTensor& tensor) { return ElementsOf(tensor) * tensor.dtype.bits / 8; }

bool IsContiguousOnHost(const DlTensor& tensor) {
  return tensor.device.device_type == nb::device::cpu::value && RowStrideOf(tensor) == size_t{0};
}

void AppendForm(const DlTensor& tensor, Words& words) {
  words.insert(words.end(), {tensor.device.device_type, tensor.device.device_id, tensor.dtype.code,
                             tensor.dtype.bits, tensor.ndim});
  words.insert(words.end(), tensor.shape, tensor.shape + tensor.ndim);
}

nb::object AsBytes(const Words& words) {
  return nb::bytes(words.data(), words.size() * sizeof(int64_t));
}

// python/hotrow/_native.pyi says what its methods give.
class TensorReader {
 public:
  TensorReader(nb::handle type, nb::handle to_dlpack)
      : type_(nb::borrow(type)),
        to_dlpack_(nb::borrow(to_dlpack)),
        is_neg_(type.attr("is_neg")),
        api_(ExchangeApiOf(type)) {}

  nb::object AddressesOf(nb::handle tensors, int gpu, bool for_reading) const {
    Addresses addresses;
    addresses.arrays.reserve(nb::len(tensors));
    const bool all = ReadAll(tensors, [&](nb::handle object, const DlTensor& tensor) {
      const auto [type, id] = tensor.device;
      const std::optional<RowArray> rows = RowsOf(tensor);
      if (!rows) return false;
      addresses.arrays.push_back(*rows);
      return (type == nb::device::cpu::value || (type == nb::device::cuda::value && id == gpu)) &&
             (!for_reading || is_neg_(object).is(Py_False));
    });
    return all ? nb::cast(std::move(addresses)) : nb::none();
  }

  nb::list AreRows(nb::handle tensors) const {
    nb::list answers;
    for (const nb::handle object : tensors) {
      answers.append(Read(
          object, [](nb::handle, const DlTensor& tensor) { return RowsOf(tensor).has_value(); }));
    }
    return answers;
  }

  bool Adjoin(nb::handle tensors) const {
    const char* end = nullptr;
    return ReadAll(tensors, [&](nb::handle, const DlTensor& tensor) {
      if (RowStrideOf(tensor) != size_t{0} || (end != nullptr && end != AddressOf(tensor)))
        return false;
      end = AddressOf(tensor) + ByteSizeOf(tensor);
      return end != nullptr;
    });
  }

  nb::object SameBits(nb::handle first, nb::handle second) const {
    bool same = false;
    const bool compared = Read(first, [&](nb::handle, const DlTensor& a) {
      return Read(second, [&](nb::handle, const DlTensor& b) {
        if (!IsContiguousOnHost(a) || !IsContiguousOnHost(b) || a.dtype != b.dtype ||
            !is_neg_(first).is(is_neg_(second))) {
          return false;
        }
        same = std::ranges::equal(std::span(a.shape, a.ndim), std::span(b.shape, b.ndim)) &&
               std::equal(AddressOf(a), AddressOf(a) + ByteSizeOf(a), AddressOf(b));
        return true;
      });
    });
    return compared ? nb::cast(same) : nb::none();
  }

  nb::object Forms(nb::handle tensors) const {
    Words words;
    const bool all = ReadAll(tensors, [&](nb::handle, const DlTensor& tensor) {
      AppendForm(tensor, words);
      return true;
    });
    return all ? AsBytes(words) : nb::none();
  }

  nb::object Marks(nb::handle tensors) const {
    Words words;
    const bool all = ReadAll(tensors, [&](nb::handle object, const DlTensor& tensor) {
      AppendForm(tensor, words);
      if (tensor.strides != nullptr) {
        words.insert(words.end(), tensor.strides, tensor.strides + tensor.ndim);
      }
      words.push_back(reinterpret_cast<intptr_t>(AddressOf(tensor)));
      const bool is_integer = tensor.dtype.code == nb::dtype<int64_t>().code;
      if (words[0] != tensor.device.device_type || words[1] != tensor.device.device_id ||
          (!is_integer && nb::getattr(object, requires_grad_).is(Py_True))) {
        return false;
      }
      // Torch counts no changes of a tensor from inference mode.
      const nb::object version = nb::getattr(object, version_, nb::none());
      return nb::try_cast(version, words.emplace_back());
    });
    return all ? AsBytes(words) : nb::none();
  }

 private:
  using Use = absl::FunctionRef<bool(nb::handle, const DlTensor&)>;

  // False unless `object` is of the very type, DLPack can describe it, and `use` agrees.
  bool Read(nb::handle object, Use use) const {
    if (!object.type().is(type_)) return false;
    if (api_ != nullptr) {
      DlTensor tensor;
      if (api_->describe(object.ptr(), &tensor) == 0) return use(object, tensor);
    } else if (const nb::object capsule = nb::steal(
                   PyObject_CallFunctionObjArgs(to_dlpack_.ptr(), object.ptr(), nullptr))) {
      // A DLManagedTensor begins with its DLTensor.
      const void* const managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
      if (managed != nullptr) return use(object, *static_cast<const DlTensor*>(managed));
    }
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) throw nb::python_error();
    PyErr_Clear();
    return false;
  }

  bool ReadAll(nb::handle tensors, Use use) const {
    bool all = true;
    for (const nb::handle object : tensors) all = all && Read(object, use);
    return all;
  }

  nb::object type_;
  nb::object to_dlpack_;
  nb::object is_neg_;
  nb::object version_ = nb::steal(PyUnicode_InternFromString("_version"));
  nb::object requires_grad_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
  const ExchangeApi* api_;  // Older releases of torch have none.
};

}  // namespace

void BindTensors(nb::module_& module) {
  const nb::class_<Addresses> addresses(module, "Addresses");
  nb::class_<TensorReader>(module, "TensorReader")
      .def(nb::init<nb::handle, nb::handle>())
      .def("addresses", &TensorReader::AddressesOf)
      .def("are_rows", &TensorReader::AreRows)
      .def("adjoin", &TensorReader::Adjoin)
      .def("same_bits", &TensorReader::SameBits)
      .def("forms", &TensorReader::Forms)
      .def("marks", &TensorReader::Marks);
}

}  // namespace hotrow::python
