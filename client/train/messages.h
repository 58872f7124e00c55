#ifndef HOTROW_CLIENT_TRAIN_MESSAGES_H_
#define HOTROW_CLIENT_TRAIN_MESSAGES_H_

#include <cstdint>
#include <cstring>
#include <string>

#include "common/codec.h"
#include "common/status.h"

// The fields of what ranks tell each other. They run the same release, so this is no lasting
// format.

namespace hotrow::internal {

// `items` is a string, a vector or a span.
template <typename Items>
void AppendCounted(const Items& items, std::string& out) {
  out += BytesOf(uint64_t{items.size()});
  AppendArray(std::span(items.data(), items.size()), out);
}

template <typename Items>
bool ReadCounted(Decoder& in, Items& items) {
  constexpr size_t kItemBytes = sizeof(typename Items::value_type);
  uint64_t count = 0;
  std::span<const char> bytes;
  if (!in.Read(count) || count > SIZE_MAX / kItemBytes || !in.View(count * kItemBytes, bytes)) {
    return false;
  }
  items.resize(count);
  if (count != 0) memcpy(items.data(), bytes.data(), bytes.size());
  return true;
}

inline void AppendStatus(const absl::Status& status, std::string& out) {
  out += static_cast<char>(status.code());
  AppendCounted(Message(status), out);
}

inline bool ReadStatus(Decoder& in, absl::Status& status) {
  uint8_t code = 0;
  std::string message;
  if (!in.Read(code) || !ReadCounted(in, message)) return false;
  status = absl::Status(static_cast<absl::StatusCode>(code), message);
  return true;
}

inline absl::Status OfRank(size_t rank, size_t world_size, const absl::Status& status) {
  return world_size == 1 || status.ok() ? status : Annotate(status, fmt::format("rank {}", rank));
}

inline absl::Status Garbled(size_t rank) {
  return Error(absl::StatusCode::kInternal,
               "rank {} sent what this rank cannot read; do both run the same release of hotrow?",
               rank);
}

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_MESSAGES_H_
