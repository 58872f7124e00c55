#include "common/net/metric_page.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <iterator>

namespace hotrow {

void MetricPage::Add(const std::string& name, const std::string& help, double value,
                     Labels labels) {
  using prometheus::MetricType;
  auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
  if (family == families_.end()) {
    const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
    family = families_.insert(family, {name, help, type, {}});
  }
  prometheus::ClientMetric& sample = family->metric.emplace_back();
  sample.label = std::move(labels);
  sample.counter.value = sample.gauge.value = value;
}

void MetricPage::Add(std::vector<prometheus::MetricFamily> families) {
  std::ranges::move(families, std::back_inserter(families_));
}

std::string MetricPage::Text() const { return prometheus::TextSerializer().Serialize(families_); }

}  // namespace hotrow
