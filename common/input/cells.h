// The cells of a table of text, as people and their spreadsheets write them.

#ifndef HOTROW_COMMON_INPUT_CELLS_H_
#define HOTROW_COMMON_INPUT_CELLS_H_

#include <optional>
#include <string>
#include <string_view>

namespace hotrow {

// Without the spaces around it, be they tabs or no-break spaces.
std::string_view Trimmed(std::string_view cell);

// A number with a decimal comma, a plus or a typographic minus, as from_chars wants it.
std::string PlainSpelling(std::string_view cell);

// In any of those spellings. It may be infinite or NaN.
std::optional<double> NumberIn(std::string_view cell);

// Whether it is empty, or what a data frame or a spreadsheet writes for a value that it lacks.
bool IsMissing(std::string_view cell);

}  // namespace hotrow

#endif  // HOTROW_COMMON_INPUT_CELLS_H_
