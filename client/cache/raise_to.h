#ifndef HOTROW_CLIENT_CACHE_RAISE_TO_H_
#define HOTROW_CLIENT_CACHE_RAISE_TO_H_

#include <atomic>
#include <cstdint>

namespace hotrow::internal {

inline void RaiseTo(std::atomic<uint64_t>& number, uint64_t least) {
  uint64_t known = number;
  while (known < least && !number.compare_exchange_weak(known, least)) {
  }
}

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_RAISE_TO_H_
