#ifndef HOTROW_CLIENT_TRAIN_ROW_LIST_H_
#define HOTROW_CLIENT_TRAIN_ROW_LIST_H_

#include <algorithm>
#include <span>
#include <vector>

#include "client/train/row_ref.h"
#include "client/train/scratch_buffer.h"
#include "common/backend.h"

namespace hotrow::internal {

// Cached rows that go to or come from the store together, through one buffer in which they lie
// table by table. Not thread-safe.
class RowList {
 public:
  // What the buffer must hold. A request charges each key for more than a table's padding.
  static constexpr size_t kBufferFloats = kRequestBytes / sizeof(float);

  struct Section {
    uint32_t table;
    std::span<const Key> keys;
    uint32_t words;  // Of each row.
    float* packed;
  };

  explicit RowList(std::span<const TableInfo> tables) : tables_(tables) {}

  bool empty() const { return items_.empty(); }
  size_t size() const { return items_.size(); }

  // Returns false if the row would make the list more than one request.
  bool Add(const RowRef& row) {
    const size_t bytes = BytesPerKey(FullRowFloats(tables_[row.table].spec));
    if (bytes_ + bytes > kRequestBytes) return false;
    bytes_ += bytes;
    items_.push_back(row);
    return true;
  }

  // Lays the rows out in `buffer`. The results are valid until Clear.
  void Arrange(float* buffer) {
    if (!std::ranges::is_sorted(items_, {}, &RowRef::table)) {
      std::ranges::stable_sort(items_, {}, &RowRef::table);
    }
    keys_.resize(items_.size());
    ids_.resize(items_.size());
    for (size_t begin = 0, end = 0; begin < items_.size(); begin = end) {
      const uint32_t table = items_[begin].table;
      for (; end < items_.size() && items_[end].table == table; ++end) {
        keys_[end] = items_[end].key;
        ids_[end] = items_[end].id;
      }
      const uint32_t words = FullRowFloats(tables_[table].spec);
      sections_.push_back({table, {&keys_[begin], end - begin}, words, buffer});
      buffer += PaddedFloats((end - begin) * words);
    }
  }
  std::span<const Section> sections() const { return sections_; }
  std::span<const RowId> ids() const { return ids_; }

  // `addresses` are those of the ids.
  std::vector<RowRun> Runs(std::span<float* const> addresses) const {
    std::vector<RowRun> runs;
    for (const Section& section : sections_) {
      runs.push_back({addresses.first(section.keys.size()), section.words, section.packed});
      addresses = addresses.subspan(section.keys.size());
    }
    return runs;
  }

  void Clear() {
    items_.clear();
    sections_.clear();
    bytes_ = 0;
  }

 private:
  std::span<const TableInfo> tables_;
  std::vector<RowRef> items_;
  size_t bytes_ = 0;
  std::vector<Key> keys_;
  std::vector<RowId> ids_;
  std::vector<Section> sections_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_LIST_H_
