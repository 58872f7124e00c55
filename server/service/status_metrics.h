#ifndef HOTROW_SERVER_SERVICE_STATUS_METRICS_H_
#define HOTROW_SERVER_SERVICE_STATUS_METRICS_H_

#include <string>

#include "common/net/metric_page.h"
#include "server/cluster/node_view.h"

namespace hotrow::service {

// `node` is the server's name, if it is in a cluster.
void AddViewMetrics(const cluster::NodeView& view, const std::string& node, MetricPage& page);

// The process's memory and descriptors, and the room on the disk that has `directory`.
void AddMachineMetrics(const std::string& directory, MetricPage& page);

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_STATUS_METRICS_H_
