#ifndef HOTROW_SERVER_SERVICE_CONNECTION_H_
#define HOTROW_SERVER_SERVICE_CONNECTION_H_

#include <atomic>
#include <string>

#include "server/cluster/cluster_engine.h"
#include "server/service/call_metrics.h"
#include "server/service/handler.h"
#include "thrift/framed_socket.h"

namespace hotrow::service {

// What a connection is answered from.
struct Served {
  engine::Engine& engine;
  cluster::ClusterEngine* node;  // The same, or null on a lone node.
  Gates& gates;
  const std::atomic<bool>& stopping;
  std::string refusal;  // If not empty, only other nodes are served, and a client is told this.
  Guard* guard = nullptr;
  CallMetrics* metrics = nullptr;
};

// Answers a client's or another node's calls, one after another, until the server is `stopping`, or
// the client hangs up, stalls within a call, or sends something that is not a call, which it is
// then told. Where TLS or a token is needed, a client has a few seconds to come up with them, and
// where only nodes are served, to call as one.
void ServeConnection(const wire::Channel& channel, const Served& served);

// Tells a client, in place of any reply, why it should try again later.
void TurnAway(const wire::Channel& channel, const std::string& reason);

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_CONNECTION_H_
