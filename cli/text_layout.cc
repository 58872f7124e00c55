#include "cli/text_layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/status.h"

namespace hotrow::cli {

std::string Printable(std::string_view text) {
  constexpr size_t kPiece = 64;
  std::string escaped;
  for (std::string_view rest = text; !rest.empty();) {
    size_t length = std::min(kPiece, rest.size());
    const auto within_character = [&] { return (rest[length] & 0xc0) == 0x80; };
    while (length < std::min(kPiece + 3, rest.size()) && within_character()) ++length;
    const std::string quoted = Quote(rest.substr(0, length));
    escaped.append(quoted, 1, quoted.size() - 2);
    rest.remove_prefix(length);
  }
  const size_t harmless_escapes =
      std::count_if(text.begin(), text.end(), [](char c) { return c == '"' || c == '\\'; });
  const bool plain = escaped.size() == text.size() + harmless_escapes && !text.starts_with('"');
  return plain ? std::string(text) : '"' + escaped + '"';
}

std::string Aligned(const std::vector<Cells>& lines) {
  std::vector<size_t> widths(lines.front().size());
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string text;
  for (const Cells& cells : lines) {
    for (size_t i = 0; i + 1 < cells.size(); ++i) {
      text += fmt::format("{:{}}  ", cells[i], widths[i]);
    }
    text += cells.back() + "\n";
  }
  return text;
}

}  // namespace hotrow::cli
