#include "client/transfer/csv_layout.h"

#include <algorithm>

#include "client/transfer/csv_doubts.h"
#include "client/transfer/readers.h"
#include "client/transfer/text_cells.h"

namespace hotrow::transfer {
namespace {

// Whether a record before the first row is a title or a header, and not a row with a fault.
// `width` is that of the rows.
bool IsPreamble(const SampleRecord& record, size_t width, bool text_keys) {
  const std::string_view key = Trimmed(record.row()[0]);
  const CellSpan values = record.values();
  const bool has_numbers = std::ranges::any_of(values, IsNumberCell);
  // A data frame gives its index no name, and may number the columns that follow the named ones.
  const auto numbered = std::ranges::find_if(values, IsNumberCell);
  if (key.empty()) return !has_numbers || CountsUp({numbered, values.end()});
  if (text_keys) return !has_numbers || (NamesAKey(key) && CountsUp(values));
  if (NumberIn(key)) return false;
  return !has_numbers || (CountsUp(values) && !StartsLikeANumber(key) && !IsMissing(key)) ||
         IsComment(key) || (record.row().size() != width && !StartsLikeANumber(key));
}

// Makes all records start in one column, after those that are empty in every row.
void AlignRecords(std::vector<SampleRecord>& records) {
  std::optional<size_t> column;
  for (const SampleRecord& record : records) {
    if (record.values().empty() || !IsNumberCell(record.cells.back())) continue;
    column = std::min(column.value_or(record.start), record.start);
  }
  for (SampleRecord& record : records) record.start = std::min(record.start, column.value_or(0));
}

// `width` is that of the rows, or 0.
size_t CountPreamble(const CsvSample& sample, size_t width, bool text_keys) {
  size_t count = 0;
  for (const SampleRecord& record : sample.records) {
    // A data frame's ",0,1,2" or ",word,0,1", where the key column that was given is not its index.
    const bool is_numbering = record.cells[0].empty() && !sample.records.back().cells[0].empty() &&
                              sample.key_column &&
                              (CountsUp(record.row()) || CountsUp(record.values()));
    const bool is_before_rows = sample.header_line != 0
                                    ? record.line <= sample.header_line
                                    : is_numbering || IsPreamble(record, width, text_keys);
    if (!is_before_rows) break;
    ++count;
    // Among text keys, only its place tells a header from a row without numbers.
    if (text_keys && sample.header_line == 0 && record.row().size() == width) break;
  }
  return count;
}

}  // namespace

absl::StatusOr<CsvLayout> FindCsvLayout(const SharedFile& file, const ImportOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(CsvSample sample, SampleCsv(file, options));
  // The last full record is the one that is least likely to be a title.
  const auto typical = std::find_if(sample.records.rbegin(), sample.records.rend(),
                                    [](const SampleRecord& record) { return record.IsFull(); });
  const bool has_rows = typical != sample.records.rend();
  if (!sample.key_column) AlignRecords(sample.records);
  const size_t width = has_rows ? typical->row().size() : 0;
  const size_t before = options.skip_lines ? 0 : CountPreamble(sample, width, options.text_keys);
  const RecordSpan preamble = RecordSpan(sample.records).first(before);
  const RecordSpan rows = RecordSpan(sample.records).subspan(before);

  const bool lacks_column =
      !rows.empty() && rows[0].start != sample.key_column.value_or(rows[0].start);
  if (rows.empty() || rows[0].values().empty() || lacks_column) {
    HOTROW_RETURN_IF_ERROR(sample.error);
    if (has_rows && !rows.empty() && !lacks_column) {
      return Invalid("{}, line {}: the row has a key and no values", Quote(file->path()),
                     rows[0].line);
    }
    if (sample.key_column) {
      return file->Fault("has no values after column {}: the keys must come before the values",
                         *sample.key_column + 1);
    }
    return file->Fault(
        "has no rows of a key and numbers with commas, semicolons or tabs between them{}",
        LooksLikeWord2Vec(file, options) ? ". For spaces, use --format word2vec" : "");
  }
  const size_t dim = rows[0].values().size();
  if (dim > kMaxDim) {
    return file->Fault("has {} values on line {}, but a table's dim is from 1 to {}", dim,
                       rows[0].line, kMaxDim);
  }
  const bool has_header = before != 0 && preamble.back().cells.size() > rows[0].start + 1 &&
                          !IsComment(preamble.back().cells[0]);
  const SampleRecord* const header = has_header ? &preamble.back() : nullptr;
  if (!options.skip_lines) {
    HOTROW_RETURN_IF_ERROR(
        CheckWhereRowsStart(*file, sample, preamble, header, rows, options.text_keys));
  }
  HOTROW_RETURN_IF_ERROR(CheckWhereKeysAre(*file, sample, header, rows, options.text_keys));

  CsvLayout layout = {sample.dialect, rows[0].line - 1, rows[0].start, static_cast<uint32_t>(dim)};
  for (const SampleRecord& record : preamble) layout.preamble.push_back(record.cells);
  return layout;
}

}  // namespace hotrow::transfer
