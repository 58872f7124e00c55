#ifndef HOTROW_SERVER_SERVICE_SERVER_H_
#define HOTROW_SERVER_SERVICE_SERVER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/address.h"
#include "server/cluster/cluster_options.h"
#include "server/cluster/etcd_login.h"
#include "server/cluster/map_store.h"
#include "server/engine/engine_options.h"
#include "server/service/security_options.h"
#include "server/service/work_limits.h"

namespace hotrow::service {

struct ServerOptions {
  engine::EngineOptions engine;
  Address listen = {"127.0.0.1", 7700};
  // Unset: 1,024, or as many as the budget allows. The file descriptors may allow fewer still.
  std::optional<uint32_t> max_connections;
  WorkLimits work;
  std::optional<cluster::ClusterOptions> cluster;  // Unset for a lone node.
  std::function<std::unique_ptr<cluster::MapStore>(std::vector<std::string> urls,
                                                   std::string cluster)>
      open_map_store;  // For a cluster.
  SecurityOptions security;
  std::optional<Address> http;    // For metrics, probes and the status page.
  cluster::EtcdLogin etcd_login;  // For whoever provides `open_map_store`.
};

// An engine behind the Thrift service, with a thread for each connection: a call is read, answered
// and written on one thread, and a slow one holds up no other connection.
class Server {
 public:
  // Takes the port first, so that clients queue up rather than fail while the store recovers.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  // Without a Stop before it, this is to the store like a crash.
  virtual ~Server() = default;

  virtual const Address& address() const = 0;

  // Of the status page, or empty.
  virtual std::string http_url() const = 0;

  // Reads the certificates and the token files again. After an error the old ones stay.
  virtual absl::Status Reload() = 0;

  // Whether a node of a cluster has met a corrupt file, and is to be stopped and started again. It
  // then gets its replicas anew.
  virtual bool AwaitsRebuild() = 0;

  // Hands over its shards, answers the calls in flight, hangs up, and flushes the store. Call it
  // once.
  virtual absl::Status Stop() = 0;
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_SERVER_H_
