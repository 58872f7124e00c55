#ifndef HOTROW_SERVER_ENGINE_ENGINE_H_
#define HOTROW_SERVER_ENGINE_ENGINE_H_

#include <functional>
#include <memory>
#include <vector>

#include "common/training_backend.h"
#include "server/engine/engine_options.h"
#include "server/engine/replica_store.h"
#include "server/engine/write_origin.h"

namespace hotrow::engine {

class LocalEngine;

// What a server serves: a store of its own, or its part of a cluster's. Thread-safe. Destroying it
// without Close is like a crash.
class Engine : public TrainingBackend, public CatalogBackend {
 public:
  // Creates the store in a directory, or recovers it.
  static absl::StatusOr<std::unique_ptr<LocalEngine>> Open(EngineOptions options);

  CatalogBackend* catalog() final { return this; }
  CheckpointBackend* checkpoints() override = 0;

  virtual ClientId IssueClientId() = 0;

  // Write, for a request that may be a retry. Fails with Aborted if the client's id has expired.
  virtual absl::Status WriteOnce(const WriteOrigin& origin, std::span<const WritePart> parts,
                                 Deadline deadline) = 0;

  // The table that a request from outside refers to.
  virtual absl::StatusOr<TableInfo> Resolve(const TableInfo& table) = 0;
};

// One directory's tables in host memory and on SSD, and its log. An embedded store is one.
class LocalEngine : public Engine {
 public:
  // As it was opened with, but with nothing left unset.
  virtual const EngineOptions& options() const = 0;

  // The rest is for a node of a cluster, which writes through these instead.
  virtual ReplicaStore& replicas() = 0;
  virtual absl::StatusOr<std::unique_ptr<Proposal>> Propose(const WriteOrigin& origin,
                                                            std::span<const WritePart> parts) = 0;
  virtual absl::StatusOr<std::vector<std::unique_ptr<Proposal>>> ProposeLeaseChange(
      const LeaseChange& change, std::span<const storage::Shard> shards) = 0;
  virtual absl::StatusOr<uint64_t> CountShards(const TableInfo& table,
                                               std::span<const storage::Shard> shards,
                                               Deadline deadline) = 0;

  // Has rows expire in the shards that the node leads, by proposals that it hands to `write`. The
  // functions are called from another thread, until StopExpiring returns.
  virtual void StartExpiring(std::function<std::vector<bool>()> shards_led,
                             std::function<absl::Status(Proposal&, Deadline)> write) = 0;
  virtual void StopExpiring() = 0;
};

// The shards with these indexes, of `count`. No indexes means all.
absl::StatusOr<std::vector<storage::Shard>> ChooseShards(std::span<const uint32_t> indexes,
                                                         uint32_t count);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_ENGINE_H_
