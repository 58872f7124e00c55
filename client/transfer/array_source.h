#ifndef HOTROW_CLIENT_TRANSFER_ARRAY_SOURCE_H_
#define HOTROW_CLIENT_TRANSFER_ARRAY_SOURCE_H_

#include <memory>
#include <string>
#include <vector>

#include "client/transfer/key_source.h"
#include "client/transfer/row_source.h"

namespace hotrow::transfer {

struct KeyedArray {
  std::unique_ptr<KeySource> keys;
  StoredArray rows;
};

// The rows of the parts, of which there is at least one, in turn. `keys` is for RowSource::keys.
SourceOr OpenArrays(std::vector<KeyedArray> parts, std::string keys);

// One array, with the keys of `key_file`, or its row numbers if that is empty.
SourceOr OpenArray(StoredArray rows, const std::string& key_file, const ImportOptions& options);

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_ARRAY_SOURCE_H_
