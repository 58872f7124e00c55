#ifndef HOTROW_SERVER_CLUSTER_CLUSTER_ENGINE_H_
#define HOTROW_SERVER_CLUSTER_CLUSTER_ENGINE_H_

#include <memory>

#include "common/cluster_backend.h"
#include "server/cluster/cluster_options.h"
#include "server/cluster/map_store.h"
#include "server/cluster/messages.h"
#include "server/cluster/node_view.h"
#include "server/engine/engine.h"

namespace hotrow::cluster {

// A directory's engine as a node of a cluster: what its server answers clients and other nodes
// from. Thread-safe.
class ClusterEngine : public engine::Engine, public ClusterBackend {
 public:
  // What Open would refuse, without touching the disk or the network.
  static absl::Status Validate(engine::EngineOptions engine_options, const ClusterOptions& options,
                               const Address& listening);

  static absl::StatusOr<std::unique_ptr<ClusterEngine>> Open(engine::EngineOptions engine_options,
                                                             const ClusterOptions& options,
                                                             const Address& listening,
                                                             std::unique_ptr<MapStore> map_store,
                                                             std::unique_ptr<Transport> transport);

  virtual absl::StatusOr<Reply> Answer(const Request& request) = 0;
  virtual absl::StatusOr<NodeView> View(ViewDetail detail) = 0;

  // As those of Node. Calls must still be answered during Leave.
  virtual bool AwaitsRebuild() = 0;
  virtual void Leave() = 0;
  virtual void Stop() = 0;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_CLUSTER_ENGINE_H_
