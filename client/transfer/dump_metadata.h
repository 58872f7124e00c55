// What dumps say of their rows, in files beside them. A dump without such a file is read unchecked.

#ifndef HOTROW_CLIENT_TRANSFER_DUMP_METADATA_H_
#define HOTROW_CLIENT_TRANSFER_DUMP_METADATA_H_

#include <cstdint>
#include <optional>
#include <string>

#include "client/transfer/stored_array.h"

namespace hotrow::transfer {

struct DynamicEmbMetadata {
  // Fails unless a rank's rows have the dim.
  absl::Status Check(const StoredArray& rows) const;

  std::string path;
  Scalar type = kFloat32;
  std::optional<uint64_t> dim;
};

// `prefix` is the dump's directory, a slash and the table's name. Fails if the keys of the ranks'
// files are not the table's.
absl::StatusOr<DynamicEmbMetadata> ReadDynamicEmbMetadata(const std::string& prefix,
                                                          uint32_t ranks);

// Fails if `meta_info` gives the table another dim or another number of rows.
absl::Status CheckSokMetadata(const std::string& prefix, const StoredArray& rows);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_DUMP_METADATA_H_
