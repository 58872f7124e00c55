#ifndef HOTROW_CLIENT_TRANSFER_CSV_LAYOUT_H_
#define HOTROW_CLIENT_TRANSFER_CSV_LAYOUT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "client/transfer/csv_sample.h"
#include "hotrow/transfer.h"

namespace hotrow::transfer {

// Where the rows of a csv file are.
struct CsvLayout {
  CsvDialect dialect;
  uint64_t lines_before = 0;  // Titles, a header, blank lines.
  size_t key_column = 0;      // After empty ones, or as it was given.
  uint32_t dim = 0;
  std::vector<std::vector<std::string>> preamble;  // Files that were joined repeat these records.
};

// Judges by the first records. Where they could be read in two ways it fails, and says so.
absl::StatusOr<CsvLayout> FindCsvLayout(const SharedFile& file, const ImportOptions& options);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_CSV_LAYOUT_H_
