// What text reports are built from.

#ifndef HOTROW_CLI_TEXT_LAYOUT_H_
#define HOTROW_CLI_TEXT_LAYOUT_H_

#include <string>
#include <string_view>
#include <vector>

namespace hotrow::cli {

using Cells = std::vector<std::string>;

// `text` itself if it is printable and cannot be taken for a quoted one. Otherwise it is quoted
// and, unlike in a message, never cut.
std::string Printable(std::string_view text);

// At least one line, each with as many cells as the first, in columns.
std::string Aligned(const std::vector<Cells>& lines);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_TEXT_LAYOUT_H_
