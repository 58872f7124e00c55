#ifndef HOTROW_COMMON_NET_LISTENER_H_
#define HOTROW_COMMON_NET_LISTENER_H_

#include <atomic>

#include "absl/status/statusor.h"
#include "common/address.h"
#include "common/unique_fd.h"

namespace hotrow {

struct Listener {
  // Port 0 takes any free one.
  static absl::StatusOr<Listener> Open(const Address& address);

  // Waits for a connection, and closes those that would take one of the process's last descriptors.
  // To end the wait with none, set `stopping` and then call Interrupt.
  UniqueFd Accept(const std::atomic<bool>& stopping) const;
  void Interrupt() const;

  UniqueFd socket;
  Address address;  // With the port that was taken.
  bool is_loopback = false;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_NET_LISTENER_H_
