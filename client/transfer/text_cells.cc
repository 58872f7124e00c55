#include "client/transfer/text_cells.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <locale>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/input/text_decoder.h"
#include "common/status.h"

namespace hotrow::transfer {
namespace {

template <typename Number>
bool ParseWhole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

// Whether a float's spelling shows every digit of a whole number: "17.0" and "1.70e+01" do, and
// "1.23457E+11" does not. "1.000" may be a thousand.
bool ShowsAllDigits(const std::string& plain) {
  const size_t point = plain.find('.');
  const size_t power_at = std::min(plain.find_first_of("eE"), plain.size());
  if (point > power_at) return false;
  const std::string_view decimals = std::string_view{plain}.substr(point + 1, power_at - point - 1);
  if (power_at == plain.size()) return decimals.size() != 3;
  size_t power = 0;
  return ParseWhole(PlainSpelling(plain.substr(power_at + 1)), power) && power <= decimals.size();
}

bool IsUtf8(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return true;
  std::mbstate_t state = {};
  const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* const bytes = reinterpret_cast<const char8_t*>(text.data());
  return std::cmp_equal(utf8.length(state, bytes, bytes + text.size(), text.size()), text.size());
}

}  // namespace

bool StartsLikeANumber(std::string_view cell) {
  const std::string plain = PlainSpelling(cell);
  return absl::ascii_isdigit(plain[plain.starts_with('-') ? 1 : 0]);
}

bool NamesAKey(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(std::string(name));
  for (const std::string_view word : {"key", "keys", "id", "ids"}) {
    if (!lower.ends_with(word)) continue;
    const size_t at = name.size() - word.size();
    if (at == 0 || !absl::ascii_isalpha(name[at - 1])) return true;
    if (absl::ascii_islower(name[at - 1]) && absl::ascii_isupper(name[at])) return true;
  }
  return false;
}

absl::StatusOr<Key> ReadKeyCell(std::string_view cell) {
  if (Key key = 0; ParseWhole(cell, key)) return key;
  if (cell.empty()) return Invalid("the key is missing");
  const std::string plain = PlainSpelling(cell);
  if (absl::StatusOr<Key> key = ParseKey(plain); key.ok()) return key;
  const std::optional<double> number = NumberIn(cell);
  if (!number) {
    return Invalid("the key {} is not a whole number. If the keys are text, add --text",
                   Quote(cell));
  }
  if (std::abs(*number) < 0x1p53 && *number == std::trunc(*number) && ShowsAllDigits(plain)) {
    return static_cast<Key>(static_cast<int64_t>(*number));
  }
  return Invalid(
      "the key {} is not a whole number of 64 bits with all its digits. The keys must come first, "
      "and a spreadsheet must hold them as text, or it rounds long ones",
      Quote(cell));
}

KeyReader::KeyReader(bool text_keys, const ImportOptions& options)
    : text_keys_(text_keys), takes_any_bytes_(options.encoding == kAnyBytes) {}

absl::StatusOr<Key> KeyReader::Read(std::string_view cell) const {
  if (!text_keys_ || cell.empty()) return ReadKeyCell(Trimmed(cell));
  // The same word in another encoding would be another key.
  if (takes_any_bytes_ || IsUtf8(cell)) return TextKey(cell);
  return Invalid(
      "the key {} is not UTF-8: name the file's encoding, as in --encoding windows-1252, or add "
      "--encoding {} to hash keys as they are",
      Quote(cell), kAnyBytes);
}

absl::Status ValueReader::Read(std::string_view cell, float& value) {
  if (decimal_mark_ == '.' && ParseWhole(cell, value)) return absl::OkStatus();
  // Straight to a float if it can be, since rounding twice may give its neighbour.
  if (!ParseWhole(PlainSpelling(cell), value)) {
    if (cell.empty()) return Invalid("the value is missing");
    const std::optional<double> number = NumberIn(cell);
    if (!number) return Invalid("{} is not a number", Quote(cell));
    value = static_cast<float>(*number);
  }
  const size_t mark = cell.find_first_of(".,");
  if (mark == std::string_view::npos) return absl::OkStatus();
  if (decimal_mark_ == 0) decimal_mark_ = cell[mark];
  if (decimal_mark_ == cell[mark]) return absl::OkStatus();
  return Invalid(
      "{} has a {}, but earlier values have a decimal {}: save the numbers with one decimal mark "
      "and no separator of thousands",
      Quote(cell), cell[mark] == ',' ? "comma" : "point", cell[mark] == ',' ? "point" : "comma");
}

}  // namespace hotrow::transfer
