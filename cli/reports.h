// What commands report, as text for people or as JSON. docs/command-line.md has the JSON shapes.

#ifndef HOTROW_CLI_REPORTS_H_
#define HOTROW_CLI_REPORTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "hotrow/checkpoint.h"
#include "hotrow/cluster.h"
#include "hotrow/key.h"
#include "hotrow/lease.h"
#include "hotrow/model.h"
#include "hotrow/store_status.h"
#include "hotrow/table_spec.h"
#include "hotrow/transfer.h"

namespace hotrow::cli {

struct TableListReport {
  std::vector<TableInfo> tables;
};

struct TableReport {
  TableInfo info;
  std::optional<uint64_t> rows;
};

struct RowsReport {
  TableInfo table;
  std::vector<std::string> typed_keys;
  std::vector<Key> keys;
  std::vector<float> rows;
  std::vector<uint8_t> found;  // Only JSON shows it.
};

struct TransferReport {
  TransferResult result;
  std::string path;
  bool imported = false;  // If not, exported.
};

struct ModelReport {
  ModelInfo model;
};

struct ModelListReport {
  std::vector<ModelInfo> models;
};

struct CheckpointReport {
  enum class Deed : uint8_t { kCreated, kRestored, kVerified, kDeleted };

  Deed deed = Deed::kCreated;
  CheckpointInfo info;  // Of one that was deleted, only the name.
};

struct CheckpointListReport {
  std::vector<CheckpointInfo> checkpoints;
};

struct LeasesReport {
  std::vector<LeaseInfo> leases;
  bool broken = false;
};

struct StatusReport {
  std::string target;
  StoreStatus status;
  bool all_shards = false;  // Whether text lists a cluster's sound shards too.
};

// Of a rebalance or a drain. Text lists the moves only for a dry run, as a real one begins with
// PlanAsText.
struct MovesReport {
  std::optional<std::string> drained_node;
  bool dry_run = false;
  RebalanceResult result;
};

struct NodeReport {
  std::string node;
  bool removed = false;  // If not, it has been undrained.
};

struct VerifyReport {
  VerifyResult result;
};

struct RecoveryReport {
  bool dry_run = false;
  Recovery recovery;
};

std::string AsText(const TableListReport& report);
std::string AsText(const TableReport& report);
std::string AsText(const RowsReport& report);
std::string AsText(const TransferReport& report);
std::string AsText(const ModelReport& report);
std::string AsText(const ModelListReport& report);
std::string AsText(const CheckpointReport& report);
std::string AsText(const CheckpointListReport& report);
std::string AsText(const LeasesReport& report);
std::string AsText(const StatusReport& report);
std::string AsText(const MovesReport& report);
std::string AsText(const NodeReport& report);
std::string AsText(const VerifyReport& report);
std::string AsText(const RecoveryReport& report);

// Parts of the above.
std::string PlanAsText(const RebalanceResult& plan);
std::string ClusterAsText(const ClusterStatus& cluster, bool all_shards);
// With those of the store's `problems` that are not the cluster's own.
std::string FindingsAsText(const ClusterStatus& cluster, const std::vector<std::string>& problems);

std::string AsJson(const TableListReport& report);
std::string AsJson(const TableReport& report);
std::string AsJson(const RowsReport& report);
std::string AsJson(const TransferReport& report);
std::string AsJson(const ModelReport& report);
std::string AsJson(const ModelListReport& report);
std::string AsJson(const CheckpointReport& report);
std::string AsJson(const CheckpointListReport& report);
std::string AsJson(const LeasesReport& report);
std::string AsJson(const StatusReport& report);
std::string AsJson(const MovesReport& report);
std::string AsJson(const NodeReport& report);
std::string AsJson(const VerifyReport& report);
std::string AsJson(const RecoveryReport& report);

template <typename Report>
std::string Render(const Arguments& arguments, const Report& report) {
  return arguments.Has("--json") ? AsJson(report) : AsText(report);
}

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_REPORTS_H_
