#include "client/transfer/csv_doubts.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "client/transfer/text_cells.h"
#include "common/counted.h"

namespace hotrow::transfer {
namespace {

bool IsFraction(const std::string& cell) {
  const double number = NumberIn(Trimmed(cell)).value_or(0);
  return std::abs(number - std::trunc(number)) > 0;
}

bool HasFraction(const SampleRecord& record) {
  return std::ranges::any_of(record.values(), IsFraction);
}

bool IsWholeNumber(const std::string& cell) { return ReadKeyCell(Trimmed(cell)).ok(); }

// Of the rows that are as wide as the first.
std::vector<std::string> ColumnOf(RecordSpan rows, size_t column) {
  std::vector<std::string> cells;
  for (const SampleRecord& row : rows) {
    if (row.cells.size() == rows[0].cells.size() && !IsComment(row.cells[0])) {
      cells.push_back(row.cells[column]);
    }
  }
  return cells;
}

std::optional<size_t> FindFractionsBefore(RecordSpan rows, size_t end) {
  for (size_t column = 0; column < end; ++column) {
    if (std::ranges::any_of(ColumnOf(rows, column), IsFraction)) return column;
  }
  return std::nullopt;
}

// Such as "0.5f" or "5%".
bool IsSpoiltNumber(const std::string& cell) {
  return StartsLikeANumber(Trimmed(cell)) && !IsNumberCell(cell);
}

// Columns have names, and different ones.
bool LacksValues(const SampleRecord& record, size_t columns) {
  const CellSpan values = record.values();
  if (values.empty()) return record.columns >= columns;
  return std::ranges::all_of(values, IsMissing) || std::ranges::all_of(values, IsSpoiltNumber) ||
         std::set(values.begin(), values.end()).size() < values.size() ||
         (record.cells.size() == columns && std::ranges::any_of(values, IsMissing));
}

absl::Status CheckHeaderFits(const InputFile& file, const CsvSample& sample,
                             const SampleRecord& header, const SampleRecord& row) {
  const size_t columns = header.cells.size() - std::min(header.cells.size(), row.start);
  if (columns != row.row().size() && !sample.dialect.has_lists) {
    return file.Fault(
        "has a header of {} on line {}, but a row of {} on line {}. Decimal commas need "
        "semicolons between the cells. If that line is only a title, add --skip-lines {}",
        Counted(columns, "column"), header.line, row.row().size(), row.line, row.line - 1);
  }
  const size_t named = EmptyCellsBefore(header.cells);
  if (sample.key_column || named >= row.start) return absl::OkStatus();
  return file.Fault(
      "has column {} on line {}, but no keys in it. If they are in the next, add --key-column {}",
      Quote(header.cells[named]), header.line, row.start + 1);
}

// What data frames call the column of their row numbers.
bool NamesAnIndex(const std::string& name) {
  return name.empty() || name.starts_with("Unnamed: ") || name == "index" || name == "level_0";
}

// A column of values that is as fit to be the keys as the first.
std::optional<size_t> FindRivalColumn(CellSpan names, RecordSpan rows) {
  const size_t first = rows[0].start;
  for (size_t column = first + 1; column < names.size(); ++column) {
    if (NamesAKey(names[column])) return column;
  }
  const std::vector<std::string> keys = ColumnOf(rows, first);
  if (!names.empty() && NamesAKey(names[first])) return std::nullopt;
  if (!std::ranges::all_of(keys, IsWholeNumber)) return std::nullopt;
  // In a few rows, values may be whole by chance.
  constexpr size_t kTellingRows = 8;
  const bool is_index = !names.empty() && NamesAnIndex(names[first]);
  const bool may_be_index = keys.size() >= kTellingRows || (CountsUp(keys) && keys[0] == "0");
  if (!is_index && !(may_be_index && std::ranges::any_of(rows, HasFraction))) return std::nullopt;
  for (size_t column = first + 1; column < rows[0].cells.size(); ++column) {
    const std::vector<std::string> cells = ColumnOf(rows, column);
    if (cells.size() > 1 && std::set(cells.begin(), cells.end()).size() == 1) continue;
    if (std::ranges::all_of(cells, IsWholeNumber) || std::ranges::none_of(cells, IsNumberCell)) {
      return column;
    }
  }
  return std::nullopt;
}

// Such as "cat;0.5", which is what commas make of "cat;0.5,0.25".
bool EndsInAValue(const std::string& key) {
  const size_t gap = key.find_last_of(" \t;:|=");
  return gap != std::string::npos && key.find('.', gap) != std::string::npos &&
         IsNumberCell(key.substr(gap + 1));
}

}  // namespace

absl::Status CheckWhereRowsStart(const InputFile& file, const CsvSample& sample,
                                 RecordSpan preamble, const SampleRecord* header, RecordSpan rows,
                                 bool text_keys) {
  const size_t columns = rows[0].cells.size();
  // What is above a sound header is a title.
  const bool is_sound = header != nullptr && !LacksValues(*header, columns);
  for (const SampleRecord& record : is_sound ? RecordSpan() : preamble) {
    const bool may_be_key = text_keys || IsMissing(record.row()[0]);
    if (!may_be_key || record.line <= sample.header_line || !LacksValues(record, columns)) continue;
    return file.Fault(
        "has no values for the key {} on line {}: correct or delete the line, or if it is a title "
        "or a header add --skip-lines {}",
        Quote(record.row()[0]), record.line, rows[0].line - 1);
  }
  if (header != nullptr) return CheckHeaderFits(file, sample, *header, rows[0]);

  // pandas names columns 0, 1, 2 unless it is told otherwise.
  const CellSpan names = text_keys ? rows[0].values() : rows[0].row();
  const bool counts = CountsUp(names) && (names[0] == "0" || (text_keys && names.size() > 2));
  if (!counts || rows.size() < 2 || !HasFraction(rows[1])) return absl::OkStatus();
  return file.Fault(
      "has numbers that count up on line {0}, which may be a header or a row: add --skip-lines {0} "
      "for a header, or --skip-lines {1} for a row",
      rows[0].line, rows[0].line - 1);
}

absl::Status CheckWhereKeysAre(const InputFile& file, const CsvSample& sample,
                               const SampleRecord* header, RecordSpan rows, bool text_keys) {
  const size_t first = rows[0].start;
  const bool has_names = header != nullptr && header->cells.size() == rows[0].cells.size();
  const CellSpan names = has_names ? CellSpan(header->cells) : CellSpan();
  if (sample.key_column) {
    const std::optional<size_t> column = FindFractionsBefore(rows, first);
    if (!column) return absl::OkStatus();
    return file.Fault("has values in column {}, before the keys: move the keys before the values",
                      *column + 1);
  }
  const std::vector<std::string> keys = ColumnOf(rows, first);
  if (!keys.empty() && std::ranges::all_of(keys, EndsInAValue)) {
    return file.Fault(
        "has keys that end in a number, as {} does on line {}. If that is a value, put the same "
        "delimiter between all cells. If not, add --key-column {}",
        Quote(keys[0]), rows[0].line, first + 1);
  }
  if (text_keys && std::ranges::all_of(keys, IsNumberCell) &&
      std::ranges::any_of(keys, IsFraction)) {
    return file.Fault(
        "has fractions in column {0}, which may be values: add a column of keys before it, or "
        "--key-column {0} if they are the keys",
        first + 1);
  }
  const std::optional<size_t> rival = FindRivalColumn(names, rows);
  if (!rival) return absl::OkStatus();
  const std::string what = has_names
                               ? fmt::format("{} as column {}", Quote(names[*rival]), *rival + 1)
                               : fmt::format("no fractions in column {}", *rival + 1);
  const bool is_after_values =
      *rival + 1 == rows[0].cells.size() || FindFractionsBefore(rows, *rival);
  return file.Fault(
      "has {}, which may be the keys: {}. If it has values, add --key-column {}", what,
      is_after_values
          ? "move it before the values"
          : fmt::format("add --key-column {}, which leaves out the columns before it", *rival + 1),
      first + 1);
}

}  // namespace hotrow::transfer
