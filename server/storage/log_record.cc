#include "server/storage/log_record.h"

#include <algorithm>

namespace hotrow::storage {
namespace {

struct WriteHeader {
  RequestId id;
  uint64_t expire_clients_through_ms;
  uint16_t entries;
  uint16_t given_up;
  uint16_t parts;
  uint16_t leases;  // 0 or 1.
};

struct LeaseHeader {
  uint64_t token;
  uint64_t duration_ms;
  uint16_t end;
  uint16_t job_bytes;
  uint16_t holder_bytes;
  uint16_t generations;
};

size_t PaddingOf(const LeaseHeader& header) {
  return (8 - (header.job_bytes + header.holder_bytes) % 8) % 8;
}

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
  if (!decoder.Read(header) || !decoder.View(header.entries, write.entries) ||
      !decoder.View(header.given_up, write.given_up)) {
    return false;
  }
  if (header.leases != 0) write.lease = ParseLease(decoder);
  if (header.leases != (write.lease != nullptr ? 1 : 0)) return false;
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

void AppendLease(const LoggedLease& lease, std::string& bytes) {
  const LeaseHeader header = {lease.token,
                              static_cast<uint64_t>(lease.terms.duration.count()),
                              static_cast<uint16_t>(lease.end),
                              static_cast<uint16_t>(lease.terms.job.size()),
                              static_cast<uint16_t>(lease.terms.holder.size()),
                              static_cast<uint16_t>(lease.generations.size())};
  bytes += BytesOf(header);
  AppendArray<uint64_t>(lease.generations, bytes);
  bytes.append(lease.terms.job).append(lease.terms.holder).append(PaddingOf(header), '\0');
}

LeasePtr ParseLease(Decoder& decoder) {
  LeaseHeader header{};
  if (!decoder.Read(header) || header.end > static_cast<uint16_t>(LeaseEnd::kLapsed) ||
      header.duration_ms > UINT32_MAX) {
    return nullptr;
  }
  std::vector<uint64_t> generations(header.generations);
  std::span<const char> job;
  std::span<const char> holder;
  std::span<const char> padding;
  if (!std::ranges::all_of(generations, [&](uint64_t& next) { return decoder.Read(next); }) ||
      !std::ranges::is_sorted(generations) || !decoder.View(header.job_bytes, job) ||
      !decoder.View(header.holder_bytes, holder) || !decoder.View(PaddingOf(header), padding)) {
    return nullptr;
  }
  LeaseTerms terms = {{job.begin(), job.end()},
                      {holder.begin(), holder.end()},
                      std::chrono::milliseconds(header.duration_ms)};
  return std::make_shared<LoggedLease>(LoggedLease{header.token, static_cast<LeaseEnd>(header.end),
                                                   std::move(terms), std::move(generations)});
}

void AppendWrite(const LoggedWrite& write, std::string& payload) {
  payload += BytesOf(WriteHeader{
      write.id, write.expire_clients_through_ms, static_cast<uint16_t>(write.entries.size()),
      static_cast<uint16_t>(write.given_up.size()), static_cast<uint16_t>(write.parts.size()),
      static_cast<uint16_t>(write.lease != nullptr)});
  AppendArray(write.entries, payload);
  AppendArray(write.given_up, payload);
  if (write.lease != nullptr) AppendLease(*write.lease, payload);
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
