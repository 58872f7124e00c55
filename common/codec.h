// Little-endian fields in and out of byte strings.

#ifndef HOTROW_COMMON_CODEC_H_
#define HOTROW_COMMON_CODEC_H_

#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace hotrow {

static_assert(std::endian::native == std::endian::little, "the formats are read in place");

template <typename T>
std::string_view BytesOf(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>, "padding would reach the disk");
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename T>
void AppendArray(std::span<const T> values, std::string& out) {
  if (!values.empty())
    out.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

// Takes fields off the front of some bytes. Each call fails if too few are left.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  template <typename T>
  bool Read(T& value) {
    if (rest_.size() < sizeof value) return false;
    memcpy(&value, rest_.data(), sizeof value);
    rest_.remove_prefix(sizeof value);
    return true;
  }

  // Points `values` into the bytes, which the format must have aligned for T.
  template <typename T>
  bool View(size_t count, std::span<const T>& values) {
    if (count > rest_.size() / sizeof(T)) return false;
    values = {reinterpret_cast<const T*>(rest_.data()), count};
    rest_.remove_prefix(count * sizeof(T));
    return true;
  }

 private:
  std::string_view rest_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_CODEC_H_
