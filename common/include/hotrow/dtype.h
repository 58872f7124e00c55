#ifndef HOTROW_DTYPE_H_
#define HOTROW_DTYPE_H_

#include <cstdint>

namespace hotrow {

// How a table stores its values. Calls take and give fp32 whatever it is.
enum class Dtype : uint8_t { kFp32, kFp16, kBf16, kInt8 };

}  // namespace hotrow

#endif  // HOTROW_DTYPE_H_
