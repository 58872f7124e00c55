#include "common/input/text_decoder.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include "common/status.h"

namespace hotrow {

void TextDecoder::Closer::operator()(UConverter* converter) const { ucnv_close(converter); }

absl::StatusOr<TextDecoder> TextDecoder::For(std::string_view head, const std::string& encoding) {
  UErrorCode error = U_ZERO_ERROR;
  const char* const marked =
      ucnv_detectUnicodeSignature(head.data(), static_cast<int32_t>(head.size()), nullptr, &error);
  TextDecoder decoder;
  decoder.encoding_ = marked != nullptr ? marked : encoding;
  if (decoder.encoding_.empty() || decoder.encoding_ == kAnyBytes) return decoder;
  decoder.converter_.reset(ucnv_open(decoder.encoding_.c_str(), &error));
  ucnv_setToUCallBack(decoder.converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);
  if (U_FAILURE(error)) {
    return Invalid("there is no encoding {}: name one such as windows-1252 or UTF-16LE",
                   Quote(decoder.encoding_));
  }
  if (ucnv_getType(decoder.converter_.get()) == UCNV_UTF8) decoder.converter_.reset();
  return decoder;
}

absl::Status TextDecoder::Decode(std::string_view bytes, std::string& text) {
  if (converter_ == nullptr) {
    text += bytes;
    return absl::OkStatus();
  }
  // No encoding makes more of a byte, or holds more back from the last piece.
  std::u16string units(4 * (bytes.size() + 8), 0);
  char16_t* out = units.data();
  const char* in = bytes.data();
  UErrorCode error = U_ZERO_ERROR;
  ucnv_toUnicode(converter_.get(), &out, out + units.size(), &in, in + bytes.size(), nullptr,
                 /*flush=*/static_cast<UBool>(bytes.empty()), &error);
  icu::UnicodeString(units.data(), static_cast<int32_t>(out - units.data())).toUTF8String(text);
  if (U_SUCCESS(error)) return absl::OkStatus();
  return Invalid("the text is cut short or is not valid {}", encoding_);
}

}  // namespace hotrow
