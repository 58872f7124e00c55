#ifndef HOTROW_COMMON_NET_METRIC_PAGE_H_
#define HOTROW_COMMON_NET_METRIC_PAGE_H_

#include <prometheus/metric_family.h>

#include <string>
#include <vector>

namespace hotrow {

// Metrics whose values are known at the time of a scrape. Samples of one name may be added in any
// order. A name that ends in _total is a counter's, and any other a gauge's.
class MetricPage {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  static constexpr char kContentType[] = "text/plain; version=0.0.4; charset=utf-8";

  void Add(const std::string& name, const std::string& help, double value, Labels labels = {});
  void Add(std::vector<prometheus::MetricFamily> families);

  // In Prometheus's text format.
  std::string Text() const;

 private:
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_NET_METRIC_PAGE_H_
