#include "client/transfer/text_cells.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <locale>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "common/status.h"

namespace hotrow::transfer {
namespace {

constexpr std::string_view kTypographicMinus = "\xe2\x88\x92";

// The number as from_chars wants it.
std::string PlainSpelling(std::string_view cell) {
  std::string plain(cell.substr(cell.starts_with('+') && !cell.starts_with("+-") ? 1 : 0));
  if (plain.starts_with(kTypographicMinus)) plain.replace(0, kTypographicMinus.size(), "-");
  std::ranges::replace(plain, ',', '.');
  return plain;
}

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

}  // namespace

std::string_view Trimmed(std::string_view cell) {
  constexpr std::string_view kSpaces[] = {" ", "\t", "\xc2\xa0"};
  if (cell.empty() || (absl::ascii_isgraph(cell.front()) && absl::ascii_isgraph(cell.back()))) {
    return cell;
  }
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : kSpaces) {
      while (cell.starts_with(space)) cell.remove_prefix(space.size());
      while (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

std::optional<double> NumberIn(std::string_view cell) {
  const std::string plain = PlainSpelling(cell);
  if (plain.find_first_of("xX") != std::string::npos) return std::nullopt;
  // Unlike the standard one, this gives the nearest double to a number that is out of range.
  double number = 0;
  const auto [end, error] = absl::from_chars(plain.data(), plain.data() + plain.size(), number);
  if (error == std::errc::invalid_argument || end != plain.data() + plain.size()) {
    return std::nullopt;
  }
  return number;
}

bool StartsLikeANumber(std::string_view cell) {
  const std::string plain = PlainSpelling(cell);
  return absl::ascii_isdigit(plain[plain.starts_with('-') ? 1 : 0]);
}

bool IsUtf8(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return true;
  std::mbstate_t state = {};
  const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* const bytes = reinterpret_cast<const char8_t*>(text.data());
  return std::cmp_equal(utf8.length(state, bytes, bytes + text.size(), text.size()), text.size());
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
      "and "
      "no separator of thousands",
      Quote(cell), cell[mark] == ',' ? "comma" : "point", cell[mark] == ',' ? "point" : "comma");
}

}  // namespace hotrow::transfer
