#ifndef HOTROW_SERVER_SERVICE_WORK_LIMITS_H_
#define HOTROW_SERVER_SERVICE_WORK_LIMITS_H_

#include <chrono>
#include <cstdint>

namespace hotrow::service {

struct WorkLimits {
  uint32_t max_lookups = 0;  // That run at once. 0: four for each core, and at least 16.
  // Writes mostly wait for the log and for backups, and those that wait together commit together.
  uint32_t max_writes = 64;
  uint32_t max_waiting = 256;  // Of each kind, beyond those that may run.
  // Within a frame, while other calls may be waiting for what the client holds.
  std::chrono::milliseconds max_silence = std::chrono::seconds(1);
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_WORK_LIMITS_H_
