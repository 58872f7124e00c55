#include "common/endpoint.h"

#include <netdb.h>
#include <poll.h>

#include <cstring>
#include <future>
#include <thread>

#include "common/status.h"

namespace hotrow {
namespace {

absl::StatusOr<std::vector<Endpoint>> GetEndpoints(const Address& address, int flags) {
  const addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  if (error != 0) {
    return Error(absl::StatusCode::kUnavailable, "cannot find host {}: {}", Quote(address.host),
                 gai_strerror(error));
  }
  std::vector<Endpoint> endpoints;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    endpoints.push_back({.length = entry->ai_addrlen});
    memcpy(&endpoints.back().storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(list);
  return endpoints;
}

// Returns an errno value.
int ConnectSocket(const UniqueFd& fd, Endpoint& endpoint, Deadline deadline) {
  if (!fd.valid()) return errno;
  if (connect(fd.get(), endpoint.get(), endpoint.length) != 0 && errno != EINPROGRESS) return errno;
  pollfd event = {fd.get(), POLLOUT};
  while (poll(&event, 1, deadline.next_check().remaining_ms()) <= 0) {
    if (deadline.expired()) return ETIMEDOUT;
  }
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &error, &length);

  // While a local server is down, TCP can connect a socket to itself on the server's port.
  Endpoint local = {.length = sizeof local.storage};
  getsockname(fd.get(), local.get(), &local.length);
  if (error != 0 || memcmp(&local.storage, &endpoint.storage, endpoint.length) != 0) return error;
  const linger reset = {.l_onoff = 1, .l_linger = 0};
  setsockopt(fd.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  return ECONNREFUSED;
}

}  // namespace

absl::StatusOr<std::vector<Endpoint>> ResolveAddress(const Address& address, Deadline deadline) {
  if (auto numeric = GetEndpoints(address, AI_NUMERICHOST); numeric.ok()) return numeric;
  std::packaged_task lookup([address] { return GetEndpoints(address, 0); });
  auto result = lookup.get_future();
  std::thread thread(std::move(lookup));
  if (deadline.Await(result)) {
    thread.join();
    return result.get();
  }
  thread.detach();
  return Error(absl::StatusCode::kUnavailable, "looking up host {} takes too long",
               Quote(address.host));
}

absl::StatusOr<UniqueFd> ConnectTo(const Address& address, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(std::vector<Endpoint> endpoints, ResolveAddress(address, deadline));
  int error = 0;
  for (Endpoint& endpoint : endpoints) {
    UniqueFd fd(socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    error = ConnectSocket(fd, endpoint, deadline);
    if (error == 0) return fd;
  }
  return Error(absl::StatusCode::kUnavailable, "cannot connect to {}: {}", address.ToString(),
               ErrnoText(error));
}

}  // namespace hotrow
