#ifndef HOTROW_PYTHON_NATIVE_TENSORS_H_
#define HOTROW_PYTHON_NATIVE_TENSORS_H_

#include <vector>

#include "hotrow/arrays.h"

namespace hotrow::python {

// Where some tensors of rows lie. It keeps none of them alive.
struct Addresses {
  std::vector<RowArray> arrays;
};

}  // namespace hotrow::python

#endif  // HOTROW_PYTHON_NATIVE_TENSORS_H_
