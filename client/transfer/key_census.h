#ifndef HOTROW_CLIENT_TRANSFER_KEY_CENSUS_H_
#define HOTROW_CLIENT_TRANSFER_KEY_CENSUS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/input/scratch_file.h"
#include "hotrow/key.h"

namespace hotrow::transfer {

// Counts the distinct keys of a file exactly. It splits them into parts by their hash, keeps what
// exceeds 8 MiB in a scratch file, and counts one part at a time. Not thread-safe.
class KeyCensus {
 public:
  struct Result {
    uint64_t distinct = 0;
    std::vector<Key> repeated;  // The lowest few of those that came more than once, sorted.
  };

  absl::Status Add(std::span<const Key> keys);
  absl::StatusOr<Result> Finish() const;

 private:
  static constexpr uint32_t kParts = 1024;
  static constexpr size_t kKeysPerPage = 1024;

  struct Part {
    std::vector<uint64_t> pages;  // Their offsets in the scratch file.
    std::vector<Key> rest;
  };

  std::vector<Part> parts_{kParts};
  ScratchFile scratch_;
};

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_KEY_CENSUS_H_
