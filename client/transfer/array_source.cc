#include "client/transfer/array_source.h"

#include <algorithm>

#include "common/counted.h"

namespace hotrow::transfer {
namespace {

class ArraySource final : public RowSource {
 public:
  ArraySource(std::vector<KeyedArray> parts, std::string keys)
      : parts_(std::move(parts)), keys_(std::move(keys)) {
    for (const KeyedArray& part : parts_) total_ += part.rows.rows;
  }

  uint32_t dim() const override { return parts_[0].rows.columns; }

  absl::Status Next(RowBlock& block) override {
    for (; part_ < parts_.size() && end_ == parts_[part_].rows.rows; ++part_, end_ = 0) {
      HOTROW_RETURN_IF_ERROR(parts_[part_].keys->CheckEnd());
    }
    if (part_ == parts_.size()) {
      block = {};
      return absl::OkStatus();
    }
    const KeyedArray& part = parts_[part_];
    // In column order a block takes a read for each column, so it pays to make it longer.
    const size_t most = RowsPerBlock(dim()) * (part.rows.column_major ? 8 : 1);
    const size_t count = std::min<uint64_t>(most, part.rows.rows - end_);
    begin_ = std::exchange(end_, end_ + count);
    read_ += count;
    block.keys.resize(count);
    block.rows.resize(count * dim());
    HOTROW_RETURN_IF_ERROR(part.keys->Next(block.keys));
    return part.rows.ReadRows(begin_, block.rows, scratch_);
  }

  std::string PlaceOf(size_t row) const override {
    const StoredArray& rows = parts_[part_].rows;
    return fmt::format("{}, row {} at byte {}", Quote(rows.file->path()), begin_ + row,
                       rows.OffsetOfRow(begin_ + row));
  }

  double done() const override {
    return total_ == 0 ? 1 : static_cast<double>(read_) / static_cast<double>(total_);
  }

  std::string keys() const override { return keys_; }

 private:
  const std::vector<KeyedArray> parts_;
  const std::string keys_;
  uint64_t total_ = 0;
  uint64_t read_ = 0;
  // The last block.
  size_t part_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  std::vector<char> scratch_;
};

}  // namespace

SourceOr OpenArrays(std::vector<KeyedArray> parts, std::string keys) {
  const StoredArray& first = parts[0].rows;
  if (first.columns < 1 || first.columns > kMaxDim) {
    return first.file->Fault("has rows of {} values, but a table's dim is from 1 to {}",
                             first.columns, kMaxDim);
  }
  for (const KeyedArray& part : parts) {
    if (part.rows.columns == first.columns) continue;
    return part.rows.file->Fault("has rows of {}, but those of {} have {}",
                                 Counted(part.rows.columns, "value"), Quote(first.file->path()),
                                 first.columns);
  }
  return std::make_unique<ArraySource>(std::move(parts), std::move(keys));
}

SourceOr OpenArray(StoredArray rows, const std::string& key_file, const ImportOptions& options) {
  std::vector<KeyedArray> parts(1);
  if (key_file.empty()) {
    if (!options.row_numbers) HOTROW_RETURN_IF_ERROR(CheckHasNoKeysBeside(rows));
    parts[0].keys = RowNumbers();
  } else {
    HOTROW_ASSIGN_OR_RETURN(parts[0].keys, OpenKeyFile(key_file, options, rows));
  }
  parts[0].rows = std::move(rows);
  return OpenArrays(std::move(parts), key_file.empty() ? "the row numbers" : Quote(key_file));
}

}  // namespace hotrow::transfer
