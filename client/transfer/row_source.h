#ifndef HOTROW_CLIENT_TRANSFER_ROW_SOURCE_H_
#define HOTROW_CLIENT_TRANSFER_ROW_SOURCE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/backend.h"
#include "hotrow/transfer.h"

namespace hotrow::transfer {

struct RowBlock {
  std::vector<Key> keys;
  std::vector<float> rows;
};

// The rows that a block has at most: as many as go in one request.
constexpr size_t RowsPerBlock(size_t dim) { return KeysPerRequest(dim); }

// The rows of a file, in its order and in bounded memory. Not thread-safe.
class RowSource {
 public:
  virtual ~RowSource() = default;

  // From 1 to kMaxDim.
  virtual uint32_t dim() const = 0;

  // Replaces the block's contents. It is left empty only when the file has ended as it should.
  // Values may be NaN or infinite.
  virtual absl::Status Next(RowBlock& block) = 0;

  // Where a row of the last block is, as in: "items.csv", line 7.
  virtual std::string PlaceOf(size_t row) const = 0;

  // The share that has been read, from 0 to 1.
  virtual double done() const = 0;

  // Where the keys come from, in words.
  virtual std::string keys() const = 0;
};

using SourceOr = absl::StatusOr<std::unique_ptr<RowSource>>;

std::optional<FileFormat> FormatOfExtension(const std::string& path);

// By what the path holds, and failing that by its name.
absl::StatusOr<FileFormat> DetectFormat(const std::string& path, const ImportOptions& options);

// Checks all that the headers and the sizes tell, and that the options suit the format.
SourceOr OpenSource(const std::string& path, FileFormat format, const ImportOptions& options);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_ROW_SOURCE_H_
