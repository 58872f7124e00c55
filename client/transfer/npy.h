#ifndef HOTROW_CLIENT_TRANSFER_NPY_H_
#define HOTROW_CLIENT_TRANSFER_NPY_H_

#include <span>
#include <string>
#include <string_view>

#include "client/transfer/stored_array.h"

namespace hotrow::transfer {

bool IsNpy(const InputFile& file);

// An array of integers with one key to a row.
absl::StatusOr<StoredArray> ReadNpyKeys(const SharedFile& file);

// What goes before the numbers. Its length is the same for every shape of one or two axes.
std::string NpyHeader(std::string_view descr, std::span<const uint64_t> shape);

// The two files of an export cannot be replaced in one step. So each is first renamed to its
// `next` name, the rows first, and then to its own, the rows first again. The rename of the rows is
// what counts: from then on `next_keys` is alone, and belongs to them.
struct NpyPair {
  // For "items.npy" the keys are in "items.keys.npy".
  explicit NpyPair(const std::string& path);

  bool KeysAreLate() const;

  std::string rows;
  std::string keys;
  std::string next_rows;
  std::string next_keys;
};

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_NPY_H_
