#ifndef HOTROW_CLIENT_TRAIN_ROW_DIRECTORY_H_
#define HOTROW_CLIENT_TRAIN_ROW_DIRECTORY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/train/row_ref.h"
#include "common/key_hash.h"
#include "common/mapped_memory.h"
#include "hotrow/key.h"

namespace hotrow::internal {

// Which rows a CPU trainer's cache holds, which of them batches have pinned, which are dirty, and
// which to evict next. The index is a hash table with chains through the entries. Not thread-safe.
class RowDirectory {
 public:
  static constexpr uint32_t kNoSlot = UINT32_MAX;
  static constexpr size_t kBytesPerRow = 32;  // An entry, and up to two heads of chains.

  struct Entry {
    Key key;
    RowId next;  // In its chain, or among the free entries. 0 ends a list, and is no row's id.
    uint32_t slot;
    uint32_t pins;
    uint16_t table;
    uint8_t uses;
    bool live;
  };

  // `row_bytes` has what a row of each table costs. Room is reserved for `expected_rows`.
  RowDirectory(std::vector<uint32_t> row_bytes, size_t expected_rows)
      : row_bytes_(std::move(row_bytes)), expected_rows_(expected_rows) {}

  uint64_t rows() const { return rows_; }
  uint64_t bytes() const { return bytes_; }
  uint64_t pinned_bytes() const { return pinned_bytes_; }
  RowId end() const { return end_; }  // Every id is below this.
  Entry& operator[](RowId id) { return entries_[id]; }

  // Makes room for `count` more rows. Invalidates references to entries.
  absl::Status Reserve(size_t count);

  bool Has(uint32_t table, Key key) const {
    return rows_ != 0 && Find(HeadOf(table, key), table, key) != 0;
  }

  // Pins each key's row once more and gives its id and slot. Rows that were not there are added
  // without a slot, and appended to `added`. There must be room for all of them.
  void Pin(uint32_t table, std::span<const Key> keys, RowId* ids, uint32_t* slots,
           std::vector<RowRef>& added);
  void Unpin(std::span<const RowId> ids);

  // An unpinned row that is little used. There must be one.
  RowId NextVictim();
  void Remove(RowId id);

  void MarkDirty(std::span<const RowId> ids) {
    for (const RowId id : ids) dirty_[id / 64] |= uint64_t{1} << id % 64;
  }
  void MarkClean(RowId id) { dirty_[id / 64] &= ~(uint64_t{1} << id % 64); }
  bool IsDirty(RowId id) const { return (dirty_[id / 64] >> id % 64 & 1) != 0; }
  std::optional<RowId> FirstDirty(RowId from) const;

 private:
  RowId& HeadOf(uint32_t table, Key key) const {
    return heads_[HashKey(key + salt_ * (table + 1)) & head_mask_];
  }
  // The key's row in the chain that begins with `id`, or 0.
  RowId Find(RowId id, uint32_t table, Key key) const {
    while (id != 0 && (entries_[id].key != key || entries_[id].table != table)) {
      id = entries_[id].next;
    }
    return id;
  }
  // An entry may lie on two cache lines.
  void Prefetch(RowId id) const {
    __builtin_prefetch(&entries_[id].key);
    __builtin_prefetch(&entries_[id].live);
  }
  absl::Status Rehash(size_t heads);
  RowId Add(uint32_t table, Key key, RowId& head);

  const std::vector<uint32_t> row_bytes_;
  const size_t expected_rows_;
  // Varies, so that whoever chooses the keys cannot make them collide.
  const uint64_t salt_ = HashKey(reinterpret_cast<uintptr_t>(this));

  std::unique_ptr<MappedMemory> entry_memory_;
  std::unique_ptr<MappedMemory> head_memory_;
  Entry* entries_ = nullptr;
  RowId* heads_ = nullptr;
  size_t capacity_ = 0;
  size_t head_mask_ = 0;
  std::vector<uint64_t> dirty_;

  RowId end_ = 1;
  RowId free_ = 0;
  RowId hand_ = 0;
  uint64_t rows_ = 0;
  uint64_t bytes_ = 0;
  uint64_t pinned_bytes_ = 0;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_DIRECTORY_H_
