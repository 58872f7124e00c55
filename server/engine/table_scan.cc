#include "server/engine/table_scan.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::engine {

absl::StatusOr<ScanPage> ScanTable(Tiers& tiers, const OpenTable& table, uint32_t shards,
                                   Columns columns, uint64_t first_hash, size_t page_bytes,
                                   bool one_shard, Deadline deadline) {
  const size_t floats = FloatsOf(columns, table.info.spec);
  const size_t limit = page_bytes / BytesPerKey(floats);
  ScanPage page = {.next_hash = first_hash};
  const bool timed = columns == Columns::kFullRow && table.info.spec.ttl > 0;
  const auto visit = [&](uint64_t hash, const void* row, storage::WriteTime time) {
    page.keys.push_back(UnhashKey(hash));
    if (timed) page.times.push_back(time);
    if (floats == 0) return;
    page.rows.resize(page.rows.size() + floats);
    memcpy(&page.rows[page.rows.size() - floats], row, floats * sizeof(float));
  };
  while (page.next_hash && page.keys.size() < limit) {
    const uint32_t shard = ShardOfHash(*page.next_hash, shards);
    HOTROW_ASSIGN_OR_RETURN(page.next_hash,
                            tiers.ScanShard(table, storage::Shard{shard}, *page.next_hash, floats,
                                            limit - page.keys.size(), deadline, visit));
    if (!page.next_hash && shard + 1 < shards) page.next_hash = FirstHashOfShard(shard + 1, shards);
    if (one_shard) break;
  }
  return page;
}

absl::StatusOr<uint64_t> CountRows(Tiers& tiers, const OpenTable& table,
                                   std::span<const storage::Shard> chosen, ThreadPool& pool,
                                   Deadline deadline) {
  std::atomic<uint64_t> total = 0;
  HOTROW_RETURN_IF_ERROR(pool.Run(chosen.size(), [&](size_t i) {
    uint64_t rows = 0;
    const auto counted =
        tiers.ScanShard(table, chosen[i], 0, 0, SIZE_MAX / 2, deadline, [&](auto...) { ++rows; });
    total += rows;
    return counted.status();
  }));
  return total.load();
}

absl::StatusOr<uint64_t> EstimateRows(Tiers& tiers, const OpenTable& table, uint32_t shards,
                                      std::span<const storage::Shard> chosen, Deadline deadline) {
  constexpr size_t kSample = 1024;
  uint64_t rows = 0;
  for (size_t i = 0; i < chosen.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(const std::optional<uint64_t> next_hash,
                            tiers.ScanShard(table, chosen[i], 0, 0, kSample - rows, deadline,
                                            [&](auto...) { ++rows; }));
    if (!next_hash) continue;
    const uint64_t hashes = *next_hash - FirstHashOfShard(IndexOf(chosen[i]), shards);
    const double shards_seen =
        static_cast<double>(i) + static_cast<double>(hashes) * 0x1p-64 * shards;
    const double estimate =
        static_cast<double>(rows * chosen.size()) / std::max(shards_seen, 0x1p-40);
    return static_cast<uint64_t>(std::min(std::round(estimate), 0x1p62));
  }
  return rows;
}

}  // namespace hotrow::engine
