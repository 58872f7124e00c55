#ifndef HOTROW_CLIENT_TRANSFER_TEXT_CELLS_H_
#define HOTROW_CLIENT_TRANSFER_TEXT_CELLS_H_

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "hotrow/key.h"

namespace hotrow::transfer {

// Without the spaces around it, be they tabs or no-break spaces.
std::string_view Trimmed(std::string_view cell);

// With a decimal point or a decimal comma, a plus or a typographic minus. It may be infinite or
// NaN.
std::optional<double> NumberIn(std::string_view cell);

// Whether its first character is a digit, but for a sign.
bool StartsLikeANumber(std::string_view cell);

// Whether a line's first cell starts with "# ". A spreadsheet's #N/A does not.
inline bool IsComment(std::string_view cell) { return cell.starts_with("# "); }

bool IsUtf8(std::string_view text);

// As ParseKey, and also a whole number that was saved as a float without losing digits.
absl::StatusOr<Key> ReadKeyCell(std::string_view cell);

// Reads the values of one file. They may have decimal points or decimal commas but not both, since
// one of the two would then separate thousands.
class ValueReader {
 public:
  // An error goes on from the cell's place.
  absl::Status Read(std::string_view cell, float& value);

 private:
  char decimal_mark_ = 0;  // The first that was seen.
};

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_TEXT_CELLS_H_
