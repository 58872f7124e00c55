#ifndef HOTROW_PYTHON_NATIVE_TENSORS_H_
#define HOTROW_PYTHON_NATIVE_TENSORS_H_

#include <span>
#include <vector>

namespace hotrow::python {

// Where some float32 tensors lie. It keeps none of them alive.
struct Addresses {
  std::vector<std::span<float>> spans;
};

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_TENSORS_H_
