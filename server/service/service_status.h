#ifndef HOTROW_SERVER_SERVICE_SERVICE_STATUS_H_
#define HOTROW_SERVER_SERVICE_SERVICE_STATUS_H_

#include "hotrow/store_status.h"
#include "server/service/guard.h"
#include "server/service/work_queue.h"

namespace hotrow::service {

// Completes an engine's status with what only the server around it knows. `guard` may be null.
inline void AddServiceStatus(const WorkQueue& queue, const Guard* guard, StoreStatus& status) {
  queue.AddCountsTo(status.overload);
  if (guard != nullptr) guard->AddProblemTo(status);
}

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_SERVICE_STATUS_H_
