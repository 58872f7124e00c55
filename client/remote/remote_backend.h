#ifndef HOTROW_CLIENT_REMOTE_REMOTE_BACKEND_H_
#define HOTROW_CLIENT_REMOTE_REMOTE_BACKEND_H_

#include <memory>
#include <string_view>

#include "common/cluster_backend.h"
#include "common/training_backend.h"
#include "hotrow/store.h"

namespace hotrow::internal {

// A server or a cluster. On a cluster a Write is all or nothing for each shard, not as a whole.
class RemoteBackend : public TrainingBackend {
 public:
  // The result lives as long as this. Fails with FailedPrecondition for a lone server.
  virtual absl::StatusOr<ClusterBackend*> AsCluster(Deadline deadline) = 0;
};

// Connects to one of the servers at "HOST:PORT[,HOST:PORT...]". The backend survives a fork.
absl::StatusOr<std::unique_ptr<Backend>> OpenRemote(std::string_view addresses,
                                                    const StoreOptions& options, Deadline deadline);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_REMOTE_REMOTE_BACKEND_H_
