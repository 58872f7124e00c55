#ifndef HOTROW_BENCH_LOOPBACK_PAIR_H_
#define HOTROW_BENCH_LOOPBACK_PAIR_H_

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "bench/workload.h"
#include "common/endpoint.h"
#include "common/net/listener.h"

namespace hotrow::bench {

// Both ends of a blocking TCP connection.
struct LoopbackPair {
  LoopbackPair() {
    const Listener listener = Checked(Listener::Open({"127.0.0.1", 0}));
    client = Checked(ConnectTo(listener.address, Deadline::After(std::chrono::seconds(10))));
    server = UniqueFd(accept(listener.socket.get(), nullptr, nullptr));
    const int on = 1;
    for (const int fd : {client.get(), server.get()}) {
      fcntl(fd, F_SETFL, 0);
      setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
  }

  UniqueFd client;
  UniqueFd server;
};

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_LOOPBACK_PAIR_H_
