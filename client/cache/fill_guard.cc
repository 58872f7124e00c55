#include "client/cache/fill_guard.h"

#include <xxhash.h>

#include "client/cache/owned_batch.h"
#include "client/cache/raise_to.h"
#include "common/key_hash.h"

namespace hotrow::internal {
namespace {

uint64_t HashInTable(uint32_t table, Key key) { return HashKey(HashKey(key) + table); }

}  // namespace

FillGuard::FillGuard(size_t bytes)
    : cells_(bytes / (sizeof(Cell) + sizeof(uint64_t))), last_writes_(cells_.size()) {}

void FillGuard::NoteWrite(uint64_t write, uint32_t table, std::span<const Key> keys) {
  for (const Key key : keys) last_writes_[PlaceOf(HashInTable(table, key))] = write;
}

uint64_t FillGuard::LastWrite(uint32_t table, Key key) const {
  return last_writes_[PlaceOf(HashInTable(table, key))];
}

std::vector<uint8_t> FillGuard::Judge(uint64_t fill, uint64_t since, const RowBatch& batch) {
  const size_t words = WordsOf(batch);
  std::vector<uint64_t> rows(batch.keys.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint64_t hash = HashInTable(batch.table, batch.keys[i]);
    __builtin_prefetch(&cells_[PlaceOf(hash)], 1);
    rows[i] = (XXH3_64bits(&batch.rows[i * words], words * sizeof(float)) + batch.found[i]) ^ hash;
  }
  std::vector<uint8_t> contested(rows.size(), 1);
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint64_t hash = HashInTable(batch.table, batch.keys[i]);
    const uint32_t key = static_cast<uint32_t>(hash) | 1;
    Cell& cell = cells_[PlaceOf(hash)];
    if (cell.busy.exchange(true)) {
      RaiseTo(cell.last_other_fill, fill);
      continue;
    }
    contested[i] = cell.Contests(fill, since, key, rows[i]) ? 1 : 0;
    if (fill != kUnnoted) cell.Note(fill, key, rows[i]);
    cell.busy.store(false, std::memory_order_release);
  }
  return contested;
}

size_t FillGuard::PlaceOf(uint64_t hash) const {
  return ShardOfHash(hash, static_cast<uint32_t>(cells_.size()));
}

bool FillGuard::Cell::Contests(uint64_t fill, uint64_t since, uint32_t key, uint64_t row) const {
  if (last_other_fill > since) return true;
  if (last_fill <= since || last_fill == fill) return false;
  return key_digest == kManyKeys || (key_digest == key && row_digest != row);
}

void FillGuard::Cell::Note(uint64_t fill, uint32_t key, uint64_t row) {
  if (last_fill == fill) {
    key_digest = kManyKeys;  // The keys of one fill must not contest each other.
  } else if (key_digest == key && row_digest == row) {
    last_fill = std::max(last_fill, fill);
  } else {
    RaiseTo(last_other_fill, last_fill);
    key_digest = key;
    row_digest = row;
    last_fill = fill;
  }
}

}  // namespace hotrow::internal
