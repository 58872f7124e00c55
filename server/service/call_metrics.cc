#include "server/service/call_metrics.h"

namespace hotrow::service {

CallMetrics::CallMetrics() {
  const prometheus::Histogram::BucketBoundaries bounds = {
      0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
      0.05,    0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30};
  while (seconds_.size() < AllMethods().size()) seconds_.emplace_back(bounds);
}

void CallMetrics::Record(const Method& method, absl::StatusCode code,
                         Deadline::Clock::duration time) {
  seconds_[&method - AllMethods().data()].Observe(std::chrono::duration<double>(time).count());
  if (code != absl::StatusCode::kOk) ++failures_.at(static_cast<size_t>(code));
}

void CallMetrics::AddTo(MetricPage& page) const {
  prometheus::MetricFamily times = {"hotrow_call_duration_seconds",
                                    "From a call's first byte until its reply has been sent.",
                                    prometheus::MetricType::Histogram,
                                    {}};
  for (size_t i = 0; i < seconds_.size(); ++i) {
    prometheus::ClientMetric sample = seconds_[i].Collect();
    const Method& method = AllMethods()[i];
    const bool has_rows = method.work == Work::kLookup || method.work == Work::kWrite;
    if (sample.histogram.sample_count == 0 && !has_rows) continue;
    sample.label = {{"method", std::string(method.name)}};
    times.metric.push_back(std::move(sample));
  }
  page.Add({std::move(times)});
  // Zeros too, or a query for an increase would miss the first failure.
  for (size_t code = 1; code < kCodes; ++code) {
    page.Add("hotrow_call_failures_total", "Calls that were answered with an error.",
             static_cast<double>(failures_[code]),
             {{"code", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}});
  }
}

}  // namespace hotrow::service
