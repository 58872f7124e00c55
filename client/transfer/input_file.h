#ifndef HOTROW_CLIENT_TRANSFER_INPUT_FILE_H_
#define HOTROW_CLIENT_TRANSFER_INPUT_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "common/status.h"
#include "common/unique_fd.h"

namespace hotrow::transfer {

// A regular file that is read at any place. Its errors name it. Thread-safe.
class InputFile {
 public:
  static absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::string& path);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }  // When it was opened.
  // Its first 64 KiB, or all of it.
  std::string_view head() const { return head_; }

  // Reads all of the bytes or fails.
  absl::Status ReadAt(uint64_t offset, size_t bytes, void* to) const;

  // An error for what the file holds. The text goes on from its name: "is cut short".
  template <typename... Args>
  absl::Status Fault(fmt::format_string<Args...> format, Args&&... args) const {
    return Invalid("{} {}", Quote(path_), fmt::vformat(format, fmt::make_format_args(args...)));
  }

 private:
  InputFile(std::string path, UniqueFd fd, uint64_t size)
      : path_(std::move(path)), fd_(std::move(fd)), size_(size) {}

  const std::string path_;
  const UniqueFd fd_;
  const uint64_t size_;
  std::string head_;
};

using SharedFile = std::shared_ptr<const InputFile>;

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_INPUT_FILE_H_
