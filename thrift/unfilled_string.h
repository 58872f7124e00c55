#ifndef HOTROW_THRIFT_UNFILLED_STRING_H_
#define HOTROW_THRIFT_UNFILLED_STRING_H_

#include <cstddef>
#include <string>

namespace hotrow::wire {

// Gives `bytes` a size, and spares filling it where the standard library allows. The caller must
// then write every byte.
void ResizeUnfilled(std::string& bytes, size_t size);

}  // namespace hotrow::wire

#endif  // HOTROW_THRIFT_UNFILLED_STRING_H_
