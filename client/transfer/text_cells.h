#ifndef HOTROW_CLIENT_TRANSFER_TEXT_CELLS_H_
#define HOTROW_CLIENT_TRANSFER_TEXT_CELLS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "common/input/cells.h"
#include "hotrow/key.h"
#include "hotrow/transfer.h"

namespace hotrow::transfer {

// Whether its first character is a digit, but for a sign.
bool StartsLikeANumber(std::string_view cell);

// Whether a line's first cell starts with "# ". A spreadsheet's #N/A does not.
inline bool IsComment(std::string_view cell) { return cell.starts_with("# "); }

// Whether the name of a column, a tensor or a file ends in the word "key" or "id", or its plural.
bool NamesAKey(std::string_view name);

// As ParseKey, and also a whole number that was saved as a float without losing digits.
absl::StatusOr<Key> ReadKeyCell(std::string_view cell);

// Makes the keys of one file, as text keys or as numbers.
class KeyReader {
 public:
  KeyReader(bool text_keys, const ImportOptions& options);

  bool text_keys() const { return text_keys_; }
  // An error goes on from the cell's place.
  absl::StatusOr<Key> Read(std::string_view cell) const;

 private:
  bool text_keys_;
  bool takes_any_bytes_;
};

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
