// The C++ side of lookups.py, which loads it with ctypes.

#include "hotrow/hotrow.h"

// Looks up `batches` batches of `size` keys in table "t", each into `rows`. The store stays open.
extern "C" bool LookUpBatches(const char* target, int batches, int size, const hotrow::Key* keys,
                              float* rows) {
  static const hotrow::Table table = hotrow::Store::Open(target).value().GetTable("t").value();
  const size_t count = size;
  for (int batch = 0; batch < batches; ++batch) {
    if (!table.Lookup({keys + batch * count, count}, {rows, count * table.dim()}).ok())
      return false;
  }
  return true;
}
