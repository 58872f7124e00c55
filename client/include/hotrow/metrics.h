#ifndef HOTROW_METRICS_H_
#define HOTROW_METRICS_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "hotrow/cache.h"
#include "hotrow/trainer.h"

namespace hotrow {

class HttpServer;

// A worker's caches and trainers, by names of the user's choice, which are as those of tables.
struct WorkerStats {
  std::map<std::string, CacheStats> caches;
  std::map<std::string, TrainerStats> trainers;
};

// In Prometheus's text format, for an application that has an endpoint of its own.
absl::StatusOr<std::string> MetricsText(const WorkerStats& stats);

// Serves a worker's metrics at /metrics, over plain HTTP and to anybody, until it is destroyed.
class MetricsServer {
 public:
  // `listen` is HOST:PORT, where port 0 takes a free one. `collect` is called for each scrape, from
  // other threads and maybe from several at once.
  static absl::StatusOr<MetricsServer> Start(std::string_view listen,
                                             std::function<WorkerStats()> collect);

  // HOST:PORT.
  std::string address() const;

 private:
  explicit MetricsServer(std::shared_ptr<HttpServer> server) : server_(std::move(server)) {}

  std::shared_ptr<HttpServer> server_;
};

}  // namespace hotrow

#endif  // HOTROW_METRICS_H_
