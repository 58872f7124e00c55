#ifndef HOTROW_CLI_SERVICE_MANAGER_H_
#define HOTROW_CLI_SERVICE_MANAGER_H_

#include <string_view>

namespace hotrow::cli {

// Sends a state such as "READY=1" to systemd, if that has started this process.
void TellServiceManager(std::string_view state);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_SERVICE_MANAGER_H_
