#include "common/input/cells.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"

namespace hotrow {

std::string PlainSpelling(std::string_view cell) {
  constexpr std::string_view kTypographicMinus = "\xe2\x88\x92";
  std::string plain(cell.substr(cell.starts_with('+') && !cell.starts_with("+-") ? 1 : 0));
  if (plain.starts_with(kTypographicMinus)) plain.replace(0, kTypographicMinus.size(), "-");
  std::ranges::replace(plain, ',', '.');
  return plain;
}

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

bool IsMissing(std::string_view cell) {
  constexpr std::string_view kMarks[] = {"",     "na",  "n/a", "<na>",   "nat",    "null",
                                         "none", "nil", "-",   "--",     "\u2013", "\u2014",
                                         "?",    ".",   "\\n", "missing"};
  const std::string text = absl::AsciiStrToLower(std::string(Trimmed(cell)));
  // Such as #N/A, #DIV/0! and #NAME?.
  const bool is_error =
      text.starts_with('#') && (text.ends_with('!') || text.ends_with('?') || text == "#n/a");
  return is_error || std::ranges::count(kMarks, text) != 0;
}

}  // namespace hotrow
