#ifndef HOTROW_CLIENT_TRAIN_ROW_REF_H_
#define HOTROW_CLIENT_TRAIN_ROW_REF_H_

#include <cstdint>

namespace hotrow::internal {

// Numbers a row of a trainer's cache for as long as it is cached, wherever it lies.
using RowId = uint32_t;

// Kernels write these too.
struct alignas(16) RowRef {
  uint64_t key;
  RowId id;
  uint32_t table;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_REF_H_
