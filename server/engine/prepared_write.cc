#include "server/engine/prepared_write.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "common/duplicates.h"
#include "common/key_hash.h"
#include "common/status.h"
#include "common/write_checks.h"
#include "server/storage/log_record.h"

namespace hotrow::engine {
namespace {

PreparedPart PreparePart(TablePtr table, const WritePart& part) {
  const TableSpec& spec = table->info.spec;
  const size_t floats = FloatsOf(part.op, spec);
  const DistinctKeys distinct(part.keys);
  PreparedPart prepared = {.op = part.op,
                           .lr = part.lr.value_or(spec.lr),
                           .lease = part.lease,
                           .keys = {distinct.keys().begin(), distinct.keys().end()},
                           .given = part.rows,
                           .times = part.times};
  prepared.table = std::move(table);
  if (distinct.has_duplicates()) {
    prepared.merged = part.op == WriteOp::kPush ? distinct.SummedRows(part.rows, floats)
                                                : distinct.LastRows(part.rows, floats);
    prepared.given = prepared.merged;
  }
  return prepared;
}

}  // namespace

void PreparedPart::Keep(std::span<const size_t> positions) {
  const size_t floats = FloatsOf(op, table->info.spec);
  std::vector<float> kept;
  for (const size_t position : positions) {
    const std::span<const float> row = given.subspan(position * floats, floats);
    kept.insert(kept.end(), row.begin(), row.end());
  }
  keys = SelectKeys(keys, positions);
  merged = std::move(kept);
  given = merged;
}

absl::StatusOr<PreparedWrite> PrepareWrite(const WriteOrigin& origin,
                                           std::span<const WritePart> parts,
                                           const TableRegistry& tables, uint32_t shards) {
  constexpr size_t kHeaderBytes = 64;
  PreparedWrite write = {.id = origin.id,
                         .given_up = {origin.given_up.begin(), origin.given_up.end()},
                         .touches_shard = std::vector<bool>(shards)};
  absl::flat_hash_set<uint64_t> generations;
  for (const WritePart& part : parts) {
    HOTROW_ASSIGN_OR_RETURN(TablePtr table, tables.Resolve(*part.table));
    const TableInfo& info = table->info;
    if (!generations.insert(info.generation).second) {
      return Invalid("a request writes to table {} twice", Quote(info.name));
    }
    write.bytes += part.keys.size() * BytesPerKey(ChargedFloats(part.op, info.spec));
    if (write.bytes > kMaxRequestBytes) {
      return Invalid("a request writes more than the limit of {}: split it",
                     FormatSize(kMaxRequestBytes));
    }
    HOTROW_RETURN_IF_ERROR(CheckWrite(info, part));
    if (part.keys.empty()) continue;
    write.parts.push_back(PreparePart(std::move(table), part));
    for (const Key key : write.parts.back().keys) {
      write.touches_shard[ShardOfHash(HashKey(key), shards)] = true;
    }
  }
  write.bytes += kHeaderBytes * (1 + write.parts.size()) + origin.given_up.size_bytes() * shards;
  return write;
}

absl::StatusOr<std::vector<PreparedWrite>> PrepareLeaseChange(
    const LeaseChange& change, std::span<const storage::Shard> chosen, const TableRegistry& tables,
    uint32_t shards) {
  constexpr size_t kShardsAtOnce = 64;
  HOTROW_RETURN_IF_ERROR(ValidateLeaseChange(change));
  auto lease =
      std::make_shared<storage::LoggedLease>(storage::LoggedLease{change.token, change.end});
  std::vector<TablePtr> leased;
  if (change.end == LeaseEnd::kNone) {
    lease->terms = change.terms;
    for (const TableInfo& table : change.tables) {
      HOTROW_ASSIGN_OR_RETURN(leased.emplace_back(), tables.Resolve(table));
      lease->generations.push_back(table.generation);
    }
    std::ranges::sort(lease->generations);
  }
  std::vector<PreparedWrite> writes;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (i % kShardsAtOnce == 0) {
      writes.push_back(
          {.lease = lease, .lease_tables = leased, .touches_shard = std::vector<bool>(shards)});
    }
    writes.back().touches_shard[IndexOf(chosen[i])] = true;
    writes.back().bytes += kKiB + leased.size() * sizeof(uint64_t);
  }
  return writes;
}

}  // namespace hotrow::engine
