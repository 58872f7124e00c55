#include "python/native/reports.h"

#include <string>

namespace hotrow::python {
namespace {

nb::object WithSpec(nb::object record, const TableSpec& spec) {
  for (const SpecField& field : DescribeSpec(spec)) {
    if (!field.in_use) continue;
    nb::object value = ToPython(field.value);
    if (field.name == "dim" || field.name == "seed") {
      value = nb::int_(value);
    } else if (field.is_number) {
      value = nb::float_(value);
    }
    record[field.name.c_str()] = value;
  }
  if (spec.optimizer == Optimizer::kNone) record["optimizer"] = nb::none();
  return record;
}

}  // namespace

// A server's or a user's text need not be UTF-8.
nb::object ToPython(std::string_view text) {
  nb::object decoded = nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
  if (!decoded.is_valid()) throw nb::python_error();
  return decoded;
}

nb::object Record(std::initializer_list<Field> fields) {
  nb::dict record;
  for (const Field& field : fields) record[field.name] = field.value;
  return record;
}

nb::object ToPython(const TableInfo& table) {
  return WithSpec(Record({{"name", table.name}, {"generation", table.generation}}), table.spec);
}

nb::object ToPython(const TableStatus& table) {
  nb::object record = ToPython(table.info);
  record["estimated_rows"] = table.estimated_rows;
  return record;
}

nb::object ToPython(const StoreStatus& status) {
  return Record({{"healthy", status.problems.empty()},
                 {"problems", status.problems},
                 {"version", status.version},
                 {"durability", DurabilityName(status.durability)},
                 {"shards", status.shards},
                 {"epoch", status.epoch},
                 {"memory_budget_bytes", status.memory_budget_bytes},
                 {"host_tier_rows", status.host_tier_rows},
                 {"host_tier_bytes", status.host_tier_bytes},
                 {"host_tier_capacity_bytes", status.host_tier_capacity_bytes},
                 {"write_buffer_bytes", status.write_buffer_bytes},
                 {"log_bytes", status.log_bytes},
                 {"ssd_bytes", status.ssd_bytes},
                 {"compacting", status.compacting},
                 {"ssd_reads", status.ssd_reads},
                 {"vector_target", status.vector_target},
                 {"hits", Record({{"memory", status.hits.memory},
                                  {"ssd", status.hits.ssd},
                                  {"unknown", status.hits.unknown}})},
                 {"overload", Record({{"waiting", status.overload.waiting},
                                      {"refused", status.overload.refused},
                                      {"dropped", status.overload.dropped}})},
                 {"tables", status.tables},
                 {"cluster", status.cluster}});
}

nb::object ToPython(const LeaseInfo& lease) {
  return Record({{"job", lease.job},
                 {"holder", lease.holder},
                 {"tables", lease.tables},
                 {"token", lease.token},
                 {"duration", lease.duration},
                 {"remaining", lease.remaining}});
}

nb::object ToPython(const CacheStats& stats) {
  return Record({{"device", stats.device},
                 {"warning", stats.warning},
                 {"hits", stats.hits},
                 {"misses", stats.misses},
                 {"stale", stats.stale},
                 {"masked", stats.masked},
                 {"rows", stats.rows},
                 {"size_bytes", stats.size_bytes},
                 {"refreshed", stats.refreshed},
                 {"shards", stats.shards},
                 {"fresh_shards", stats.fresh_shards}});
}

nb::object ToPython(const TrainerStats& stats) {
  return Record({{"device", stats.device},
                 {"warning", stats.warning},
                 {"steps", stats.steps},
                 {"skipped_steps", stats.skipped_steps},
                 {"hits", stats.hits},
                 {"misses", stats.misses},
                 {"rows", stats.rows},
                 {"memory_bytes", stats.memory_bytes},
                 {"written_rows", stats.written_rows},
                 {"sent_bytes", stats.sent_bytes},
                 {"fetching", stats.fetching},
                 {"waiting", stats.waiting},
                 {"host_hits", stats.host_hits},
                 {"host_rows", stats.host_rows},
                 {"host_memory_bytes", stats.host_memory_bytes}});
}

nb::object ToPython(const NodeStatus& node) {
  return Record({{"name", node.name},
                 {"address", node.address},
                 {"zone", node.zone},
                 {"weight", node.weight},
                 {"up", node.up},
                 {"draining", node.draining},
                 {"primaries", node.primaries},
                 {"replicas", node.replicas},
                 {"version", node.version},
                 {"host_tier_bytes", node.host_tier_bytes},
                 {"ssd_bytes", node.ssd_bytes}});
}

nb::object ToPython(const ReplicaStatus& replica) {
  return Record({{"node", replica.node}, {"in_sync", replica.in_sync}, {"lag", replica.lag}});
}

nb::object ToPython(const ShardStatus& shard) {
  return Record({{"shard", shard.shard},
                 {"epoch", shard.epoch},
                 {"serving", shard.serving},
                 {"moving", shard.moving},
                 {"replicas", shard.replicas}});
}

nb::object ToPython(const Finding& finding) {
  return Record({{"what", finding.what}, {"remedy", finding.remedy}});
}

nb::object ToPython(const ClusterStatus& cluster) {
  return Record({{"name", cluster.name},
                 {"map_version", cluster.map_version},
                 {"replicas", cluster.replicas},
                 {"min_copies", cluster.min_copies},
                 {"nodes", cluster.nodes},
                 {"shards", cluster.shards},
                 {"problems", cluster.problems},
                 {"advice", cluster.advice}});
}

nb::object ToPython(const ShardMove& move) {
  return Record(
      {{"shard", move.shard}, {"from", move.from}, {"to", move.to}, {"started", move.started}});
}

nb::object ToPython(const RebalanceResult& result) {
  return Record({{"moves", result.moves},
                 {"replicas_copied", result.replicas_copied},
                 {"primaries_changed", result.primaries_changed}});
}

nb::object ToPython(const ReplicaMismatch& mismatch) {
  return Record({{"shard", mismatch.shard},
                 {"primary", mismatch.primary},
                 {"node", mismatch.node},
                 {"table", mismatch.table}});
}

nb::object ToPython(const VerifyResult& result) {
  return Record({{"shards", result.shards},
                 {"shards_done", result.shards_done},
                 {"rows", result.rows},
                 {"mismatches", result.mismatches},
                 {"single_copy_shards", result.single_copy_shards}});
}

nb::object ToPython(const ShardRecovery& shard) {
  return Record({{"shard", shard.shard},
                 {"primary", shard.primary},
                 {"epoch", shard.epoch},
                 {"sequence", shard.sequence},
                 {"may_lose_writes", shard.may_lose_writes}});
}

nb::object ToPython(const Recovery& recovery) {
  return Record({{"rebuilds_map", recovery.rebuilds_map},
                 {"shards", recovery.shards},
                 {"silent_nodes", recovery.silent_nodes}});
}

nb::object ToPython(const CheckpointTable& table) {
  return WithSpec(
      Record(
          {{"name", table.name}, {"rows", table.rows}, {"unfinished_job", table.unfinished_job}}),
      table.spec);
}

nb::object ToPython(const CheckpointInfo& checkpoint) {
  return Record({{"name", checkpoint.name},
                 {"created", Seconds(checkpoint.created.time_since_epoch())},
                 {"tables", checkpoint.tables},
                 {"metadata", checkpoint.metadata},
                 {"bytes", checkpoint.bytes},
                 {"written_bytes", checkpoint.written_bytes},
                 {"problem", checkpoint.problem},
                 {"exact", checkpoint.exact()},
                 {"models", checkpoint.models},
                 {"deleted", checkpoint.deleted}});
}

nb::object ToPython(const CheckpointProgress& progress) {
  return Record({{"fraction", progress.fraction}, {"rows", progress.rows}});
}

nb::object ToPython(const TransferProgress& progress) {
  return Record(
      {{"fraction", progress.done}, {"rows", progress.rows}, {"checking", progress.checking}});
}

nb::object ToPython(const TransferResult& result) {
  return Record({{"table", result.table},
                 {"format", FileFormatName(result.format)},
                 {"rows", result.rows},
                 {"keys", result.keys},
                 {"repeats", result.repeats},
                 {"repeated_keys",
                  std::vector<int64_t>(result.repeated_keys.begin(), result.repeated_keys.end())}});
}

nb::object ToPython(const ModelVersion& version) {
  return Record({{"number", version.number},
                 {"published", Seconds(version.published.time_since_epoch())},
                 {"tables", version.tables},
                 {"metadata", version.metadata}});
}

nb::object ToPython(const ModelInfo& model) {
  return Record({{"name", model.name}, {"live", model.live}, {"versions", model.versions}});
}

nb::object ToPython(const ModelCacheStatus& status) {
  return Record({{"current", status.current},
                 {"live", status.live},
                 {"next", status.next},
                 {"problem", status.problem}});
}

}  // namespace hotrow::python
