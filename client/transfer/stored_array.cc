#include "client/transfer/stored_array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/row_codec.h"

namespace hotrow::transfer {
namespace {

// Calls `put(i, value)` for each of the numbers in `bytes`.
template <typename Number, typename Put>
void ForEachStored(const std::vector<char>& bytes, Put put) {
  for (size_t i = 0; i < bytes.size() / sizeof(Number); ++i) {
    Number number;
    std::memcpy(&number, &bytes[i * sizeof number], sizeof number);
    put(i, number);
  }
}

float WidenFp16(uint16_t bits) {
  if ((bits & 0x7c00) != 0x7c00) return row_codec::FromFp16(bits);
  return (bits & 0x3ff) != 0 ? NAN : INFINITY;
}

// Fills `bytes` with `count` numbers in this machine's order.
absl::Status ReadScalars(const StoredArray& array, uint64_t offset, size_t count,
                         std::vector<char>& bytes) {
  const size_t width = array.type.bytes;
  bytes.resize(count * width);
  HOTROW_RETURN_IF_ERROR(array.file->ReadAt(offset, bytes.size(), bytes.data()));
  for (size_t i = 0; array.type.big_endian && i < count; ++i) {
    std::reverse(&bytes[i * width], &bytes[i * width] + width);
  }
  return absl::OkStatus();
}

void ToFloats(Scalar type, const std::vector<char>& bytes, float* values, size_t stride) {
  const auto put = [&](size_t i, auto value) { values[i * stride] = static_cast<float>(value); };
  if (type.kind == Scalar::Kind::kBrainFloat) {
    ForEachStored<uint16_t>(bytes, [&](size_t i, uint16_t b) { put(i, row_codec::FromBf16(b)); });
  } else if (type.bytes == 2) {
    ForEachStored<uint16_t>(bytes, [&](size_t i, uint16_t b) { put(i, WidenFp16(b)); });
  } else if (type.bytes == 4) {
    ForEachStored<float>(bytes, put);
  } else if (type.bytes == 8) {
    ForEachStored<double>(bytes, put);
  } else {
    ForEachStored<long double>(bytes, put);
  }
}

}  // namespace

absl::Status StoredArray::ReadKeys(uint64_t first, std::span<Key> keys,
                                   std::vector<char>& scratch) const {
  HOTROW_RETURN_IF_ERROR(ReadScalars(*this, OffsetOfRow(first), keys.size(), scratch));
  const uint64_t sign =
      type.kind == Scalar::Kind::kSigned ? uint64_t{1} << (8 * type.bytes - 1) : 0;
  const auto put = [&](size_t i, uint64_t bits) { keys[i] = (bits ^ sign) - sign; };
  if (type.bytes == 1) ForEachStored<uint8_t>(scratch, put);
  if (type.bytes == 2) ForEachStored<uint16_t>(scratch, put);
  if (type.bytes == 4) ForEachStored<uint32_t>(scratch, put);
  if (type.bytes == 8) ForEachStored<uint64_t>(scratch, put);
  return absl::OkStatus();
}

absl::Status StoredArray::ReadRows(uint64_t first, std::span<float> values,
                                   std::vector<char>& scratch) const {
  if (column_major) {
    for (uint64_t column = 0; column < columns; ++column) {
      HOTROW_RETURN_IF_ERROR(ReadScalars(*this, OffsetOfRow(first) + column * rows * type.bytes,
                                         values.size() / columns, scratch));
      ToFloats(type, scratch, values.data() + column, columns);
    }
    return absl::OkStatus();
  }
  if (type.bytes == sizeof(float) && !type.big_endian) {
    return file->ReadAt(OffsetOfRow(first), values.size_bytes(), values.data());
  }
  HOTROW_RETURN_IF_ERROR(ReadScalars(*this, OffsetOfRow(first), values.size(), scratch));
  ToFloats(type, scratch, values.data(), 1);
  return absl::OkStatus();
}

uint64_t BigEndianNumber(std::string_view bytes) {
  uint64_t number = 0;
  for (const uint8_t byte : bytes) number = number << 8 | byte;
  return number;
}

uint64_t BytesOfShape(std::span<const uint64_t> shape, uint32_t scalar_bytes) {
  uint64_t bytes = scalar_bytes;
  for (const uint64_t length : shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) return std::numeric_limits<uint64_t>::max();
  }
  return bytes;
}

}  // namespace hotrow::transfer
