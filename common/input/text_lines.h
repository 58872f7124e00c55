#ifndef HOTROW_COMMON_INPUT_TEXT_LINES_H_
#define HOTROW_COMMON_INPUT_TEXT_LINES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/input/byte_stream.h"
#include "common/input/text_decoder.h"

namespace hotrow {

inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
// Room for a row of the largest dim with long numbers.
inline constexpr size_t kLongestLine = size_t{2} << 20;

// Whether there are bytes that text in UTF-8 or a one-byte encoding does not have.
bool HasControlBytes(std::string_view bytes);

// Whether the file starts as text. `encoding` is as for TextDecoder.
absl::StatusOr<bool> IsText(const InputFile& file, const std::string& encoding);

// The lines of a file, in UTF-8 and in bounded memory, without the byte-order mark and their ends,
// which are LF, CRLF or CR. Not thread-safe.
class TextLines {
 public:
  // `encoding` is as for TextDecoder.
  TextLines(SharedFile file, std::string encoding)
      : bytes_(std::move(file)), encoding_(std::move(encoding)) {}

  // Nothing at the end of the file. The line lasts until the next call.
  absl::StatusOr<std::optional<std::string_view>> Next();

  // Of the last line, from 1.
  uint64_t number() const { return number_; }
  std::string Place() const { return PlaceOf(number_); }
  std::string PlaceOf(uint64_t line) const;

  double done() const { return bytes_.done(); }

 private:
  absl::Status ReadMore();

  ByteStream bytes_;
  std::string encoding_;
  std::optional<TextDecoder> decoder_;
  absl::Status undecodable_;  // Of what follows the text.
  bool has_ended_ = false;
  std::string text_;
  size_t used_ = 0;
  uint64_t number_ = 0;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_INPUT_TEXT_LINES_H_
