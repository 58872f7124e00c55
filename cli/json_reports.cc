// Keys and seeds are strings here, since many readers hold every JSON number in a double.

#include <fmt/core.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cli/reports.h"

namespace hotrow::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string AsLine(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

// The double that prints like `value`: 0.1 rather than 0.10000000149011612.
double WithFewestDigits(float value) {
  const double shortest = std::strtod(fmt::format("{}", value).c_str(), nullptr);
  return static_cast<float>(shortest) == value ? shortest : value;
}

Json WithSpec(Json json, const TableSpec& spec) {
  for (const SpecField& field : DescribeSpec(spec)) {
    if (!field.in_use) continue;
    const bool is_number = field.is_number && field.name != "seed";
    json[field.name] = is_number ? Json::parse(field.value, nullptr, false) : Json(field.value);
  }
  return json;
}

Json TableAsJson(const TableInfo& table) {
  return WithSpec({{"name", table.name}, {"generation", table.generation}}, table.spec);
}

template <typename Item, typename Convert>
Json ListAsJson(const std::vector<Item>& items, Convert convert) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

Json ModelVersionAsJson(const ModelVersion& version) {
  return {{"version", version.number},
          {"published_ms", version.published.time_since_epoch().count()},
          {"tables", version.tables},
          {"metadata", version.metadata}};
}

Json ModelAsJson(const ModelInfo& model) {
  return {{"name", model.name},
          {"live", model.live},
          {"versions", ListAsJson(model.versions, ModelVersionAsJson)}};
}

Json CheckpointAsJson(const CheckpointInfo& info) {
  if (!info.problem.empty()) return {{"name", info.name}, {"problem", info.problem}};
  const auto table_as_json = [](const CheckpointTable& table) {
    Json json = WithSpec({{"name", table.name}, {"rows", table.rows}}, table.spec);
    if (!table.unfinished_job.empty()) json["unfinished_job"] = table.unfinished_job;
    return json;
  };
  const auto created = std::chrono::floor<std::chrono::milliseconds>(info.created);
  return {{"name", info.name},     {"created_ms", created.time_since_epoch().count()},
          {"bytes", info.bytes},   {"written_bytes", info.written_bytes},
          {"exact", info.exact()}, {"tables", ListAsJson(info.tables, table_as_json)},
          {"models", info.models}, {"metadata", info.metadata}};
}

Json LeaseAsJson(const LeaseInfo& lease) {
  return {{"job", lease.job},
          {"holder", lease.holder},
          {"tables", lease.tables},
          {"token", std::to_string(lease.token)},
          {"duration_ms", lease.duration.count()},
          {"remaining_ms", lease.remaining.count()}};
}

Json NodeAsJson(const NodeStatus& node) {
  return {{"name", node.name},
          {"address", node.address},
          {"zone", node.zone},
          {"weight", node.weight},
          {"up", node.up},
          {"draining", node.draining},
          {"primaries", node.primaries},
          {"replicas", node.replicas},
          {"version", node.version},
          {"host_tier_bytes", node.host_tier_bytes},
          {"ssd_bytes", node.ssd_bytes}};
}

Json ReplicaAsJson(const ReplicaStatus& replica) {
  return {{"node", replica.node},
          {"in_sync", replica.in_sync},
          {"lag", replica.lag ? Json(*replica.lag) : Json()}};
}

Json ShardAsJson(const ShardStatus& shard) {
  return {{"shard", shard.shard},
          {"epoch", shard.epoch},
          {"serving", shard.serving},
          {"moving", shard.moving},
          {"replicas", ListAsJson(shard.replicas, ReplicaAsJson)}};
}

Json FindingAsJson(const Finding& finding) {
  return {{"what", finding.what}, {"remedy", finding.remedy}};
}

Json ClusterAsJson(const ClusterStatus& cluster) {
  return {{"name", cluster.name},
          {"map_version", cluster.map_version},
          {"replicas", cluster.replicas},
          {"min_copies", cluster.min_copies},
          {"nodes", ListAsJson(cluster.nodes, NodeAsJson)},
          {"shards", ListAsJson(cluster.shards, ShardAsJson)},
          {"problems", ListAsJson(cluster.problems, FindingAsJson)},
          {"advice", ListAsJson(cluster.advice, FindingAsJson)}};
}

Json MoveAsJson(const ShardMove& move) {
  return {{"shard", move.shard}, {"from", move.from}, {"to", move.to}};
}

Json MismatchAsJson(const ReplicaMismatch& mismatch) {
  return {{"shard", mismatch.shard},
          {"primary", mismatch.primary},
          {"node", mismatch.node},
          {"table", mismatch.table.empty() ? Json() : Json(mismatch.table)}};
}

Json ShardRecoveryAsJson(const ShardRecovery& shard) {
  return {{"shard", shard.shard},
          {"primary", shard.primary},
          {"epoch", shard.epoch},
          {"sequence", shard.sequence},
          {"may_lose_writes", shard.may_lose_writes}};
}

}  // namespace

std::string AsJson(const TableListReport& report) {
  Json tables = Json::array();
  for (const TableInfo& table : report.tables) tables.push_back(TableAsJson(table));
  return AsLine({{"tables", tables}});
}

std::string AsJson(const TableReport& report) {
  Json json = TableAsJson(report.info);
  if (report.rows) json["rows"] = *report.rows;
  return AsLine(json);
}

std::string AsJson(const TransferReport& report) {
  std::vector<std::string> repeated;
  repeated.reserve(report.result.repeated_keys.size());
  for (const Key key : report.result.repeated_keys) repeated.push_back(std::to_string(key));
  return AsLine({{"table", TableAsJson(report.result.table)},
                 {"path", report.path},
                 {"format", FileFormatName(report.result.format)},
                 {"rows", report.result.rows},
                 {"keys", report.result.keys},
                 {"repeats", report.result.repeats},
                 {"repeated_keys", repeated}});
}

std::string AsJson(const ModelReport& report) { return AsLine(ModelAsJson(report.model)); }

std::string AsJson(const ModelListReport& report) {
  return AsLine({{"models", ListAsJson(report.models, ModelAsJson)}});
}

std::string AsJson(const CheckpointReport& report) {
  using Deed = CheckpointReport::Deed;
  if (report.deed == Deed::kDeleted) return AsLine({{"name", report.info.name}, {"deleted", true}});
  Json json = CheckpointAsJson(report.info);
  if (report.deed == Deed::kCreated) json["deleted"] = report.info.deleted;
  return AsLine(json);
}

std::string AsJson(const CheckpointListReport& report) {
  return AsLine({{"checkpoints", ListAsJson(report.checkpoints, CheckpointAsJson)}});
}

std::string AsJson(const LeasesReport& report) {
  return AsLine({{"leases", ListAsJson(report.leases, LeaseAsJson)}});
}

std::string AsJson(const RowsReport& report) {
  const size_t dim = report.table.spec.dim;
  Json rows = Json::array();
  for (size_t i = 0; i < report.keys.size(); ++i) {
    Json values = Json::array();
    for (size_t j = 0; j < dim; ++j) values.push_back(WithFewestDigits(report.rows[i * dim + j]));
    rows.push_back({{"key", report.typed_keys[i]},
                    {"id", std::to_string(report.keys[i])},
                    {"found", report.found[i] != 0},
                    {"values", values}});
  }
  return AsLine({{"table", report.table.name}, {"rows", rows}});
}

std::string AsJson(const StatusReport& report) {
  const StoreStatus& status = report.status;
  Json tables = Json::array();
  for (const TableStatus& table : status.tables) {
    tables.push_back(TableAsJson(table.info));
    tables.back()["estimated_rows"] = table.estimated_rows;
  }
  Json json;
  json["store"] = report.target;
  json["healthy"] = status.problems.empty();
  json["problems"] = status.problems;
  json["version"] = status.version;
  json["durability"] = DurabilityName(status.durability);
  json["shards"] = status.shards;
  json["epoch"] = status.epoch;
  json["memory_budget_bytes"] = status.memory_budget_bytes;
  json["host_tier_rows"] = status.host_tier_rows;
  json["host_tier_bytes"] = status.host_tier_bytes;
  json["host_tier_capacity_bytes"] = status.host_tier_capacity_bytes;
  json["write_buffer_bytes"] = status.write_buffer_bytes;
  json["log_bytes"] = status.log_bytes;
  json["ssd_bytes"] = status.ssd_bytes;
  json["compacting"] = status.compacting;
  json["ssd_reads"] = status.ssd_reads;
  json["vector_target"] = status.vector_target;
  json["hits"] = {
      {"memory", status.hits.memory}, {"ssd", status.hits.ssd}, {"unknown", status.hits.unknown}};
  json["overload"] = {{"waiting", status.overload.waiting},
                      {"refused", status.overload.refused},
                      {"dropped", status.overload.dropped}};
  json["tables"] = tables;
  json["cluster"] = status.cluster ? ClusterAsJson(*status.cluster) : Json();
  return AsLine(json);
}

std::string AsJson(const MovesReport& report) {
  Json json;
  if (report.drained_node) json["node"] = *report.drained_node;
  json["dry_run"] = report.dry_run;
  json["moves"] = ListAsJson(report.result.moves, MoveAsJson);
  json["replicas_copied"] = report.result.replicas_copied;
  json["primaries_changed"] = report.result.primaries_changed;
  return AsLine(json);
}

std::string AsJson(const NodeReport& report) {
  return AsLine({{"node", report.node}, {report.removed ? "removed" : "draining", report.removed}});
}

std::string AsJson(const VerifyReport& report) {
  const VerifyResult& result = report.result;
  return AsLine({{"clean", result.mismatches.empty()},
                 {"shards", result.shards},
                 {"rows", result.rows},
                 {"mismatches", ListAsJson(result.mismatches, MismatchAsJson)},
                 {"single_copy_shards", result.single_copy_shards}});
}

std::string AsJson(const RecoveryReport& report) {
  return AsLine({{"dry_run", report.dry_run},
                 {"rebuilds_map", report.recovery.rebuilds_map},
                 {"shards", ListAsJson(report.recovery.shards, ShardRecoveryAsJson)},
                 {"silent_nodes", report.recovery.silent_nodes}});
}

}  // namespace hotrow::cli
