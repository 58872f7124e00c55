#include "server/storage/dropped_tables.h"

#include <algorithm>

#include "server/storage/notes_json.h"
#include "server/storage/row_key.h"

namespace hotrow::storage {
namespace {

bool InRanges(const std::vector<DroppedTables::Range>& ranges, uint64_t generation) {
  const auto range = std::partition_point(ranges.begin(), ranges.end(),
                                          [&](const auto& r) { return r.end <= generation; });
  return range != ranges.end() && range->begin <= generation;
}

class DroppedRowFilter final : public rocksdb::CompactionFilter {
 public:
  explicit DroppedRowFilter(std::vector<DroppedTables::Range> ranges)
      : ranges_(std::move(ranges)) {}

  const char* Name() const override { return "hotrow.DroppedRowFilter"; }

  bool Filter(int /*level*/, const rocksdb::Slice& key, const rocksdb::Slice& /*value*/,
              std::string* /*new_value*/, bool* /*value_changed*/) const override {
    return key.size() == RowKey::kBytes && InRanges(ranges_, RowKey::GenerationOf(key));
  }

 private:
  const std::vector<DroppedTables::Range> ranges_;
};

}  // namespace

void DroppedTables::Update(const Catalog& catalog) {
  std::vector<uint64_t> kept = {0, catalog.next_generation};
  for (const TableInfo* const table : WithStaged(catalog.tables, catalog.notes)) {
    kept.push_back(table->generation);
  }
  std::sort(kept.begin(), kept.end());
  const MutexLock lock(mutex_);
  ranges_.clear();
  for (size_t i = 1; i < kept.size(); ++i) {
    if (kept[i - 1] + 1 < kept[i]) ranges_.push_back({kept[i - 1] + 1, kept[i]});
  }
}

std::vector<DroppedTables::Range> DroppedTables::ranges() const {
  const MutexLock lock(mutex_);
  return ranges_;
}

bool DroppedTables::Contains(uint64_t generation) const {
  const MutexLock lock(mutex_);
  return InRanges(ranges_, generation);
}

std::unique_ptr<rocksdb::CompactionFilter> DroppedTables::CreateCompactionFilter(
    const rocksdb::CompactionFilter::Context& /*context*/) {
  return std::make_unique<DroppedRowFilter>(ranges());
}

}  // namespace hotrow::storage
