#ifndef HOTROW_COMMON_INPUT_INPUT_FILE_H_
#define HOTROW_COMMON_INPUT_INPUT_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "common/status.h"
#include "common/unique_fd.h"

namespace hotrow {

class InputFile;
using SharedFile = std::shared_ptr<const InputFile>;

// A user's regular file. Its errors name it. Thread-safe.
class InputFile {
 public:
  // A gzip file stands for what it holds, which a ByteStream or Unpacked gives.
  static absl::StatusOr<SharedFile> Open(const std::string& path);
  // For numbers without a header, which may start with any bytes.
  static absl::StatusOr<SharedFile> OpenBare(const std::string& path);
  // A file that is not compressed: this one, or what a gzip file holds, in a ScratchFile.
  static absl::StatusOr<SharedFile> Unpacked(const SharedFile& file);

  const std::string& path() const { return path_; }
  bool is_gzip() const { return is_gzip_; }
  uint64_t size() const { return size_; }  // On the disk, when it was opened.
  // The first 64 KiB that it holds, or all of them.
  std::string_view head() const { return head_; }

  // Reads all of the bytes, as they are on the disk, or fails.
  absl::Status ReadAt(uint64_t offset, size_t bytes, void* to) const;

  // Fails for an archive, a workbook and other files that people often take for readable ones.
  // `forms` are those to save it as instead: "npy or csv".
  absl::Status RefuseForeign(std::string_view forms) const;

  // An error for what the file holds. The text goes on from its name: "is cut short".
  template <typename... Args>
  absl::Status Fault(fmt::format_string<Args...> format, Args&&... args) const {
    return Invalid("{} {}", Quote(path_), fmt::vformat(format, fmt::make_format_args(args...)));
  }

 private:
  InputFile(std::string path, UniqueFd fd, uint64_t size)
      : path_(std::move(path)), fd_(std::move(fd)), size_(size) {}

  static absl::StatusOr<std::shared_ptr<InputFile>> OpenRegular(const std::string& path);

  const std::string path_;
  const UniqueFd fd_;
  const uint64_t size_;
  bool is_gzip_ = false;
  std::string head_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_INPUT_INPUT_FILE_H_
