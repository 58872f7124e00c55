#include "client/cache/row_keeper.h"

#include <algorithm>

#include "common/duplicates.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

// The guard is in host memory whatever the device, and comes on top of the cache's size.
size_t GuardBytes(uint64_t cache_bytes) {
  return std::clamp(cache_bytes / 32, 256 * kKiB, 8 * kMiB);
}

uint64_t CountKeys(const std::vector<std::vector<Key>>& lists) {
  uint64_t count = 0;
  for (const std::vector<Key>& list : lists) count += list.size();
  return count;
}

bool IsOutage(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status) ||
         absl::IsResourceExhausted(status);
}

size_t WordsOf(const RowBatch& batch) { return batch.rows.size() / batch.keys.size(); }

void CopyBatchRow(const RowBatch& from, size_t from_index, const RowBatch& to, size_t to_index) {
  const size_t words = WordsOf(from);
  std::copy_n(&from.rows[from_index * words], words, &to.rows[to_index * words]);
  to.found[to_index] = from.found[from_index];
}

// The positions below `count` that are `wanted`.
template <typename Predicate>
std::vector<size_t> PositionsWhere(size_t count, Predicate wanted) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < count; ++i) {
    if (wanted(i)) positions.push_back(i);
  }
  return positions;
}

// A RowBatch with its own memory.
class OwnedBatch {
 public:
  OwnedBatch(uint32_t table, std::vector<Key> keys, size_t words)
      : table_(table), keys_(std::move(keys)), rows_(keys_.size() * words), found_(keys_.size()) {}

  OwnedBatch(const RowBatch& whole, std::span<const size_t> positions)
      : OwnedBatch(whole.table, SelectKeys(whole.keys, positions), WordsOf(whole)) {
    for (size_t i = 0; i < positions.size(); ++i) CopyBatchRow(whole, positions[i], view(), i);
  }

  // Moving the owner leaves it valid.
  RowBatch view() { return {table_, keys_, rows_, found_}; }

 private:
  uint32_t table_;
  std::vector<Key> keys_;
  std::vector<float> rows_;
  std::vector<uint8_t> found_;
};

}  // namespace

RowKeeper::RowKeeper(std::span<const TableInfo> tables, CacheDevice& device,
                     const Freshness& freshness, uint64_t cache_bytes)
    : tables_(tables),
      device_(device),
      freshness_(freshness),
      expired_below_(tables.size()),
      guard_(GuardBytes(cache_bytes)) {}

absl::Status RowKeeper::Fetch(std::span<const RowBatch> batches, Demand demand,
                              FillGuard::Start& start, const Session::Call& call) {
  const auto stamp = static_cast<Stamp>(freshness_.NowMs());
  std::vector<ReadPart> parts;
  parts.reserve(batches.size());
  for (const RowBatch& batch : batches) parts.push_back(PartFor(batch));
  HOTROW_RETURN_IF_ERROR(call.backend().Read(parts, call.deadline()));
  KeepAll(batches, stamp, demand, start);
  return absl::OkStatus();
}

// Keys whose node is known to be down are not asked for, or every lookup would take its whole
// time-out.
absl::StatusOr<uint64_t> RowKeeper::FetchOrMask(std::span<const RowBatch> batches,
                                                FillGuard::Start& start,
                                                const Session::Call& call) {
  struct Asked {
    const RowBatch& whole;
    std::vector<size_t> positions;
    OwnedBatch rows;
    std::vector<uint8_t> answered;
  };
  std::vector<Asked> asked;
  std::vector<ReadPart> parts;
  uint64_t masked = 0;
  for (const RowBatch& batch : batches) {
    masked += batch.keys.size();
    std::ranges::fill(batch.rows, 0.0F);
    std::ranges::fill(batch.found, 0);
    const std::vector<size_t> up = PositionsWhere(
        batch.keys.size(), [&](size_t i) { return !freshness_.IsDown(batch.keys[i]); });
    if (up.empty()) continue;
    asked.push_back({batch, up, {batch, up}, std::vector<uint8_t>(up.size())});
    parts.emplace_back(PartFor(asked.back().rows.view())).answered = asked.back().answered.data();
  }
  if (parts.empty()) return masked;
  const auto stamp = static_cast<Stamp>(freshness_.NowMs());
  absl::Status status = call.backend().Read(parts, call.deadline());
  if (!status.ok() && !IsOutage(status)) return status;

  std::vector<RowBatch> fetched;
  for (Asked& part : asked) {
    const std::vector<size_t> given = PositionsWhere(
        part.answered.size(), [&](size_t i) { return status.ok() || part.answered[i] != 0; });
    for (const size_t i : given) CopyBatchRow(part.rows.view(), i, part.whole, part.positions[i]);
    masked -= given.size();
    if (!status.ok()) part.rows = OwnedBatch(part.rows.view(), given);
    if (!given.empty()) fetched.push_back(part.rows.view());
  }
  KeepAll(fetched, stamp, Demand::Missed(), start);
  return masked;
}

ReadPart RowKeeper::PartFor(const RowBatch& batch) const {
  return {&tables_[batch.table], Columns::kValues, batch.keys, batch.rows.data(),
          batch.found.data()};
}

void RowKeeper::KeepAll(std::span<const RowBatch> batches, Stamp stamp, Demand demand,
                        FillGuard::Start& start) {
  const MutexLock lock(mutex_);
  const bool had_no_rival = start.fills == fills_;
  // Batches of one read may share a key, and either may have its newer row, so they are rivals.
  for (const RowBatch& batch : batches) Keep(batch, stamp, demand, start);
  // A large lookup fetches several times, and its own earlier fills are no rivals of its later
  // ones.
  if (had_no_rival) start.fills = fills_;
}

void RowKeeper::Keep(const RowBatch& batch, Stamp stamp, Demand demand, FillGuard::Start start) {
  const uint64_t fill = ++fills_;
  const auto admit = [&](const RowBatch& rows) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!device_.Admit(fill, rows, stamp, demand).ok()) ExpireAllRows(batch.table);
  };
  const std::vector<size_t> refused = guard_.NoteFill(fill, start, batch);
  if (refused.empty()) return admit(batch);

  // The caller is about to see these rows, so a cached copy that may be older has to go.
  Invalidate(batch.table, SelectKeys(batch.keys, refused));
  OwnedBatch kept(batch, PositionsWhere(batch.keys.size(), [&](size_t i) {
                    return !std::ranges::binary_search(refused, i);
                  }));
  admit(kept.view());
}

absl::Status RowKeeper::Load(std::vector<std::vector<Key>>& keys, Demand demand,
                             const Session::Call& call) {
  while (CountKeys(keys) > 0) {
    // A read that is sure to time out would still cost the server a connection.
    if (call.deadline().expired())
      return absl::DeadlineExceededError("the deadline passed with rows still to fetch");
    std::vector<OwnedBatch> memory;
    std::vector<RowBatch> batches;
    size_t room = kRequestBytes;
    for (uint32_t table = 0; table < keys.size(); ++table) {
      const size_t words = FloatsOf(Columns::kValues, tables_[table].spec);
      const size_t count = std::min(keys[table].size(), room / BytesPerKey(words));
      if (count == 0) continue;
      room -= count * BytesPerKey(words);
      batches.push_back(
          memory
              .emplace_back(table, std::vector(keys[table].end() - count, keys[table].end()), words)
              .view());
    }
    FillGuard::Start start = Begin();
    HOTROW_RETURN_IF_ERROR(Fetch(batches, demand, start, call));
    for (const RowBatch& batch : batches)
      keys[batch.table].resize(keys[batch.table].size() - batch.keys.size());
  }
  return absl::OkStatus();
}

void RowKeeper::Refresh(const ChangePage& page, const Session::Call& call) {
  std::vector<std::vector<Key>> held(tables_.size());
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    const std::vector<Key>& changed = page.tables[table].keys;
    if (page.tables[table].dropped) ForgetTable(table);
    if (changed.empty() || page.tables[table].dropped) continue;
    const MutexLock lock(mutex_);
    guard_.NoteWrite(writes_ + 1, table, changed);
    const absl::StatusOr<std::vector<size_t>> positions = device_.Holds(table, changed);
    ++writes_;
    if (positions.ok()) {
      held[table] = SelectKeys(changed, *positions);
    } else {
      ExpireAllRows(table);
    }
  }
  const uint64_t wanted = CountKeys(held);
  if (wanted == 0) return;
  Load(held, Demand::Unasked(), call).IgnoreError();  // What is left is taken out.
  Settle();
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    if (!held[table].empty()) Forget(table, held[table]);
  }
  refreshed_.fetch_add(wanted - CountKeys(held), std::memory_order_relaxed);
}

void RowKeeper::Forget(uint32_t table, std::span<const Key> keys) {
  const MutexLock lock(mutex_);
  guard_.NoteWrite(writes_ + 1, table, keys);
  Invalidate(table, keys);
  ++writes_;
}

void RowKeeper::ForgetTable(uint32_t table) {
  const MutexLock lock(mutex_);
  ExpireAllRows(table);
}

void RowKeeper::Settle() {
  const MutexLock lock(mutex_);
  Invalidate(0, {});
}

absl::StatusOr<size_t> RowKeeper::CountHeld(uint32_t table, std::span<const Key> keys) {
  const MutexLock lock(mutex_);
  HOTROW_ASSIGN_OR_RETURN(const std::vector<size_t> held, device_.Holds(table, keys));
  return held.size();
}

void RowKeeper::Invalidate(uint32_t table, std::span<const Key> keys) {
  if (!device_.Invalidate(table, keys).ok()) ExpireAllRows(table);
}

// This covers fetches that are still under way, since their stamps are from when they began.
void RowKeeper::ExpireAllRows(uint32_t table) {
  expired_below_[table] = static_cast<Stamp>(freshness_.NowMs()) + 1;
}

}  // namespace hotrow::internal
