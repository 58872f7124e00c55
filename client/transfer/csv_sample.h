#ifndef HOTROW_CLIENT_TRANSFER_CSV_SAMPLE_H_
#define HOTROW_CLIENT_TRANSFER_CSV_SAMPLE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/input/input_file.h"
#include "hotrow/transfer.h"

namespace hotrow::transfer {

using CellSpan = std::span<const std::string>;

struct CsvDialect {
  std::string_view delimiter = ",";
  // Whether the values are one cell with commas between them, as `hotrow get` prints them.
  bool has_lists = false;
};

struct SampleRecord {
  // Its key and its values, if it is a row. Never empty.
  CellSpan row() const { return CellSpan(cells).subspan(start); }
  CellSpan values() const { return row().subspan(1); }
  // Something, and then only numbers.
  bool IsFull() const;

  uint64_t line = 0;
  std::vector<std::string> cells;
  size_t columns = 0;  // With the empty cells at its end.
  size_t start = 0;    // The key column that was given, or else the first cell that is not empty.
};

// The first records of a csv file, as one dialect splits them.
struct CsvSample {
  CsvDialect dialect;
  std::optional<size_t> key_column;  // If it was given. From 0.
  uint64_t header_line = 0;          // If that was by its name.
  std::vector<SampleRecord> records;
  absl::Status error;  // What ended it early.
};

bool IsNumberCell(const std::string& cell);
size_t EmptyCellsBefore(CellSpan cells);
// Whether they are 0, 1, 2 and so on, or 1, 2, 3, as the names of columns often are.
bool CountsUp(CellSpan cells);

// In the dialect that makes the most rows of them. Fails if two dialects make different rows.
absl::StatusOr<CsvSample> SampleCsv(const SharedFile& file, const ImportOptions& options);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_CSV_SAMPLE_H_
