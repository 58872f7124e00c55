#ifndef HOTROW_SERVER_SERVICE_STATUS_PAGE_H_
#define HOTROW_SERVER_SERVICE_STATUS_PAGE_H_

#include <string>

#include "hotrow/store_status.h"

namespace hotrow::service {

// One HTML page that needs no other resource and runs no script. `server` is who shows it.
std::string StatusPage(const StoreStatus& status, const std::string& server);

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_STATUS_PAGE_H_
