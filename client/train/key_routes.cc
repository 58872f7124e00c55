#include "client/train/key_routes.h"

#include "common/key_hash.h"

namespace hotrow::internal {

absl::StatusOr<KeyRoutes> KeyRoutes::Of(TrainDevice& device, const Distinct& batch, uint32_t ranks,
                                        StreamHandle stream, Deadline deadline) {
  std::vector<Key> keys(batch.keys.size());
  HOTROW_RETURN_IF_ERROR(
      device.Copy(keys.data(), batch.keys.data(), batch.keys.size_bytes(), stream, deadline));
  return KeyRoutes(keys, batch.table_ends, ranks);
}

KeyRoutes::KeyRoutes(std::span<const Key> keys, std::span<const uint32_t> table_ends,
                     uint32_t ranks)
    : shares_(ranks), numbers_(ranks), keys_(keys.size()) {
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    shares_[rank].keys.reserve(keys_ / ranks * 9 / 8);
    numbers_[rank].reserve(keys_ / ranks * 9 / 8);
  }
  uint32_t number = 0;
  for (const uint32_t end : table_ends) {
    for (; number < end; ++number) {
      const uint32_t owner = ShardOfHash(HashKey(keys[number]), ranks);
      shares_[owner].keys.push_back(keys[number]);
      numbers_[owner].push_back(number);
    }
    for (KeyShare& share : shares_) share.table_ends.push_back(share.keys.size());
  }
}

std::vector<float*> KeyRoutes::Addresses(std::span<float* const> starts,
                                         std::span<const uint32_t> widths) const {
  std::vector<float*> addresses(keys_);
  for (size_t rank = 0; rank < shares_.size(); ++rank) {
    const auto place = [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
      for (uint32_t i = begin; i < end; ++i, at += widths[table]) {
        addresses[numbers_[rank][i]] = starts[rank] + at;
      }
    };
    LayOutShare(shares_[rank].table_ends, widths, place);
  }
  return addresses;
}

}  // namespace hotrow::internal
