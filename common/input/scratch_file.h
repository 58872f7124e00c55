#ifndef HOTROW_COMMON_INPUT_SCRATCH_FILE_H_
#define HOTROW_COMMON_INPUT_SCRATCH_FILE_H_

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "common/unique_fd.h"

namespace hotrow {

// A file in $TMPDIR that has no name, so that nothing is left behind. The first Append makes it.
// Not thread-safe.
class ScratchFile {
 public:
  absl::Status Append(const void* from, size_t bytes);
  absl::Status ReadAt(uint64_t offset, size_t bytes, void* to) const;

  uint64_t size() const { return size_; }
  UniqueFd Release() && { return std::move(fd_); }

 private:
  UniqueFd fd_;
  uint64_t size_ = 0;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_INPUT_SCRATCH_FILE_H_
