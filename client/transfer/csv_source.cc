#include <algorithm>

#include "client/transfer/csv_layout.h"
#include "client/transfer/readers.h"
#include "client/transfer/row_by_row_source.h"
#include "client/transfer/text_cells.h"
#include "common/counted.h"
#include "common/input/csv_records.h"

namespace hotrow::transfer {
namespace {

class CsvSource final : public RowByRowSource {
 public:
  CsvSource(const SharedFile& file, CsvLayout layout, const ImportOptions& options)
      : RowByRowSource(layout.dim),
        layout_(std::move(layout)),
        leaves_out_columns_(!options.key_column.empty()),
        keys_(options.text_keys, options),
        records_(TextLines(file, options.encoding), layout_.dialect.delimiter) {}

  double done() const override { return records_.lines().done(); }
  std::string keys() const override {
    const std::string column = layout_.key_column == 0
                                   ? "the first column"
                                   : fmt::format("column {}", layout_.key_column + 1);
    return keys_.text_keys() ? column + ", as text keys" : column;
  }

 private:
  absl::StatusOr<std::optional<uint64_t>> ReadRow(Key& key, float* values) override {
    HOTROW_RETURN_IF_ERROR(records_.SkipTo(layout_.lines_before));
    do {
      HOTROW_RETURN_IF_ERROR(records_.Next());
      if (records_.cells().empty()) return std::nullopt;
      if (layout_.dialect.has_lists) records_.SplitList();
    } while (IsNoRow());
    HOTROW_RETURN_IF_ERROR(ReadCells(key, values));
    return records_.line();
  }

  std::string Describe(uint64_t line) const override { return records_.lines().PlaceOf(line); }

  bool IsNoRow() const {
    const auto is_this = [&](const auto& cells) {
      return std::ranges::equal(cells, records_.cells());
    };
    return (!keys_.text_keys() && IsComment(records_.cells()[0])) ||
           std::ranges::any_of(layout_.preamble, is_this);
  }

  absl::Status ReadCells(Key& key, float* values) {
    const std::span<const std::string_view> cells = records_.cells();
    const auto place = [&] { return Describe(records_.line()); };
    const size_t first_value = layout_.key_column + 1;
    if (cells.size() != first_value + dim()) {
      return Invalid("{}: the row has {}, but the first, on line {}, has {}", place(),
                     Counted(cells.size() - std::min(cells.size(), first_value), "value"),
                     layout_.lines_before + 1, dim());
    }
    for (const std::string_view cell : cells.first(leaves_out_columns_ ? 0 : layout_.key_column)) {
      if (!cell.empty()) return Invalid("{}: {} is left of the keys' column", place(), Quote(cell));
    }
    const absl::StatusOr<Key> read = keys_.Read(cells[layout_.key_column]);
    if (!read.ok()) return Annotate(read.status(), place());
    key = *read;
    for (size_t i = 0; i < dim(); ++i) {
      const absl::Status status = values_.Read(Trimmed(cells[first_value + i]), values[i]);
      if (status.ok()) continue;
      return Annotate(status, fmt::format("{}, column {}", place(), first_value + i + 1));
    }
    return absl::OkStatus();
  }

  const CsvLayout layout_;
  const bool leaves_out_columns_;
  const KeyReader keys_;
  CsvRecords records_;
  ValueReader values_;
};

}  // namespace

SourceOr OpenCsv(const SharedFile& file, const ImportOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(CsvLayout layout, FindCsvLayout(file, options));
  return std::make_unique<CsvSource>(file, std::move(layout), options);
}

}  // namespace hotrow::transfer
