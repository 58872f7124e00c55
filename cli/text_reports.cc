#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "absl/time/time.h"
#include "cli/reports.h"
#include "cli/text_layout.h"
#include "common/counted.h"
#include "hotrow/size.h"

namespace hotrow::cli {
namespace {

Cells SummaryHeading() { return {"table", "dim", "dtype", "optimizer", "lr", "ttl"}; }

Cells SummaryOf(const TableInfo& table) {
  const std::vector<SpecField> fields = DescribeSpec(table.spec);
  Cells cells = SummaryHeading();
  for (std::string& cell : cells) {
    const auto field = std::find_if(fields.begin(), fields.end(),
                                    [&](const SpecField& field) { return field.name == cell; });
    if (field == fields.end()) {
      cell = Printable(table.name);
    } else {
      cell = field->in_use ? field->value : "-";
    }
  }
  return cells;
}

std::string TablesAsText(const std::vector<TableStatus>& tables) {
  std::vector<Cells> lines = {SummaryHeading()};
  lines.back().emplace_back("rows (estimated)");
  for (const TableStatus& table : tables) {
    lines.push_back(SummaryOf(table.info));
    lines.back().push_back(std::to_string(table.estimated_rows));
  }
  return Aligned(lines);
}

std::string PairsAsText(const std::map<std::string, std::string>& map, bool may_be_bare) {
  std::string text;
  for (const auto& [key, value] : map) {
    text += (text.empty() ? "" : " ") + Printable(key);
    if (!may_be_bare || key != value) text += "=" + (value.empty() ? "" : Printable(value));
  }
  return text.empty() ? "-" : text;
}

std::string TimeAsText(std::chrono::system_clock::time_point time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromChrono(time), absl::UTCTimeZone());
}

uint64_t RowsOfCheckpoint(const CheckpointInfo& info) {
  uint64_t rows = 0;
  for (const CheckpointTable& table : info.tables) rows += table.rows;
  return rows;
}

}  // namespace

std::string AsText(const TableListReport& report) {
  if (report.tables.empty()) return "";
  std::vector<Cells> lines = {SummaryHeading()};
  for (const TableInfo& table : report.tables) lines.push_back(SummaryOf(table));
  return Aligned(lines);
}

std::string AsText(const TableReport& report) {
  std::vector<Cells> lines = {{"table", Printable(report.info.name)}};
  for (const SpecField& field : DescribeSpec(report.info.spec)) {
    if (field.in_use) lines.push_back({field.name, field.value});
  }
  if (report.rows) lines.push_back({"rows", std::to_string(*report.rows)});
  return Aligned(lines);
}

std::string AsText(const TransferReport& report) {
  const TransferResult& result = report.result;
  const std::string repeats =
      result.repeats == 0
          ? ""
          : fmt::format("repeats: {} gave way to a later one with the same key, such as {}\n",
                        Counted(result.repeats, "more row"), fmt::join(result.repeated_keys, ", "));
  return fmt::format("{} {} of {} {} table {}, as {}\nkeys: {}\n{}",
                     report.imported ? "imported" : "exported", Counted(result.rows, "row"),
                     Counted(result.table.spec.dim, "value"), report.imported ? "into" : "from",
                     result.table.name, FileFormatName(result.format), result.keys, repeats);
}

std::string AsText(const ModelReport& report) { return AsText(ModelListReport{{report.model}}); }

std::string AsText(const ModelListReport& report) {
  if (report.models.empty()) return "";
  std::vector<Cells> lines = {{"model", "version", "state", "published", "tables", "metadata"}};
  for (const ModelInfo& model : report.models) {
    for (const ModelVersion& version : model.versions) {
      const char* state = version.number < model.live ? "earlier" : "rolled back";
      if (version.number == model.live) state = "live";
      lines.push_back({Printable(model.name), std::to_string(version.number), state,
                       TimeAsText(version.published), PairsAsText(version.tables, true),
                       PairsAsText(version.metadata, false)});
    }
  }
  return Aligned(lines);
}

std::string AsText(const CheckpointReport& report) {
  using Deed = CheckpointReport::Deed;
  const CheckpointInfo& info = report.info;
  if (report.deed == Deed::kDeleted) return fmt::format("deleted checkpoint {}\n", info.name);
  std::string contents = fmt::format("{}, {}", Counted(info.tables.size(), "table"),
                                     Counted(RowsOfCheckpoint(info), "row"));
  if (!info.models.empty()) contents += ", " + Counted(info.models.size(), "model");
  std::string text;
  if (report.deed == Deed::kCreated) {
    text = fmt::format("created checkpoint {}: {}, {}, of which {} newly written\n", info.name,
                       contents, FormatSize(info.bytes), FormatSize(info.written_bytes));
  } else if (report.deed == Deed::kRestored) {
    text = fmt::format("restored checkpoint {}: {}\n", info.name, contents);
  } else {
    text = fmt::format("checkpoint {} is intact: {}\n", info.name, contents);
  }
  for (const CheckpointTable& table : info.tables) {
    if (table.unfinished_job.empty()) continue;
    text += fmt::format(
        "not exact: job {} had not ended cleanly, so the rows of table {} may be of different "
        "steps\n",
        Printable(table.unfinished_job), table.name);
  }
  for (const std::string& name : info.deleted) text += fmt::format("deleted checkpoint {}\n", name);
  return text;
}

std::string AsText(const CheckpointListReport& report) {
  constexpr size_t kLongestValue = 60;
  std::vector<Cells> lines = {
      {"checkpoint", "created", "tables", "rows", "size", "written", "exact", "metadata"}};
  std::string problems;
  for (const CheckpointInfo& info : report.checkpoints) {
    if (!info.problem.empty()) {
      problems += fmt::format("{} cannot be read: {}\n", info.name, info.problem);
      continue;
    }
    std::map<std::string, std::string> metadata;
    for (const auto& [key, value] : info.metadata) {
      metadata[key] = value.size() <= kLongestValue ? value : "...";
    }
    lines.push_back({info.name, TimeAsText(info.created), std::to_string(info.tables.size()),
                     std::to_string(RowsOfCheckpoint(info)), FormatSize(info.bytes),
                     FormatSize(info.written_bytes), info.exact() ? "yes" : "no",
                     PairsAsText(metadata, false)});
  }
  return (lines.size() > 1 ? Aligned(lines) : "") + problems;
}

std::string AsText(const LeasesReport& report) {
  if (report.leases.empty()) return "";
  std::vector<Cells> lines = {{"table", "job", "holder", "lease"}};
  for (const LeaseInfo& lease : report.leases) {
    const double left = std::chrono::duration<double>(lease.remaining).count();
    const std::string state = left > 0 ? fmt::format("{:.1f} s left", left) : "lapsed";
    for (const std::string& table : lease.tables) {
      lines.push_back({Printable(table), Printable(lease.job), Printable(lease.holder),
                       report.broken ? "broken" : state});
    }
  }
  return Aligned(lines);
}

std::string AsText(const RowsReport& report) {
  const size_t dim = report.table.spec.dim;
  std::string text;
  for (size_t i = 0; i < report.keys.size(); ++i) {
    const std::span<const float> row = std::span(report.rows).subspan(i * dim, dim);
    text += fmt::format("{}\t{}\n", Printable(report.typed_keys[i]), fmt::join(row, ","));
  }
  return text;
}

std::string AsText(const StatusReport& report) {
  const StoreStatus& status = report.status;
  const char* const unhealthy = status.cluster ? "not healthy" : "not taking writes";
  std::vector<Cells> lines = {
      {"store", Printable(report.target)},
      {"health", status.problems.empty() ? "healthy" : unhealthy},
      {"version", Printable(status.version)},
      {"durability", std::string(DurabilityName(status.durability))},
      {"shards", std::to_string(status.shards)},
      {"epoch", std::to_string(status.epoch)},
      {"memory budget", FormatSize(status.memory_budget_bytes)},
      {"host tier", fmt::format("{}, {} of {}", Counted(status.host_tier_rows, "row"),
                                FormatSize(status.host_tier_bytes),
                                FormatSize(status.host_tier_capacity_bytes))},
      {"write buffer", FormatSize(status.write_buffer_bytes)},
      {"log", FormatSize(status.log_bytes)},
      {"SSD", FormatSize(status.ssd_bytes) + (status.compacting ? ", compacting" : "")},
      {"SSD reads", Printable(status.ssd_reads)},
      {"vector code", Printable(status.vector_target)},
      {"hits", fmt::format("{} memory, {} SSD, {} unknown", status.hits.memory, status.hits.ssd,
                           status.hits.unknown)},
      {"overload",
       fmt::format("{} waiting, {} refused, {} dropped", Counted(status.overload.waiting, "call"),
                   status.overload.refused, status.overload.dropped)},
  };
  std::string text;
  if (status.cluster) {
    text = Aligned(lines) + "\n" + ClusterAsText(*status.cluster, report.all_shards);
  } else {
    for (const std::string& problem : status.problems) {
      lines.push_back({"problem", Printable(problem)});
    }
    text = Aligned(lines);
  }
  if (!status.tables.empty()) text += "\n" + TablesAsText(status.tables);
  if (status.cluster) text += FindingsAsText(*status.cluster, status.problems);
  return text;
}

}  // namespace hotrow::cli
