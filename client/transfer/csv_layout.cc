#include "client/transfer/csv_layout.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/ascii.h"
#include "client/transfer/csv_records.h"
#include "client/transfer/readers.h"
#include "client/transfer/text_cells.h"
#include "common/counted.h"

namespace hotrow::transfer {
namespace {

using CellSpan = std::span<const std::string>;

struct SampleRecord {
  uint64_t line = 0;
  std::vector<std::string> cells;
};

// The first records, as one delimiter splits them.
struct CsvSample {
  char delimiter = ',';
  std::vector<SampleRecord> records;
  absl::Status error;  // What ended it early.
};

bool IsNumberCell(const std::string& cell) { return NumberIn(Trimmed(cell)).has_value(); }

size_t EmptyCellsBefore(CellSpan cells) {
  return std::ranges::find_if_not(cells, &std::string::empty) - cells.begin();
}

// Something, and then only numbers.
bool IsFullRecord(const SampleRecord& record) {
  const CellSpan cells = CellSpan(record.cells).subspan(EmptyCellsBefore(record.cells));
  return cells.size() > 1 && std::ranges::all_of(cells.subspan(1), IsNumberCell);
}

CsvSample TakeSample(const SharedFile& file, char delimiter, uint64_t skipped) {
  constexpr size_t kMostRecords = 200;
  constexpr size_t kMostCells = 100000;
  CsvSample sample = {delimiter};
  CsvRecords records(file, delimiter);
  sample.error = records.SkipTo(skipped);
  for (size_t cells = 0; sample.records.size() < kMostRecords && cells < kMostCells;) {
    if (sample.error.ok()) sample.error = records.Next();
    if (!sample.error.ok() || records.cells().empty()) break;
    sample.records.push_back({records.line(), {records.cells().begin(), records.cells().end()}});
    cells += records.cells().size();
  }
  return sample;
}

// A comma comes last, since it is also found within the numbers that the others separate.
CsvSample BestSample(const SharedFile& file, uint64_t skipped) {
  CsvSample best;
  std::pair<ptrdiff_t, bool> best_score = {-1, false};
  for (const char delimiter : {'\t', ';', ','}) {
    CsvSample sample = TakeSample(file, delimiter, skipped);
    const std::pair score = {std::ranges::count_if(sample.records, IsFullRecord),
                             !sample.records.empty() && sample.records.back().cells.size() > 1};
    if (score <= best_score) continue;
    best_score = score;
    best = std::move(sample);
  }
  return best;
}

// Whether they are 0, 1, 2 and so on, or 1, 2, 3, as the names of columns often are.
bool CountsUp(CellSpan cells) {
  const size_t first = !cells.empty() && cells[0] == "1" ? 1 : 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(first + i)) return false;
  }
  return !cells.empty();
}

bool HasFraction(CellSpan cells) {
  return std::ranges::any_of(cells, [](const std::string& cell) {
    const double number = NumberIn(Trimmed(cell)).value_or(0);
    return number != std::trunc(number);
  });
}

bool NamesAKey(const std::string& cell) {
  const std::string name = absl::AsciiStrToLower(cell);
  return name == "key" || name == "id" || name.ends_with("_key") || name.ends_with("_id");
}

// Whether a record before the first row is a title or a header, and not a row with a fault.
// `width` is that of the rows.
bool IsPreamble(CellSpan cells, size_t width, bool text_keys) {
  const std::string_view key = Trimmed(cells[0]);
  const CellSpan values = cells.subspan(1);
  const bool has_numbers = std::ranges::any_of(values, IsNumberCell);
  if (key.empty()) return !has_numbers || CountsUp(values);
  if (text_keys) return !has_numbers || (NamesAKey(cells[0]) && CountsUp(values));
  if (NumberIn(key)) return false;
  return !has_numbers || CountsUp(values) || IsComment(key) ||
         (cells.size() != width && !StartsLikeANumber(key));
}

// What a header tells of rows that would otherwise be misread without a word.
absl::Status CheckHeader(const InputFile& file, const SampleRecord& header, size_t key_column,
                         size_t width, uint64_t first_row) {
  const size_t columns = header.cells.size() - std::min(header.cells.size(), key_column);
  const CellSpan names = CellSpan(header.cells).last(columns);
  if (columns < 2 || IsComment(names[0])) return absl::OkStatus();
  if (columns != width) {
    return file.Fault(
        "has a header of {} on line {}, but a row of {} on line {}. Decimal commas need "
        "semicolons between the cells. If that line is only a title, add --skip-lines {}",
        Counted(columns, "column"), header.line, width, first_row, first_row - 1);
  }
  if (const size_t named = EmptyCellsBefore(header.cells); named < key_column) {
    return file.Fault(
        "has column {} on line {}, but no keys in it. If they are in the next, add --skip-lines {}",
        Quote(header.cells[named]), header.line, first_row - 1);
  }
  if (const auto key = std::ranges::find_if(names, NamesAKey);
      key != names.begin() && key != names.end()) {
    return file.Fault(
        "has {} as column {}, on line {}, but the keys must be first: move them there, or save it "
        "without its index. If the first column has the keys, add --skip-lines {}",
        Quote(*key), key_column + (key - names.begin()) + 1, header.line, first_row - 1);
  }
  return absl::OkStatus();
}

// pandas names columns 0, 1, 2 unless it is told otherwise.
absl::Status CheckIsNoHeader(const InputFile& file, std::span<const SampleRecord> rows,
                             size_t key_column, bool text_keys) {
  const CellSpan cells = CellSpan(rows[0].cells).subspan(key_column);
  const bool counts = text_keys ? CountsUp(cells.subspan(1)) : cells[0] == "0" && CountsUp(cells);
  if (!counts || cells.size() < 4 || rows.size() < 2 || !HasFraction(rows[1].cells)) {
    return absl::OkStatus();
  }
  return file.Fault(
      "has numbers that count up on line {}, which may be a header or a row: add --skip-lines {} "
      "for a header, or --skip-lines {} for a row",
      rows[0].line, rows[0].line, rows[0].line - 1);
}

}  // namespace

absl::StatusOr<CsvLayout> FindCsvLayout(const SharedFile& file, const ImportOptions& options) {
  if (WideEncodingOf(file->head()) == nullptr && file->head().find('\0') != std::string::npos) {
    return file->Fault("has a zero at byte {}, so it is not text, or is UTF-16: save it as UTF-8",
                       file->head().find('\0'));
  }
  const CsvSample sample = BestSample(file, options.skip_lines.value_or(0));
  const std::vector<SampleRecord>& records = sample.records;
  CsvLayout layout = {sample.delimiter};

  // The last full record is the one that is least likely to be a title.
  const auto typical = std::find_if(records.rbegin(), records.rend(), IsFullRecord);
  size_t width = 0;
  if (typical != records.rend()) {
    layout.key_column = EmptyCellsBefore(typical->cells);
    for (const SampleRecord& record : records) {
      if (!IsFullRecord(record)) continue;
      layout.key_column = std::min(layout.key_column, EmptyCellsBefore(record.cells));
    }
    width = typical->cells.size() - layout.key_column;
  }
  const auto cells_of = [&](const SampleRecord& record) {
    return CellSpan(record.cells)
        .subspan(std::min(layout.key_column, EmptyCellsBefore(record.cells)));
  };
  auto first = records.begin();
  while (!options.skip_lines && first != records.end() &&
         IsPreamble(cells_of(*first), width, options.text_keys)) {
    const bool is_header = cells_of(*first).size() == width;
    layout.preamble.push_back(first++->cells);
    // Among text keys, only its place tells a header from a row without numbers.
    if (is_header && options.text_keys) break;
  }
  if (first == records.end() || cells_of(*first).size() < 2) {
    HOTROW_RETURN_IF_ERROR(sample.error);
    if (typical != records.rend() && first != records.end()) {
      return Invalid("{}, line {}: the row has a key and no values", Quote(file->path()),
                     first->line);
    }
    return file->Fault(
        "has no rows of a key and numbers with commas, semicolons or tabs between them{}",
        LooksLikeWord2Vec(file) ? ". For spaces, use --format word2vec" : "");
  }
  layout.key_column = std::min(layout.key_column, EmptyCellsBefore(first->cells));
  const size_t first_width = cells_of(*first).size();
  if (first_width - 1 > kMaxDim) {
    return file->Fault("has {} values on line {}, but a table's dim is from 1 to {}",
                       first_width - 1, first->line, kMaxDim);
  }
  layout.dim = first_width - 1;
  layout.lines_before = first->line - 1;
  if (options.skip_lines) return layout;
  if (first != records.begin()) {
    HOTROW_RETURN_IF_ERROR(
        CheckHeader(*file, first[-1], layout.key_column, first_width, first->line));
  }
  if (first == records.begin() || first[-1].cells.size() < 2) {
    HOTROW_RETURN_IF_ERROR(
        CheckIsNoHeader(*file, {first, records.end()}, layout.key_column, options.text_keys));
  }
  return layout;
}

}  // namespace hotrow::transfer
