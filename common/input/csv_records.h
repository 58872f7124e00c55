#ifndef HOTROW_COMMON_INPUT_CSV_RECORDS_H_
#define HOTROW_COMMON_INPUT_CSV_RECORDS_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/input/text_lines.h"

namespace hotrow {

// The records of a csv file, as cells without their quotes and the spaces around them. Empty cells
// at the end of a record are left out, and so are records of nothing else. Not thread-safe.
class CsvRecords {
 public:
  CsvRecords(TextLines lines, std::string_view delimiter)
      : lines_(std::move(lines)), delimiter_(delimiter) {}

  // Passes over lines, whatever is in them, until this many have gone by.
  absl::Status SkipTo(uint64_t lines);

  // Leaves no cells at the end of the file.
  absl::Status Next();

  // If the record is two cells, makes a cell of each item of the second, a list with commas.
  void SplitList();

  // They last until the next record.
  const std::vector<std::string_view>& cells() const { return cells_; }
  // How many cells the record has, with the empty ones at its end.
  size_t columns() const { return columns_; }
  // The line that the record starts on.
  uint64_t line() const { return line_; }
  const TextLines& lines() const { return lines_; }

 private:
  void Split(std::string_view text, std::string_view delimiter);
  absl::Status SplitQuoted(std::string_view line);
  absl::StatusOr<size_t> FindClosingQuote(size_t open);

  TextLines lines_;
  const std::string delimiter_;
  uint64_t line_ = 0;
  size_t columns_ = 0;
  std::vector<std::string_view> cells_;
  // Only for a record that has quotes.
  std::string record_;
  std::string unquoted_;
  std::vector<size_t> cell_ends_;  // In `unquoted_`.
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_INPUT_CSV_RECORDS_H_
