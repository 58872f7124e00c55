#include "client/cache/fill_guard.h"

#include <xxhash.h>

#include <bit>

#include "common/key_hash.h"

namespace hotrow::internal {
namespace {

uint64_t HashInTable(uint32_t table, Key key) { return HashKey(HashKey(key) + table); }

}  // namespace

FillGuard::FillGuard(size_t bytes) : cells_(std::bit_floor(bytes / sizeof(Cell))) {}

void FillGuard::NoteWrite(uint64_t write, uint32_t table, std::span<const Key> keys) {
  for (const Key key : keys) CellOf(table, key).last_write = write;
}

std::vector<size_t> FillGuard::NoteFill(uint64_t fill, Start start, const RowBatch& batch) {
  const auto& [table, keys, rows, found] = batch;
  const size_t words = rows.size() / keys.size();
  std::vector<uint64_t> digests(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    __builtin_prefetch(&CellOf(table, keys[i]));
    digests[i] = (XXH3_64bits(&rows[i * words], words * sizeof(float)) + found[i]) ^
                 HashInTable(table, keys[i]);
  }
  // All are judged before any is noted, so that the keys of one fill do not refuse each other.
  std::vector<size_t> refused;
  for (size_t i = 0; i < keys.size(); ++i) {
    const Cell& cell = CellOf(table, keys[i]);
    const uint64_t differing = cell.digest == digests[i] ? cell.last_other_fill : cell.last_fill;
    if (differing > start.fills || cell.last_write > start.writes) refused.push_back(i);
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    Cell& cell = CellOf(table, keys[i]);
    if (cell.digest != digests[i]) cell.last_other_fill = cell.last_fill;
    cell.digest = digests[i];
    cell.last_fill = fill;
  }
  return refused;
}

FillGuard::Cell& FillGuard::CellOf(uint32_t table, Key key) {
  return cells_[HashInTable(table, key) & (cells_.size() - 1)];
}

}  // namespace hotrow::internal
