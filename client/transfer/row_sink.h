#ifndef HOTROW_CLIENT_TRANSFER_ROW_SINK_H_
#define HOTROW_CLIENT_TRANSFER_ROW_SINK_H_

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "hotrow/key.h"
#include "hotrow/transfer.h"

namespace hotrow::transfer {

// Writes rows and their keys to drafts. The target is untouched until Commit, and without that the
// drafts are removed. Not thread-safe.
class RowSink {
 public:
  virtual ~RowSink() = default;

  virtual absl::Status Add(std::span<const Key> keys, std::span<const float> rows) = 0;
  // `rows` is how many were added.
  virtual absl::Status Commit(uint64_t rows) = 0;

  // Where the keys go, in words.
  virtual std::string keys() const = 0;
};

absl::StatusOr<std::unique_ptr<RowSink>> OpenSink(const std::string& path, FileFormat format,
                                                  uint32_t dim);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_ROW_SINK_H_
