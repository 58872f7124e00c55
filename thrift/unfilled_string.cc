// This file alone is compiled as C++23.

#include "thrift/unfilled_string.h"

namespace hotrow::wire {

void ResizeUnfilled(std::string& bytes, size_t size) {
#ifdef __cpp_lib_string_resize_and_overwrite
  bytes.resize_and_overwrite(size, [size](char* /*data*/, size_t /*room*/) { return size; });
#else
  bytes.resize(size);
#endif
}

}  // namespace hotrow::wire
