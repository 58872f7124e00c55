#include "common/input/text_lines.h"

#include <algorithm>
#include <cstring>

#include "hotrow/size.h"

namespace hotrow {
namespace {

constexpr char kDosEnd = '\x1a';
// What Windows makes of a program's CRLF in a file that was opened as text.
constexpr std::string_view kLongestLineEnd = "\r\r\n";

size_t LengthOfLineEnd(std::string_view text) {
  if (text.starts_with(kLongestLineEnd)) return kLongestLineEnd.size();
  return text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1);
}

}  // namespace

bool HasControlBytes(std::string_view bytes) {
  if (bytes.ends_with(kDosEnd)) bytes.remove_suffix(1);
  return std::ranges::any_of(
      bytes, [](uint8_t byte) { return byte < ' ' && (byte < '\t' || byte > '\r'); });
}

absl::StatusOr<bool> IsText(const InputFile& file, const std::string& encoding) {
  HOTROW_ASSIGN_OR_RETURN(TextDecoder decoder, TextDecoder::For(file.head(), encoding));
  std::string text;
  return decoder.Decode(file.head(), text).ok() && !HasControlBytes(text);
}

absl::StatusOr<std::optional<std::string_view>> TextLines::Next() {
  size_t end = 0;
  for (;;) {
    end = used_ + std::strcspn(&text_[used_], "\r\n");
    if (end < text_.size() && text_[end] == 0) {
      return Invalid(
          "{}: there is a zero byte, so this is not text, or is UTF-16 without a byte-order mark: "
          "then add --encoding UTF-16LE or --encoding UTF-16BE",
          PlaceOf(number_ + 1));
    }
    if (has_ended_ || end + kLongestLineEnd.size() <= text_.size()) break;
    if (!undecodable_.ok() && end < text_.size()) break;
    if (end - used_ > kLongestLine) {
      return Invalid("{}: the line is longer than {}, so it is not a row of text",
                     PlaceOf(number_ + 1), FormatSize(kLongestLine));
    }
    HOTROW_RETURN_IF_ERROR(ReadMore());
  }
  if (used_ == text_.size()) return std::nullopt;
  std::string_view line = std::string_view{text_}.substr(used_, end - used_);
  used_ = end + LengthOfLineEnd(std::string_view{text_}.substr(end));
  if (++number_ == 1 && line.starts_with(kUtf8Mark)) line.remove_prefix(kUtf8Mark.size());
  if (end == text_.size() && line.ends_with(kDosEnd)) line.remove_suffix(1);
  return line;
}

absl::Status TextLines::ReadMore() {
  if (!undecodable_.ok()) return Annotate(undecodable_, PlaceOf(number_ + 1));
  if (!decoder_) {
    HOTROW_ASSIGN_OR_RETURN(decoder_, TextDecoder::For(bytes_.file().head(), encoding_));
  }
  HOTROW_ASSIGN_OR_RETURN(const std::string_view bytes, bytes_.Peek(1));
  bytes_.Skip(bytes.size());
  text_.erase(0, std::exchange(used_, 0));
  undecodable_ = decoder_->Decode(bytes, text_);
  has_ended_ = bytes.empty() && undecodable_.ok();
  return absl::OkStatus();
}

std::string TextLines::PlaceOf(uint64_t line) const {
  return fmt::format("{}, line {}", Quote(bytes_.file().path()), line);
}

}  // namespace hotrow
