#ifndef HOTROW_CLIENT_TRANSFER_STORED_ARRAY_H_
#define HOTROW_CLIENT_TRANSFER_STORED_ARRAY_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/input/input_file.h"
#include "hotrow/key.h"

namespace hotrow::transfer {

struct Scalar {
  enum class Kind : uint8_t { kSigned, kUnsigned, kFloat, kBrainFloat };

  bool is_integer() const { return kind == Kind::kSigned || kind == Kind::kUnsigned; }

  Kind kind = Kind::kFloat;
  uint32_t bytes = 4;  // 1, 2, 4 or 8 for integers; 2, 4, 8 or that of a long double for floats.
  bool big_endian = false;
};

inline constexpr Scalar kInt64 = {Scalar::Kind::kSigned, 8};
inline constexpr Scalar kFloat32 = {Scalar::Kind::kFloat, 4};

// Numbers that lie side by side in a file, which has been found large enough for them.
struct StoredArray {
  // Read as many rows from `first` on as the span holds. `scratch` is memory to reuse.
  absl::Status ReadKeys(uint64_t first, std::span<Key> keys, std::vector<char>& scratch) const;
  absl::Status ReadRows(uint64_t first, std::span<float> values, std::vector<char>& scratch) const;

  uint64_t OffsetOfRow(uint64_t row) const {
    return offset + row * (column_major ? 1 : columns) * type.bytes;
  }

  SharedFile file;
  uint64_t offset = 0;
  Scalar type;
  uint64_t rows = 0;
  uint64_t columns = 1;
  bool column_major = false;
};

// Of up to 8 bytes.
uint64_t BigEndianNumber(std::string_view bytes);

// The bytes of an array of this shape, or the largest number if that overflows.
uint64_t BytesOfShape(std::span<const uint64_t> shape, uint32_t scalar_bytes);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_STORED_ARRAY_H_
