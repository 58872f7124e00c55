#include "client/transfer/text_lines.h"

#include <algorithm>
#include <cerrno>

#include "hotrow/size.h"

namespace hotrow::transfer {
namespace {

constexpr char kDosEnd = '\x1a';

}  // namespace

const char* WideEncodingOf(std::string_view head) {
  if (head.starts_with(std::string_view("\xff\xfe\0\0", 4))) return "UTF-32LE";
  if (head.starts_with(std::string_view("\0\0\xfe\xff", 4))) return "UTF-32BE";
  if (head.starts_with("\xff\xfe")) return "UTF-16LE";
  return head.starts_with("\xfe\xff") ? "UTF-16BE" : nullptr;
}

bool HasControlBytes(std::string_view bytes) {
  if (bytes.ends_with(kDosEnd)) bytes.remove_suffix(1);
  return std::ranges::any_of(
      bytes, [](uint8_t byte) { return byte < ' ' && (byte < '\t' || byte > '\r'); });
}

absl::StatusOr<std::optional<std::string_view>> TextLines::Next() {
  size_t end = 0;
  while ((end = text_.find(line_end_, used_)) == std::string::npos && offset_ < file_->size()) {
    if (text_.size() - used_ > kLongestLine) {
      return Invalid("{}: the line is longer than {}, so it is not a row of text",
                     PlaceOf(number_ + 1), FormatSize(kLongestLine));
    }
    HOTROW_RETURN_IF_ERROR(ReadMore());
  }
  if (used_ == text_.size()) return std::nullopt;
  std::string_view line = std::string_view{text_}.substr(used_, end - used_);
  used_ = end == std::string::npos ? text_.size() : end + 1;
  if (++number_ == 1 && line.starts_with(kUtf8Mark)) line.remove_prefix(kUtf8Mark.size());
  if (end == std::string::npos && line.ends_with(kDosEnd)) line.remove_suffix(1);
  while (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

absl::Status TextLines::ReadMore() {
  const bool is_first = offset_ == 0;
  std::string bytes(std::min(file_->size() - offset_, kMiB), 0);
  HOTROW_RETURN_IF_ERROR(file_->ReadAt(offset_, bytes.size(), bytes.data()));
  text_.erase(0, std::exchange(used_, 0));
  if (WideEncodingOf(file_->head()) != nullptr) {
    HOTROW_RETURN_IF_ERROR(Convert(bytes));
  } else {
    offset_ += bytes.size();
    text_ += bytes;
  }
  // Excel for the Mac ends lines with a lone carriage return.
  if (is_first && text_.find('\n') == std::string::npos && text_.find('\r') != std::string::npos) {
    line_end_ = '\r';
  }
  return absl::OkStatus();
}

// A character that the bytes end within is read again with the next ones.
absl::Status TextLines::Convert(std::string& bytes) {
  const char* const encoding = WideEncodingOf(file_->head());
  if (converter_ == nullptr) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == reinterpret_cast<iconv_t>(-1)) {
      return file_->Fault("is in {}, which this system cannot read: save it as UTF-8", encoding);
    }
    converter_.reset(converter);
  }
  char* in = bytes.data();
  size_t in_left = bytes.size();
  size_t out_left = 2 * bytes.size();
  text_.resize(text_.size() + out_left);
  char* out = text_.data() + text_.size() - out_left;
  iconv(converter_.get(), &in, &in_left, &out, &out_left);
  text_.resize(text_.size() - out_left);
  offset_ += bytes.size() - in_left;
  if (in_left < bytes.size()) return absl::OkStatus();
  return Invalid("{}: the text is cut short or is not valid {}", PlaceOf(number_ + 1), encoding);
}

std::string TextLines::PlaceOf(uint64_t line) const {
  return fmt::format("{}, line {}", Quote(file_->path()), line);
}

double TextLines::done() const {
  const uint64_t unused = std::min<uint64_t>(offset_, text_.size() - used_);
  return file_->size() == 0
             ? 1
             : static_cast<double>(offset_ - unused) / static_cast<double>(file_->size());
}

}  // namespace hotrow::transfer
