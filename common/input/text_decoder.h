#ifndef HOTROW_COMMON_INPUT_TEXT_DECODER_H_
#define HOTROW_COMMON_INPUT_TEXT_DECODER_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct UConverter;

namespace hotrow {

// The name of no encoding: a text's bytes count as they are, be they UTF-8 or not.
inline constexpr std::string_view kAnyBytes = "bytes";

// Turns a text into UTF-8, piece by piece, with ICU. Not thread-safe.
class TextDecoder {
 public:
  // `head` is the start of the text. Its byte-order mark names the encoding, and without one
  // `encoding` does. Empty is UTF-8, which is passed on unchecked.
  static absl::StatusOr<TextDecoder> For(std::string_view head, const std::string& encoding);

  // Appends the text of the next bytes, of which there are none at the end. After an error it has
  // appended all that comes before the fault.
  absl::Status Decode(std::string_view bytes, std::string& text);

 private:
  struct Closer {
    void operator()(UConverter* converter) const;
  };

  std::string encoding_;
  std::unique_ptr<UConverter, Closer> converter_;  // Null for UTF-8.
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_INPUT_TEXT_DECODER_H_
