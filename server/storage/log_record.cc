#include "server/storage/log_record.h"

#include "server/storage/codec.h"

namespace hotrow::storage {
namespace {

struct WriteHeader {
  RequestId id;
  uint64_t expire_clients_through_ms;
  uint32_t entries;
  uint32_t parts;
};

struct PartHeader {
  uint64_t generation;
  uint16_t row_floats;
  uint16_t timed;  // 1 if a write time for each row follows the rows.
  uint32_t keys;
};

static_assert(sizeof(WriteHeader) == 48 && sizeof(ShardEntry) == 24 && sizeof(PartHeader) == 16);

static_assert(3 * kMaxDim + 2 <= UINT16_MAX, "the widest full row must fit a part's header");

bool ParseWrite(Decoder& decoder, LoggedWrite& write) {
  WriteHeader header{};
  if (!decoder.Read(header) || !decoder.View(header.entries, write.entries)) return false;
  write.id = header.id;
  write.expire_clients_through_ms = header.expire_clients_through_ms;
  for (uint32_t i = 0; i < header.parts; ++i) {
    PartHeader part_header{};
    if (!decoder.Read(part_header)) return false;
    if (part_header.timed > (part_header.row_floats != 0 ? 1 : 0)) return false;
    LoggedPart part = {part_header.generation, part_header.row_floats};
    std::span<const float> padding;
    if (!decoder.View(part_header.keys, part.keys) ||
        !decoder.View(part.keys.size() * part.row_floats, part.rows) ||
        !decoder.View(part.keys.size() * part_header.timed, part.times) ||
        !decoder.View((part.rows.size() + part.times.size()) % 2, padding)) {
      return false;
    }
    write.parts.push_back(part);
  }
  return true;
}

}  // namespace

void AppendWrite(const LoggedWrite& write, std::string& payload) {
  payload += BytesOf(WriteHeader{write.id, write.expire_clients_through_ms,
                                 static_cast<uint32_t>(write.entries.size()),
                                 static_cast<uint32_t>(write.parts.size())});
  AppendArray(write.entries, payload);
  for (const LoggedPart& part : write.parts) {
    payload += BytesOf(PartHeader{part.generation, static_cast<uint16_t>(part.row_floats),
                                  static_cast<uint16_t>(!part.times.empty()),
                                  static_cast<uint32_t>(part.keys.size())});
    AppendArray(part.keys, payload);
    AppendArray(part.rows, payload);
    AppendArray(part.times, payload);
    payload.append((part.rows.size() + part.times.size()) % 2 * sizeof(float), '\0');
  }
}

absl::StatusOr<std::vector<LoggedWrite>> ParseWrites(std::string_view payload) {
  std::vector<LoggedWrite> writes;
  for (Decoder decoder(payload); !decoder.done();) {
    if (!ParseWrite(decoder, writes.emplace_back())) {
      return absl::DataLossError("a record ends in the middle of a write");
    }
  }
  return writes;
}

}  // namespace hotrow::storage
