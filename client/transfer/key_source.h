#ifndef HOTROW_CLIENT_TRANSFER_KEY_SOURCE_H_
#define HOTROW_CLIENT_TRANSFER_KEY_SOURCE_H_

#include <memory>
#include <span>
#include <string>

#include "client/transfer/stored_array.h"
#include "hotrow/transfer.h"

namespace hotrow::transfer {

// The keys of an array's rows, in order.
class KeySource {
 public:
  virtual ~KeySource() = default;

  virtual absl::Status Next(std::span<Key> keys) = 0;
  // Fails if there are more keys than were asked for.
  virtual absl::Status CheckEnd() { return absl::OkStatus(); }
};

std::unique_ptr<KeySource> RowNumbers();
std::unique_ptr<KeySource> KeysIn(StoredArray keys);

// A user's file with a key for each of `rows`: a 1-D npy array, bare int64s, or lines.
absl::StatusOr<std::unique_ptr<KeySource>> OpenKeyFile(const std::string& path,
                                                       const ImportOptions& options,
                                                       const StoredArray& rows);

// Fails if a file such as "ids.npy" or "item_ids.txt" lies beside `rows` and has a key for each.
absl::Status CheckHasNoKeysBeside(const StoredArray& rows);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_KEY_SOURCE_H_
