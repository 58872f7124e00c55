#include "thrift/conversions.h"

#include "absl/strings/cord.h"
#include "hotrow/write_outcome.h"
#include "thrift/cluster_conversions.h"

namespace hotrow::wire {
namespace {

constexpr char kOverloadedMark[] = "hotrow/overloaded";

}  // namespace

absl::Status Overloaded(const std::string& message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kOverloadedMark, absl::Cord());
  return status;
}

bool IsOverloaded(const absl::Status& status) {
  return status.GetPayload(kOverloadedMark).has_value();
}

Failure ToWire(const absl::Status& status) {
  Failure failure;
  failure.code = static_cast<int32_t>(status.code());
  failure.message = Message(status);
  failure.outcome_unknown = OutcomeOf(status) == WriteOutcome::kUnknown;
  failure.overloaded = IsOverloaded(status);
  return failure;
}

absl::Status FromWire(const Failure& failure) {
  const bool known =
      failure.code > 0 && failure.code <= static_cast<int32_t>(absl::StatusCode::kUnauthenticated);
  const absl::Status status = failure.overloaded
                                  ? Overloaded(failure.message)
                                  : absl::Status(known ? static_cast<absl::StatusCode>(failure.code)
                                                       : absl::StatusCode::kUnknown,
                                                 failure.message);
  return failure.outcome_unknown ? MarkOutcomeUnknown(status) : status;
}

Settings ToWire(const TableSpec& spec) {
  Settings settings;
  for (const SpecField& field : DescribeSpec(spec)) {
    if (field.in_use) settings[field.name] = field.value;
  }
  return settings;
}

absl::StatusOr<TableSpec> SpecFromWire(const Settings& settings) {
  TableSpec spec;
  for (const auto& [name, value] : settings)
    HOTROW_RETURN_IF_ERROR(SetSpecField(name, value, spec));
  return spec;
}

Settings ToWire(const TableChange& change) {
  Settings settings;
  if (change.lr) settings["lr"] = fmt::format("{}", *change.lr);
  if (change.ttl) settings["ttl"] = fmt::format("{}", *change.ttl);
  return settings;
}

absl::StatusOr<TableChange> ChangeFromWire(const Settings& settings) {
  HOTROW_ASSIGN_OR_RETURN(const TableSpec spec, SpecFromWire(settings));
  TableChange change;
  for (const auto& [name, value] : settings) {
    if (name != "lr" && name != "ttl") return Invalid("a table's {} cannot be altered", name);
    if (name == "lr") change.lr = spec.lr;
    if (name == "ttl") change.ttl = spec.ttl;
  }
  return change;
}

Table ToWire(const TableInfo& info) {
  Table table;
  table.name = info.name;
  table.generation = static_cast<int64_t>(info.generation);
  table.spec = ToWire(info.spec);
  table.first_generation = static_cast<int64_t>(info.first_generation);
  table.declared = ToWire(info.declared);
  return table;
}

absl::StatusOr<TableInfo> FromWire(const Table& table) {
  HOTROW_RETURN_IF_ERROR(ValidateTableName(table.name));
  HOTROW_ASSIGN_OR_RETURN(const TableSpec spec, SpecFromWire(table.spec));
  HOTROW_RETURN_IF_ERROR(ValidateTableSpec(spec));
  HOTROW_ASSIGN_OR_RETURN(const TableChange declared, ChangeFromWire(table.declared));
  return TableInfo{table.name, static_cast<uint64_t>(table.generation), spec,
                   static_cast<uint64_t>(table.first_generation), declared};
}

TableRef RefTo(const TableInfo& info) {
  TableRef table;
  table.generation = static_cast<int64_t>(info.generation);
  table.name = info.name;
  return table;
}

TableInfo FromWire(const TableRef& table) {
  return {table.name, static_cast<uint64_t>(table.generation)};
}

ClientId ToWire(const hotrow::ClientId& id) {
  ClientId client;
  client.issued_ms = static_cast<int64_t>(id.issued_ms);
  client.nonce = static_cast<int64_t>(id.nonce);
  return client;
}

hotrow::ClientId FromWire(const ClientId& id) {
  return {static_cast<uint64_t>(id.issued_ms), static_cast<uint64_t>(id.nonce)};
}

RequestId ToWire(const hotrow::RequestId& id) {
  RequestId request;
  request.client = ToWire(id.client);
  request.sequence = static_cast<int64_t>(id.sequence);
  request.oldest_unfinished = static_cast<int64_t>(id.oldest_unfinished);
  return request;
}

hotrow::RequestId FromWire(const RequestId& id) {
  return {FromWire(id.client), static_cast<uint64_t>(id.sequence),
          static_cast<uint64_t>(id.oldest_unfinished)};
}

namespace {

// Calls copy(ours, theirs) for each field of a status that needs no checking.
template <typename Ours, typename Theirs, typename Copy>
void ForEachPlainField(Ours& ours, Theirs& theirs, Copy copy) {
  copy(ours.version, theirs.version);
  copy(ours.shards, theirs.shards);
  copy(ours.epoch, theirs.epoch);
  copy(ours.memory_budget_bytes, theirs.memory_budget_bytes);
  copy(ours.host_tier_rows, theirs.host_tier_rows);
  copy(ours.host_tier_bytes, theirs.host_tier_bytes);
  copy(ours.host_tier_capacity_bytes, theirs.host_tier_capacity_bytes);
  copy(ours.write_buffer_bytes, theirs.write_buffer_bytes);
  copy(ours.log_bytes, theirs.log_bytes);
  copy(ours.ssd_bytes, theirs.ssd_bytes);
  copy(ours.compacting, theirs.compacting);
  copy(ours.ssd_reads, theirs.ssd_reads);
  copy(ours.vector_target, theirs.vector_target);
  copy(ours.hits.memory, theirs.memory_hits);
  copy(ours.hits.ssd, theirs.ssd_hits);
  copy(ours.hits.unknown, theirs.unknown_keys);
  copy(ours.overload.waiting, theirs.waiting_calls);
  copy(ours.overload.refused, theirs.refused_calls);
  copy(ours.overload.dropped, theirs.dropped_calls);
  copy(ours.problems, theirs.problems);
}

}  // namespace

StoreStatus ToWire(const hotrow::StoreStatus& status) {
  StoreStatus result;
  ForEachPlainField(status, result, [](const auto& ours, auto& theirs) { theirs = ours; });
  result.durability = DurabilityName(status.durability);
  for (const hotrow::TableStatus& table : status.tables) {
    result.tables.emplace_back().table = ToWire(table.info);
    result.tables.back().estimated_rows = static_cast<int64_t>(table.estimated_rows);
  }
  if (status.cluster) result.__set_cluster(ToWire(*status.cluster));
  return result;
}

absl::StatusOr<hotrow::StoreStatus> FromWire(const StoreStatus& status) {
  hotrow::StoreStatus result;
  ForEachPlainField(result, status, [](auto& ours, const auto& theirs) { ours = theirs; });
  HOTROW_ASSIGN_OR_RETURN(result.durability, ParseDurability(status.durability));
  for (const TableStatus& table : status.tables) {
    HOTROW_ASSIGN_OR_RETURN(TableInfo info, FromWire(table.table));
    result.tables.push_back({std::move(info), static_cast<uint64_t>(table.estimated_rows)});
  }
  if (status.__isset.cluster) {
    HOTROW_ASSIGN_OR_RETURN(result.cluster, FromWire(status.cluster));
  }
  return result;
}

absl::StatusOr<Columns> ColumnsFromWire(int8_t columns) {
  if (columns >= 0 && columns <= static_cast<int8_t>(Columns::kFullRow)) {
    return static_cast<Columns>(columns);
  }
  return Invalid("malformed message: {} is not a choice of columns", int{columns});
}

absl::StatusOr<WriteOp> OpFromWire(int8_t op) {
  if (op >= 0 && op <= static_cast<int8_t>(WriteOp::kErase)) return static_cast<WriteOp>(op);
  return Invalid("malformed message: {} is not a kind of write", int{op});
}

}  // namespace hotrow::wire
