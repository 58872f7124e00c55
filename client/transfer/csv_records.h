#ifndef HOTROW_CLIENT_TRANSFER_CSV_RECORDS_H_
#define HOTROW_CLIENT_TRANSFER_CSV_RECORDS_H_

#include <string>
#include <string_view>
#include <vector>

#include "client/transfer/text_lines.h"

namespace hotrow::transfer {

// The records of a csv file, as cells without their quotes and the spaces around them. Empty cells
// at the end of a record are left out, and so are records of nothing else. Not thread-safe.
class CsvRecords {
 public:
  CsvRecords(SharedFile file, char delimiter) : lines_(std::move(file)), delimiter_(delimiter) {}

  // Passes over lines, whatever is in them, until this many have gone by.
  absl::Status SkipTo(uint64_t lines);

  // Leaves no cells at the end of the file.
  absl::Status Next();

  // They last until the next record.
  const std::vector<std::string_view>& cells() const { return cells_; }
  // The line that the record starts on.
  uint64_t line() const { return line_; }
  const TextLines& lines() const { return lines_; }

 private:
  absl::Status SplitQuoted(std::string_view line);

  TextLines lines_;
  const char delimiter_;
  uint64_t line_ = 0;
  std::vector<std::string_view> cells_;
  std::string unquoted_;
};

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_CSV_RECORDS_H_
