#include "client/train/gloo_network.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <memory>
#include <optional>

#include "common/endpoint.h"
#include "common/environment.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

std::string IpOf(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t length =
      address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool IsLoopbackIp(std::string_view ip) { return ip.starts_with("127.") || ip == "::1"; }

// All ranks must use one family, so IPv4 comes first.
absl::StatusOr<std::string> IpOfInterface(std::string_view name) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) {
    return Error(absl::StatusCode::kUnavailable, "cannot list the network interfaces: {}",
                 ErrnoText(errno));
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      const sockaddr* const address = entry->ifa_addr;
      if (address != nullptr && address->sa_family == family && name == entry->ifa_name) {
        return IpOf(address);
      }
    }
  }
  return Invalid("GLOO_SOCKET_IFNAME names {}, which is no network interface with an address here",
                 Quote(name));
}

// Connecting a datagram socket only looks up the route.
absl::StatusOr<std::string> IpTowards(std::string_view host, Deadline deadline) {
  constexpr uint16_t kAnyPort = 9;
  HOTROW_ASSIGN_OR_RETURN(std::vector<Endpoint> endpoints,
                          ResolveAddress({std::string(host), kAnyPort}, deadline));
  int error = 0;
  for (const int family : {AF_INET, AF_INET6}) {
    for (Endpoint& endpoint : endpoints) {
      if (endpoint.storage.ss_family != family) continue;
      const UniqueFd fd(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
      Endpoint local = {.length = sizeof local.storage};
      if (fd.valid() && connect(fd.get(), endpoint.get(), endpoint.length) == 0 &&
          getsockname(fd.get(), local.get(), &local.length) == 0) {
        return IpOf(local.get());
      }
      error = errno;
    }
  }
  return Error(absl::StatusCode::kUnavailable, "there is no route to {}: {}", Quote(host),
               ErrnoText(error));
}

absl::StatusOr<std::string> ChooseIp(std::string_view store_host, Deadline deadline) {
  // PyTorch takes a list.
  if (const std::string names = EnvironmentVariable("GLOO_SOCKET_IFNAME"); !names.empty()) {
    return IpOfInterface(names.substr(0, names.find(',')));
  }
  const std::string variable = EnvironmentVariable("MASTER_ADDR");
  const std::string_view master = variable;
  for (const auto& [what, host] :
       {std::pair("the store's host", store_host), std::pair("MASTER_ADDR", master)}) {
    if (host.empty()) continue;
    absl::StatusOr<std::string> ip = IpTowards(host, deadline);
    if (!ip.ok()) return Annotate(ip.status(), what);
    if (!IsLoopbackIp(*ip)) return ip;
  }
  return "127.0.0.1";
}

}  // namespace

RankNetwork LoopbackNetwork() {
  RankNetwork network = {.ip = "127.0.0.1", .is_loopback = true};
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  network.host = host.data();

  // Containers that share a network may differ in their host names, so those count only without
  // /proc.
  network.identity = network.host;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> network.identity;
  struct stat space = {};
  stat("/proc/thread-self/ns/net", &space);
  network.identity += fmt::format("/{}", space.st_ino);
  return network;
}

std::string LauncherAddress() {
  const std::string host = EnvironmentVariable("MASTER_ADDR");
  const std::string address = fmt::format("{}:{}", host, EnvironmentVariable("MASTER_PORT"));
  // By default torchrun gives the same loopback address and port on every host.
  const bool is_local = host == "localhost" || IsLoopbackIp(host);
  return is_local ? fmt::format("{} on {}", address, LoopbackNetwork().identity) : address;
}

absl::StatusOr<RankNetwork> ChooseRankNetwork(std::string_view store_host, Deadline deadline) {
  RankNetwork network = LoopbackNetwork();
  HOTROW_ASSIGN_OR_RETURN(network.ip, ChooseIp(store_host, deadline));
  network.is_loopback = IsLoopbackIp(network.ip);
  return network;
}

}  // namespace hotrow::internal
