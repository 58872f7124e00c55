#ifndef HOTROW_CLIENT_TRANSFER_TEXT_LINES_H_
#define HOTROW_CLIENT_TRANSFER_TEXT_LINES_H_

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/transfer/input_file.h"

namespace hotrow::transfer {

inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
// Room for a row of the largest dim with long numbers.
inline constexpr size_t kLongestLine = size_t{2} << 20;

// The name of the UTF-16 or UTF-32 that starts with this byte-order mark, or null.
const char* WideEncodingOf(std::string_view head);

// Whether there are bytes that text in UTF-8 or a one-byte encoding does not have.
bool HasControlBytes(std::string_view bytes);

// The lines of a file, in bounded memory, without their ends and the byte-order mark. UTF-16 and
// UTF-32 become UTF-8, and other bytes stay as they are. Not thread-safe.
class TextLines {
 public:
  explicit TextLines(SharedFile file) : file_(std::move(file)) {}

  // Nothing at the end of the file. The line lasts until the next call.
  absl::StatusOr<std::optional<std::string_view>> Next();

  // Of the last line, from 1.
  uint64_t number() const { return number_; }
  std::string Place() const { return PlaceOf(number_); }
  std::string PlaceOf(uint64_t line) const;

  double done() const;

 private:
  struct ConverterCloser {
    void operator()(void* converter) const { iconv_close(converter); }
  };

  absl::Status ReadMore();
  absl::Status Convert(std::string& bytes);

  SharedFile file_;
  std::unique_ptr<void, ConverterCloser> converter_;
  uint64_t offset_ = 0;  // In the file, of what follows the text.
  std::string text_;
  size_t used_ = 0;
  char line_end_ = '\n';
  uint64_t number_ = 0;
};

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_TEXT_LINES_H_
