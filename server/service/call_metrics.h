#ifndef HOTROW_SERVER_SERVICE_CALL_METRICS_H_
#define HOTROW_SERVER_SERVICE_CALL_METRICS_H_

#include <prometheus/histogram.h>

#include <array>
#include <atomic>
#include <deque>

#include "absl/status/status.h"
#include "common/deadline.h"
#include "common/net/metric_page.h"
#include "server/service/methods.h"

namespace hotrow::service {

// How long a server's calls take, and how they end. Thread-safe.
class CallMetrics {
 public:
  CallMetrics();

  // `method` is one of AllMethods.
  void Record(const Method& method, absl::StatusCode code, Deadline::Clock::duration time);
  void AddTo(MetricPage& page) const;

 private:
  static constexpr size_t kCodes = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;

  std::deque<prometheus::Histogram> seconds_;
  std::array<std::atomic<uint64_t>, kCodes> failures_{};
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_CALL_METRICS_H_
