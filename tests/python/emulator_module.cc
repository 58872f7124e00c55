// A second module in the file of the emulated hotrow._native: arrays and streams of
// the emulated GPU, as a library such as CuPy would give them.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <atomic>
#include <stdexcept>
#include <vector>

#include "tests/emulator/emulator.h"

namespace hotrow::python {
namespace {

namespace nb = nanobind;

std::atomic<int> live_arrays = 0;

void CheckCuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

cudaStream_t StreamAt(uintptr_t address) { return reinterpret_cast<cudaStream_t>(address); }

// GPU memory with the shape and type of `like`.
nb::object Allocate(const nb::ndarray<nb::ro>& like) {
  void* data = nullptr;
  CheckCuda(cudaMalloc(&data, std::max<size_t>(like.nbytes(), 1)));
  const std::vector<size_t> shape(like.shape_ptr(), like.shape_ptr() + like.ndim());
  ++live_arrays;
  const nb::capsule owner(data, [](void* memory) noexcept {
    cudaFree(memory);
    --live_arrays;
  });
  return nb::cast(nb::ndarray<nb::array_api>(data, shape.size(), shape.data(), owner, nullptr,
                                             like.dtype(), nb::device::cuda::value));
}

void Copy(const nb::ndarray<>& to, const nb::ndarray<nb::ro>& from, uintptr_t stream) {
  CheckCuda(
      cudaMemcpyAsync(to.data(), from.data(), from.nbytes(), cudaMemcpyDefault, StreamAt(stream)));
}

void Synchronize(uintptr_t stream) { CheckCuda(cudaStreamSynchronize(StreamAt(stream))); }

uintptr_t NewStream() {
  cudaStream_t stream = nullptr;
  CheckCuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  return reinterpret_cast<uintptr_t>(stream);
}

}  // namespace
}  // namespace hotrow::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's signature.
NB_MODULE(_emulator, module) {
  namespace python = hotrow::python;
  module.def("allocate", python::Allocate);
  module.def("copy", python::Copy);
  module.def("new_stream", python::NewStream);
  module.def("pause", [](uintptr_t stream) { hotrow::emulator::Pause(python::StreamAt(stream)); });
  module.def("resume",
             [](uintptr_t stream) { hotrow::emulator::Resume(python::StreamAt(stream)); });
  module.def("live_arrays", [] { return python::live_arrays.load(); });
  module.def("synchronize", python::Synchronize);
}
