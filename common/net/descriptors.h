// How a process's file descriptors are shared out. Connections that others make take half of them
// at most, so that the store can always open its files.

#ifndef HOTROW_COMMON_NET_DESCRIPTORS_H_
#define HOTROW_COMMON_NET_DESCRIPTORS_H_

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>

namespace hotrow {

struct DescriptorShares {
  // By the limit as it is now.
  static DescriptorShares OfProcess() {
    rlimit files = {};
    getrlimit(RLIMIT_NOFILE, &files);
    return {files.rlim_cur};
  }

  uint64_t for_http() const { return std::clamp<uint64_t>(limit / 16, 1, 64); }
  uint64_t for_peers() const { return std::min<uint64_t>(limit / 8, 512); }
  uint64_t for_clients() const { return limit / 2 - for_http() - for_peers(); }

  // The store may need more than its half. The kernel hands out the lowest free number, so if no
  // connection keeps one from here on, the last eighth is the store's whatever it has already.
  uint64_t first_reserved() const { return limit - limit / 8; }

  uint64_t limit = 0;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_NET_DESCRIPTORS_H_
