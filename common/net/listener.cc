#include "common/net/listener.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <thread>
#include <utility>

#include "common/endpoint.h"
#include "common/logging.h"
#include "common/net/descriptors.h"
#include "common/status.h"

namespace hotrow {

absl::StatusOr<Listener> Listener::Open(const Address& address) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints,
                          ResolveAddress(address, Deadline::After(std::chrono::seconds(30))));
  int error = 0;
  for (Endpoint endpoint : endpoints) {
    UniqueFd fd(::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;  // Lets a server restart while its old connections are still closing.
    if (!fd.valid() || setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(fd.get(), endpoint.get(), endpoint.length) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
        getsockname(fd.get(), endpoint.get(), &endpoint.length) != 0) {
      error = errno;
      if (error == EADDRINUSE) break;  // Clients would reach whoever has it.
      continue;
    }
    if (endpoint.storage.ss_family == AF_INET6) {
      const auto& bound = *reinterpret_cast<const sockaddr_in6*>(endpoint.get());
      return Listener{std::move(fd),
                      {address.host, ntohs(bound.sin6_port)},
                      IN6_IS_ADDR_LOOPBACK(&bound.sin6_addr) != 0};
    }
    const auto& bound = *reinterpret_cast<const sockaddr_in*>(endpoint.get());
    return Listener{std::move(fd),
                    {address.host, ntohs(bound.sin_port)},
                    ntohl(bound.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET};
  }
  return Error(absl::StatusCode::kFailedPrecondition, "cannot listen on {}: {}", address.ToString(),
               ErrnoText(error));
}

UniqueFd Listener::Accept(const std::atomic<bool>& stopping) const {
  for (bool failing = false; !stopping;) {
    UniqueFd fd(accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const int error = errno;
    if (fd.valid()) {
      const DescriptorShares shares = DescriptorShares::OfProcess();
      if (std::cmp_less(fd.get(), shares.first_reserved())) return fd;
      if (std::exchange(failing, true)) continue;
      LogWarning(
          fmt::format("closing new connections, since nearly all {} file descriptors are in use: "
                      "raise `ulimit -n`",
                      shares.limit));
      continue;
    }
    if (stopping || error == EINTR || error == ECONNABORTED) continue;
    if (!std::exchange(failing, true)) LogWarning("cannot accept connections: " + ErrnoText(error));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return {};
}

void Listener::Interrupt() const { shutdown(socket.get(), SHUT_RDWR); }

}  // namespace hotrow
