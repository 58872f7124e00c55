#include "cli/plan/plan_report.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/text_layout.h"
#include "common/counted.h"

namespace hotrow::cli {
namespace {

std::string Percent(double share) { return fmt::format("{:.3g}%", 100 * share); }

std::string SettingOf(const TableSpec& spec, std::string_view name) {
  const std::vector<SpecField> fields = DescribeSpec(spec);
  return std::ranges::find(fields, name, &SpecField::name)->value;
}

std::string TablesAsText(const Wishes& wishes) {
  std::vector<Cells> lines = {{"TABLE", "ROWS", "DIM", "DTYPE", "OPTIMIZER"}};
  for (const auto& [name, rows, spec] : wishes.tables) {
    lines.push_back({name, std::to_string(rows), std::to_string(spec.dim), SettingOf(spec, "dtype"),
                     SettingOf(spec, "optimizer")});
  }
  return Aligned(lines);
}

std::string SizingAsText(const Wishes& wishes, const Sizing& sizing) {
  std::string where = wishes.training ? "over all ranks" : "on each worker";
  if (sizing.gpus && wishes.training) where += ", on " + Counted(*sizing.gpus, "GPU");
  return Aligned({
      {"GPU memory", FormatSize(sizing.gpu_bytes),
       fmt::format("{} of the rows, for {} {}", Percent(wishes.cached),
                   wishes.training ? "training" : "serving", where)},
      {"host memory", FormatSize(sizing.host_bytes()),
       sizing.raised_to_gpu ? "raised to the GPU memory"
                            : Percent(wishes.in_memory) + " of the rows of every replica"},
      {"SSD", FormatSize(sizing.ssd_bytes()),
       fmt::format("with room to merge; one copy of the rows is {}",
                   FormatSize(sizing.stored_bytes))},
      {"nodes", std::to_string(sizing.nodes),
       fmt::format("each with a budget of {}, in {} of memory, and {} of SSD",
                   FormatSize(sizing.node_budget_bytes), FormatSize(sizing.node_ram_bytes),
                   FormatSize(sizing.node_ssd_bytes))},
      {"shards", std::to_string(sizing.shards),
       Counted(sizing.replicas, "replica") + " of each" +
           (sizing.replicas == 1 ? "; --replicas 2 survives the loss of a node" : "")},
      {"headroom", fmt::format("{}x", wishes.headroom), "included in all sizes above"},
  });
}

std::string SavingsAsText(const PlanReport& report) {
  const auto beside = [](uint64_t bytes, uint64_t before) {
    const double ratio = before == 0 ? 1 : static_cast<double>(bytes) / static_cast<double>(before);
    return fmt::format("{} ({:+}%)", FormatSize(bytes), std::lround(100 * (ratio - 1)));
  };
  std::vector<Cells> lines = {{"WITH", "GPU MEMORY", "HOST MEMORY", "SSD", "NODES", "REPLICAS"}};
  for (const auto& [bits, sizing] : report.narrower) {
    lines.push_back({bits == 8 ? "8-bit rows, no optimizer" : "16-bit rows",
                     beside(sizing.gpu_bytes, report.sizing->gpu_bytes),
                     beside(sizing.host_bytes(), report.sizing->host_bytes()),
                     beside(sizing.ssd_bytes(), report.sizing->ssd_bytes()),
                     std::to_string(sizing.nodes), std::to_string(sizing.replicas)});
  }
  return Aligned(lines);
}

std::string CurveAsText(const HitCurve& curve) {
  std::vector<Cells> lines = {{"CACHED", "CACHE SIZE", "HIT RATE"}};
  for (const CurvePoint& point : curve.points) {
    lines.push_back({Percent(point.share), FormatSize(point.bytes),
                     fmt::format("{:.1f}%", 100 * point.hit_rate)});
  }
  return fmt::format("With {}, a serving cache of {} of the rows hits {:.1f}% of lookups.\n{}",
                     curve.traffic, Percent(curve.planned.share), 100 * curve.planned.hit_rate,
                     Aligned(lines));
}

std::string InferenceAsText(const InferenceSizing& inference) {
  std::string text = fmt::format("inference replicas  {}", inference.replicas);
  if (inference.needed == inference.replicas) return text + "\n";
  return text +
         fmt::format("  the {}: the load needs {}\n",
                     inference.needed > inference.replicas ? "maximum, and too few" : "minimum",
                     inference.needed);
}

nlohmann::ordered_json SizingAsJson(const Sizing& sizing) {
  nlohmann::ordered_json json = {{"gpu_memory_bytes", sizing.gpu_bytes},
                                 {"host_memory_bytes", sizing.host_bytes()},
                                 {"ssd_bytes", sizing.ssd_bytes()},
                                 {"stored_bytes", sizing.stored_bytes},
                                 {"nodes", sizing.nodes},
                                 {"shards", sizing.shards},
                                 {"replicas", sizing.replicas},
                                 {"node_budget_bytes", sizing.node_budget_bytes},
                                 {"node_memory_bytes", sizing.node_ram_bytes},
                                 {"node_ssd_bytes", sizing.node_ssd_bytes}};
  if (sizing.gpus) json["gpus"] = *sizing.gpus;
  return json;
}

}  // namespace

std::string AsText(const PlanReport& report) {
  std::string text;
  const auto add = [&](const std::string& part) { text += (text.empty() ? "" : "\n") + part; };
  if (report.sizing) {
    add(TablesAsText(report.wishes));
    add(SizingAsText(report.wishes, *report.sizing));
  }
  if (!report.narrower.empty()) add(SavingsAsText(report));
  if (report.curve) add(CurveAsText(*report.curve));
  if (report.curve && report.wishes.training) {
    add("A trainer reports a lower rate, since it counts each key of a batch once, and evicts "
        "by\nanother policy.\n");
  }
  if (report.inference) add(InferenceAsText(*report.inference));
  return text;
}

std::string AsJson(const PlanReport& report) {
  auto json = nlohmann::ordered_json::object();
  if (report.sizing) {
    json = SizingAsJson(*report.sizing);
    json["use"] = report.wishes.training ? "training" : "serving";
    json["cached"] = report.wishes.cached;
    json["in_memory"] = report.wishes.in_memory;
    json["headroom"] = report.wishes.headroom;
  }
  for (const auto& [bits, sizing] : report.narrower) {
    json[fmt::format("with_{}_bits", bits)] = SizingAsJson(sizing);
  }
  if (report.curve) {
    json["hit_rate"] = report.curve->planned.hit_rate;
    json["hit_rate_of"] = "serving cache";
    for (const auto& [share, bytes, hit_rate] : report.curve->points) {
      json["curve"].push_back({{"cached", share}, {"bytes", bytes}, {"hit_rate", hit_rate}});
    }
  }
  if (report.inference) {
    json["inference_replicas"] = report.inference->replicas;
    json["inference_replicas_needed"] = report.inference->needed;
  }
  return json.dump() + "\n";
}

std::string AsToml(const Sizing& sizing) {
  const std::string common = fmt::format(
      "# It needs {} of memory and {} of SSD.\n"
      "data_dir = \"/var/lib/hotrow\"\nmemory = \"{}MiB\"\nshards = {}\n",
      FormatSize(sizing.node_ram_bytes), FormatSize(sizing.node_ssd_bytes),
      sizing.node_budget_bytes / kMiB, sizing.shards);
  if (sizing.nodes == 1) return "# For `hotrow serve --config`.\n" + common;
  return fmt::format(
      "# For `hotrow serve --config`, on each of {} nodes.\n{}replicas = {}\n\n"
      "# Fill these in, or give them as flags. Beyond loopback a node needs TLS and tokens too.\n"
      "# etcd = [\"https://HOST:2379\"]\n# cluster = \"NAME\"\n# node = \"NAME\"\n"
      "# listen = \"HOST:7700\"\n",
      sizing.nodes, common, sizing.replicas);
}

}  // namespace hotrow::cli
