#ifndef HOTROW_COMMON_RESIDENT_MEMORY_H_
#define HOTROW_COMMON_RESIDENT_MEMORY_H_

#include <unistd.h>

#include <cstdint>
#include <fstream>

namespace hotrow {

// Of this process. 0 if the system does not say.
inline uint64_t ResidentBytes() {
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_RESIDENT_MEMORY_H_
