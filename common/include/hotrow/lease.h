#ifndef HOTROW_LEASE_H_
#define HOTROW_LEASE_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace hotrow {

// A training job's right to be the only writer of some tables.
struct LeaseInfo {
  uint64_t token = 0;  // Tells one attempt at a job from another.
  std::string job;
  std::string holder;               // The host and the process that took it.
  std::vector<std::string> tables;  // Sorted.
  std::chrono::milliseconds duration{0};
  // Unless it is renewed. At 0 it has lapsed, and ends as soon as anybody else writes.
  std::chrono::milliseconds remaining{0};
};

}  // namespace hotrow

#endif  // HOTROW_LEASE_H_
