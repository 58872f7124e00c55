#include "server/engine/write_buffer.h"

#include <numeric>

#include "common/key_hash.h"
#include "tests/server/engine_fixture.h"

namespace hotrow::test {
namespace {

TEST(WriteBuffers, KeepRowsOfWholeCacheLinesBetweenOthers) {
  const auto buffer = Must(engine::WriteBuffer::Create(kMiB, 4));
  const std::vector<uint32_t> widths = {3, 16, 17, 128};
  std::vector<float> values(2048);
  std::iota(values.begin(), values.end(), 0);
  // Each round overwrites one row of the round before.
  for (Key first = 0; first < 20; first += 10) {
    std::vector<Key> keys(11);
    std::iota(keys.begin(), keys.end(), first);
    for (const uint32_t width : widths) buffer->Put(width, width, keys, &values[1], nullptr);
  }
  for (const uint32_t width : widths) {
    for (Key key = 0; key <= 20; ++key) {
      const float* const row = buffer->FindTable(width)->Find(HashKey(key)).value().row;
      EXPECT_TRUE(std::equal(row, row + width, &values[1 + (key < 10 ? key : key - 10) * width]))
          << "key " << key << " of width " << width;
    }
  }
}

}  // namespace
}  // namespace hotrow::test
