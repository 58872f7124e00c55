#ifndef HOTROW_SERVER_SERVICE_MONITOR_H_
#define HOTROW_SERVER_SERVICE_MONITOR_H_

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/net/http_server.h"
#include "server/cluster/node_view.h"
#include "server/service/call_metrics.h"
#include "server/service/guard.h"

namespace hotrow::service {

// What a server shows over HTTP: metrics, probes and the status page. It answers from before the
// store is open until after it has closed. Thread-safe.
class Monitor {
 public:
  // An open store.
  struct Subject {
    std::function<absl::StatusOr<cluster::NodeView>(cluster::ViewDetail)> view;
    std::function<absl::StatusOr<StoreStatus>()> status;  // Of the whole cluster, if there is one.
    std::function<size_t()> connections;
  };

  // `name` is the node's, or a lone server's address. The guard must outlive this.
  Monitor(Listener listener, Guard& guard, std::string name, std::string directory);

  std::string url() const;
  CallMetrics& calls() { return calls_; }

  void Watch(Subject subject);
  // From now on the server is not ready.
  void NoteStopping() { stopping_ = true; }
  // Returns when the subject is no longer in use.
  void LetGo();

 private:
  HttpResponse Answer(const HttpRequest& request);
  absl::Status CheckOpen() const ABSL_SHARED_LOCKS_REQUIRED(subject_mutex_);
  absl::Status CheckReady(const cluster::NodeView& view) const;
  absl::StatusOr<HttpResponse> Readiness() ABSL_SHARED_LOCKS_REQUIRED(subject_mutex_);
  absl::StatusOr<HttpResponse> Page() ABSL_SHARED_LOCKS_REQUIRED(subject_mutex_);
  HttpResponse Metrics() ABSL_SHARED_LOCKS_REQUIRED(subject_mutex_);
  absl::StatusOr<cluster::NodeView> ViewForMetrics() ABSL_SHARED_LOCKS_REQUIRED(subject_mutex_);

  Guard& guard_;
  const std::string name_;
  const std::string directory_;
  CallMetrics calls_;
  std::atomic<bool> stopping_{false};

  SharedMutex subject_mutex_;
  std::optional<Subject> subject_ ABSL_GUARDED_BY(subject_mutex_);

  // Estimates read the SSD for every table, so scrapes reuse them for a while.
  Mutex rows_mutex_;
  std::map<uint64_t, uint64_t> rows_ ABSL_GUARDED_BY(rows_mutex_);  // By generation.
  Deadline rows_due_ ABSL_GUARDED_BY(rows_mutex_) = Deadline::After({});

  HttpServer http_;
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_MONITOR_H_
