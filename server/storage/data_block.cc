// A data block is its entries, the offsets of its restart points, their number, a compression type
// and a checksum. An entry is three lengths (of the key's shared prefix, of its rest and of the
// value), that rest, and the value. A key ends in 8 bytes of which the first is the entry's type.

#include "server/storage/data_block.h"

#include "common/codec.h"
#include "server/storage/directory.h"

namespace hotrow::storage {
namespace {

constexpr size_t kStoredKeyBytes = RowKey::kBytes + 8;
constexpr char kValueType = 1;

bool ReadVarint(Decoder& decoder, size_t& value) {
  value = 0;
  uint8_t byte = 0x80;
  for (int shift = 0; shift < 35 && byte >= 0x80; shift += 7) {
    if (!decoder.Read(byte)) return false;
    value |= size_t{byte & 0x7fU} << shift;
  }
  return byte < 0x80;
}

std::optional<std::string_view> CheckedEntries(std::string_view block) {
  constexpr size_t kTailBytes = 4 + 1 + 4;
  if (block.size() < kTailBytes) return std::nullopt;
  uint32_t restarts = 0;
  uint8_t compression = 0;
  uint32_t checksum = 0;
  const size_t rest = block.size() - kTailBytes;
  Decoder tail(block.substr(rest));
  if (!tail.Read(restarts) || !tail.Read(compression) || !tail.Read(checksum) || compression != 0 ||
      restarts > rest / 4 ||
      checksum != static_cast<uint32_t>(Checksum(block.substr(0, rest + 4)))) {
    return std::nullopt;
  }
  return block.substr(0, rest - 4 * size_t{restarts});
}

}  // namespace

std::optional<std::string_view> FindInDataBlock(std::string_view block, const RowKey& key) {
  const std::optional<std::string_view> entries = CheckedEntries(block);
  std::array<char, kStoredKeyBytes> stored{};
  for (Decoder decoder(entries.value_or("")); !decoder.done();) {
    size_t shared = 0;
    size_t unshared = 0;
    size_t value_bytes = 0;
    std::span<const char> rest;
    std::span<const char> value;
    // An index block fails here at once: its keys lack the last 8 bytes.
    if (!ReadVarint(decoder, shared) || !ReadVarint(decoder, unshared) ||
        shared + unshared != kStoredKeyBytes || !ReadVarint(decoder, value_bytes) ||
        !decoder.View(unshared, rest) || !decoder.View(value_bytes, value)) {
      break;
    }
    std::copy(rest.begin(), rest.end(), stored.begin() + shared);
    if (memcmp(stored.data(), key.slice().data(), RowKey::kBytes) != 0) continue;
    if (stored[RowKey::kBytes] != kValueType) break;
    return std::string_view(value.data(), value.size());
  }
  return std::nullopt;
}

}  // namespace hotrow::storage
