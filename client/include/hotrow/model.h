#ifndef HOTROW_MODEL_H_
#define HOTROW_MODEL_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/cache.h"
#include "hotrow/call_options.h"
#include "hotrow/table_spec.h"

namespace hotrow {

namespace internal {
class ModelFollower;
}

// A group of tables that are served together.
struct ModelVersion {
  bool operator==(const ModelVersion&) const = default;

  uint64_t number = 0;  // From 1. A model never uses one twice.
  std::chrono::sys_time<std::chrono::milliseconds> published;
  // The store's tables by their roles, which are the names that lookups use.
  std::map<std::string, std::string> tables;
  // The publisher's own, such as where the dense weights are. UTF-8.
  std::map<std::string, std::string> metadata;
};

struct ModelInfo {
  std::string name;
  uint64_t live = 0;                   // The number of one of the versions.
  std::vector<ModelVersion> versions;  // The oldest first. Their tables cannot be dropped.
};

struct PublishOptions {
  std::map<std::string, std::string> metadata;
  uint32_t keep = 3;               // Versions, with the new one. Older ones are forgotten.
  std::optional<Seconds> timeout;  // Unset: the store's.
};

struct RollbackOptions {
  std::optional<uint64_t> to;      // Any version that is kept. Unset: the one before the live one.
  std::optional<Seconds> timeout;  // Unset: the store's.
};

struct ModelCacheOptions {
  // size_bytes is for two versions, which get half each, and so must be at least 128 KiB.
  CacheOptions cache;
  Seconds poll_interval{0.5};  // How often the store is asked for the live version.
};

// One version of a model with its cache. Whatever is published or switched meanwhile, lookups in
// that cache give this version's rows. A cheap handle. Thread-safe.
//
// Let go of it, and of copies of its cache, after a switch: the next version needs their memory.
class ServedModel {
 public:
  const ModelVersion& version() const { return facts_->version; }
  // By role.
  const std::map<std::string, TableInfo>& tables() const { return facts_->tables; }
  // It knows the tables by their roles.
  const Cache& cache() const { return cache_; }

 private:
  friend class internal::ModelFollower;
  struct Facts {
    ModelVersion version;
    std::map<std::string, TableInfo> tables;
  };
  ServedModel(std::shared_ptr<const Facts> facts, Cache cache)
      : facts_(std::move(facts)), cache_(std::move(cache)) {}

  std::shared_ptr<const Facts> facts_;
  Cache cache_;
};

struct ModelCacheStatus {
  uint64_t current = 0;  // The version that Current gives.
  uint64_t live = 0;     // The one that the store last named.
  // The live one, once it is warm and until it is switched to.
  std::optional<ModelVersion> next;
  // What keeps the worker from hearing of the live version or from preparing it, or empty.
  std::string problem;
};

// A worker's caches for one model. In the background it learns of a publish or a rollback and warms
// that version with the keys in use. The application then says when to switch.
//
// A cheap handle: copies share the caches. Thread-safe.
class ModelCache {
 public:
  // Take it once for a request, and make all of the request's lookups in its cache.
  absl::StatusOr<ServedModel> Current() const;

  // Waits until another version is live and warm. Fails with DeadlineExceeded if none is in time.
  absl::StatusOr<ModelVersion> AwaitNext(const CallOptions& options = {}) const;

  // Makes that version the current one, at once, and returns it. Fails with Aborted if the worker
  // has heard of a later publish or rollback.
  absl::StatusOr<ServedModel> Switch(const ModelVersion& next) const;

  absl::StatusOr<ModelCacheStatus> GetStatus() const;

 private:
  friend class Store;
  explicit ModelCache(std::shared_ptr<internal::ModelFollower> follower)
      : follower_(std::move(follower)) {}

  std::shared_ptr<internal::ModelFollower> follower_;
};

}  // namespace hotrow

#endif  // HOTROW_MODEL_H_
