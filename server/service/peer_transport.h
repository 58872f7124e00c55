#ifndef HOTROW_SERVER_SERVICE_PEER_TRANSPORT_H_
#define HOTROW_SERVER_SERVICE_PEER_TRANSPORT_H_

#include <memory>

#include "server/cluster/messages.h"
#include "server/service/guard.h"

namespace hotrow::service {

// Requests to other nodes over Thrift, on connections that are kept for later ones. A guard gives
// the credentials, and must outlive it.
std::unique_ptr<cluster::Transport> MakePeerTransport(const Guard* guard = nullptr);

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_PEER_TRANSPORT_H_
