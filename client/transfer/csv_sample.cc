#include "client/transfer/csv_sample.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "client/transfer/readers.h"
#include "common/input/cells.h"
#include "common/input/csv_records.h"

namespace hotrow::transfer {
namespace {

constexpr size_t kMostRecords = 200;

absl::Status FindKeyColumn(const SharedFile& file, const ImportOptions& options,
                           CsvSample& sample) {
  if (uint32_t number = 0; absl::SimpleAtoi(options.key_column, &number)) {
    if (number == 0) return Invalid("--key-column is 0, but columns are counted from 1");
    sample.key_column = number - 1;
    return absl::OkStatus();
  }
  CsvRecords records(TextLines(file, options.encoding), sample.dialect.delimiter);
  for (size_t seen = 0; seen < kMostRecords; ++seen) {
    HOTROW_RETURN_IF_ERROR(records.Next());
    const auto name = std::ranges::find(records.cells(), options.key_column);
    if (name == records.cells().end() || records.cells().size() < 2) continue;
    sample.key_column = name - records.cells().begin();
    sample.header_line = records.line();
    return absl::OkStatus();
  }
  return file->Fault("has no column {}", Quote(options.key_column));
}

CsvSample TakeSample(const SharedFile& file, const ImportOptions& options, CsvDialect dialect) {
  constexpr size_t kMostCells = 100000;
  CsvSample sample = {dialect};
  CsvRecords records(TextLines(file, options.encoding), dialect.delimiter);
  if (!options.key_column.empty()) sample.error = FindKeyColumn(file, options, sample);
  if (sample.error.ok()) sample.error = records.SkipTo(options.skip_lines.value_or(0));
  for (size_t cells = 0; sample.records.size() < kMostRecords && cells < kMostCells;) {
    if (sample.error.ok()) sample.error = records.Next();
    if (!sample.error.ok() || records.cells().empty()) break;
    if (dialect.has_lists) records.SplitList();
    SampleRecord& record = sample.records.emplace_back();
    record = {records.line(), {records.cells().begin(), records.cells().end()}, records.columns()};
    record.start = sample.key_column.value_or(EmptyCellsBefore(record.cells));
    if (record.start >= record.cells.size()) record.start = 0;
    cells += record.cells.size();
  }
  return sample;
}

// Such as "1,2", but not "1,02", which nobody writes for two numbers.
bool MayBeTwoNumbers(const std::string& cell) {
  const size_t comma = cell.find(',');
  return comma != std::string::npos && comma != 0 && absl::ascii_isdigit(cell[comma + 1]) &&
         !(cell[comma + 1] == '0' && absl::ascii_isdigit(cell[comma + 2]));
}

// The first row, if every row is a key and one such cell.
const SampleRecord* FindRowOfTwoReadings(const CsvSample& sample) {
  const SampleRecord* first = nullptr;
  for (const SampleRecord& record : sample.records) {
    if (!record.IsFull()) continue;
    if (record.cells.size() != 2 || !MayBeTwoNumbers(record.cells[1])) return nullptr;
    if (first == nullptr) first = &record;
  }
  return first;
}

}  // namespace

bool SampleRecord::IsFull() const {
  return !values().empty() && std::ranges::all_of(values(), IsNumberCell);
}

bool IsNumberCell(const std::string& cell) { return NumberIn(Trimmed(cell)).has_value(); }

size_t EmptyCellsBefore(CellSpan cells) {
  return std::ranges::find_if_not(cells, &std::string::empty) - cells.begin();
}

bool CountsUp(CellSpan cells) {
  const size_t first = !cells.empty() && cells[0] == "1" ? 1 : 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(first + i)) return false;
  }
  return !cells.empty();
}

absl::StatusOr<CsvSample> SampleCsv(const SharedFile& file, const ImportOptions& options) {
  // A comma comes last, since it is also found within the numbers that the others separate.
  constexpr CsvDialect kDialects[] = {{"\t"}, {"\t", /*has_lists=*/true}, {";"}, {","}};
  CsvSample best;
  std::pair<ptrdiff_t, bool> best_score = {-1, false};
  for (const CsvDialect& dialect : kDialects) {
    CsvSample sample = TakeSample(file, options, dialect);
    const std::pair score = {std::ranges::count_if(sample.records, &SampleRecord::IsFull),
                             !sample.records.empty() && sample.records.back().cells.size() > 1};
    if (score <= best_score) continue;
    best_score = score;
    best = std::move(sample);
  }
  const SampleRecord* const doubtful =
      best.dialect.has_lists ? nullptr : FindRowOfTwoReadings(best);
  if (doubtful == nullptr || GivenDim(options) == 1) return best;
  if (GivenDim(options) == 2) {
    return TakeSample(file, options, {best.dialect.delimiter, /*has_lists=*/true});
  }
  return file->Fault(
      "has {} on line {}, which may be one value with a decimal comma or two values: add --dim 1 "
      "or --dim 2",
      Quote(doubtful->cells[1]), doubtful->line);
}

}  // namespace hotrow::transfer
