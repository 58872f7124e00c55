#include "server/service/status_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_replace.h"
#include "hotrow/size.h"

namespace hotrow::service {
namespace {

constexpr char kStyle[] = R"(
:root{color-scheme:light dark;--dim:#667085;--line:#8884;--good:#15803d;--warn:#b45309;--bad:#b91c1c}
@media(prefers-color-scheme:dark){:root{--dim:#98a2b3}}
body{font:14px/1.45 system-ui,sans-serif;max-width:1100px;margin:24px auto;padding:0 16px}
h1{font-size:22px;margin:0}h2{font-size:15px;margin:26px 0 8px}p,li{overflow-wrap:anywhere}
.dim,th{color:var(--dim);font-weight:400}.scroll{overflow-x:auto}
.tag{color:#fff;border-radius:4px;padding:1px 8px;font-size:13px;font-weight:600;vertical-align:middle}
.good{background:var(--good)}.warn{background:var(--warn)}.bad{background:var(--bad)}
.cards{display:grid;grid-template-columns:repeat(auto-fit,minmax(190px,1fr));gap:12px}
.card{border:1px solid var(--line);border-radius:8px;padding:10px 14px}.card b{display:block;font-size:24px}
progress{width:100%}table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
th,td{text-align:left;padding:4px 16px 4px 0;border-bottom:1px solid var(--line);white-space:nowrap}
.map{display:flex;flex-wrap:wrap;gap:5px}
.shard{min-width:52px;border:1px solid var(--line);border-radius:5px;padding:2px 4px;font-size:11px}
.shard.warn{background:#f59e0b55}.shard.bad{color:#fff}.shard.moving{border:1px dashed #2563eb}
.shard span{display:block}
i{display:inline-block;min-width:17px;margin-right:2px;border-radius:3px;text-align:center;
font:600 11px/17px system-ui,sans-serif;color:#000;background:hsl(var(--h) 75% 75%)}
i.out{opacity:.55;text-decoration:line-through}
)";

std::string Escaped(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string Grouped(uint64_t number) {
  std::string text = std::to_string(number);
  for (size_t at = text.size(); at > 3;) text.insert(at -= 3, ",");
  return text;
}

std::string Tag(std::string_view kind, std::string_view text) {
  return fmt::format(R"(<span class="tag {}">{}</span>)", kind, text);
}

// The cells are HTML, and the first row is the heading.
std::string HtmlTable(const std::vector<std::vector<std::string>>& rows) {
  std::string html = R"(<div class="scroll"><table>)";
  for (const auto& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) {
      html += fmt::format("<{0}>{1}</{0}>", &row == rows.data() ? "th" : "td", cell);
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string Findings(const StoreStatus& status) {
  std::string html;
  const auto add = [&](const std::string& tag, const Finding& finding) {
    html += fmt::format("<p>{} {} <span class=\"dim\">{}</span></p>\n", tag, Escaped(finding.what),
                        finding.remedy.empty() ? "" : "&rarr; " + Escaped(finding.remedy));
  };
  if (!status.cluster) {
    for (const std::string& problem : status.problems) add(Tag("bad", "problem"), {problem});
    return html;
  }
  for (const Finding& problem : status.cluster->problems) add(Tag("bad", "problem"), problem);
  for (const Finding& advice : status.cluster->advice) add(Tag("warn", "advice"), advice);
  return html;
}

std::string TierCards(const StoreStatus& status) {
  const uint64_t keys = status.hits.memory + status.hits.ssd + status.hits.unknown;
  const auto card = [&](std::string_view title, uint64_t hits, const std::string& note) {
    const double share = keys == 0 ? 0 : static_cast<double>(hits) / static_cast<double>(keys);
    return fmt::format(R"(<div class="card">{}<b>{}</b><progress value="{:.4f}"></progress>)"
                       R"(<span class="dim">{}</span></div>)",
                       title, keys == 0 ? "&ndash;" : fmt::format("{:.1f}%", 100 * share), share,
                       note);
  };
  return fmt::format(
      R"(<h2>Tier hit rates <span class="dim">of {} since the start</span></h2>)"
      R"(<div class="cards">{}{}{}</div><p class="dim">Budget {} &middot; write buffers {} )"
      "&middot; log {} &middot; calls: {} waiting, {} refused, {} dropped</p>\n",
      Grouped(keys) + (keys == 1 ? " key" : " keys"),
      card("Host memory", status.hits.memory,
           fmt::format("{} {}, {} of {}", Grouped(status.host_tier_rows),
                       status.host_tier_rows == 1 ? "row" : "rows",
                       FormatSize(status.host_tier_bytes),
                       FormatSize(status.host_tier_capacity_bytes))),
      card("SSD", status.hits.ssd,
           FormatSize(status.ssd_bytes) + (status.compacting ? ", merging" : "")),
      card("Unknown keys", status.hits.unknown, "got their initial row"),
      FormatSize(status.memory_budget_bytes), FormatSize(status.write_buffer_bytes),
      FormatSize(status.log_bytes), status.overload.waiting, Grouped(status.overload.refused),
      Grouped(status.overload.dropped));
}

std::string NodeMark(size_t index, bool in_sync = true) {
  constexpr size_t kGoldenAngle = 137;
  return fmt::format(R"(<i{} style="--h:{}">{}</i>)", in_sync ? "" : R"( class="out")",
                     (210 + index * kGoldenAngle) % 360, index + 1);
}

std::string NodeTable(const ClusterStatus& cluster) {
  std::vector<std::vector<std::string>> rows = {
      {"Node", "State", "Address", "Zone", "Primaries", "Replicas", "Host tier", "SSD", "Version"}};
  for (const NodeStatus& node : cluster.nodes) {
    const std::string state = !node.up        ? Tag("bad", "down")
                              : node.draining ? Tag("warn", "draining")
                                              : Tag("good", "up");
    rows.push_back({NodeMark(rows.size() - 1) + " " + Escaped(node.name), state,
                    Escaped(node.address), Escaped(node.zone), Grouped(node.primaries),
                    Grouped(node.replicas), node.up ? FormatSize(node.host_tier_bytes) : "",
                    node.up ? FormatSize(node.ssd_bytes) : "", Escaped(node.version)});
  }
  return "<h2>Nodes</h2>" + HtmlTable(rows);
}

std::string ShardMap(const ClusterStatus& cluster) {
  std::map<std::string, size_t> indexes;
  for (const NodeStatus& node : cluster.nodes) indexes.emplace(node.name, indexes.size());
  std::string html =
      R"(<h2>Shard map <span class="dim">with the primary first; amber lacks a copy, red is down, )"
      R"(dashed is moving</span></h2><div class="map">)";
  for (const ShardStatus& shard : cluster.shards) {
    std::string marks;
    std::string details = fmt::format("epoch {}", shard.epoch);
    uint32_t copies = 0;
    for (const ReplicaStatus& replica : shard.replicas) {
      const bool counts = replica.in_sync && replica.lag;
      copies += counts ? 1 : 0;
      marks += NodeMark(indexes[replica.node], counts);
      details += fmt::format("; {}: {}", Escaped(replica.node),
                             replica.lag ? fmt::format("{} behind", *replica.lag) : "no answer");
    }
    const char* const state = !shard.serving ? " bad" : copies < cluster.replicas ? " warn" : "";
    html += fmt::format("<div class=\"shard{}{}\" title=\"{}\"><span>{}</span>{}</div>\n", state,
                        shard.moving ? " moving" : "", details, shard.shard, marks);
  }
  return html + "</div>\n";
}

std::string TableList(const StoreStatus& status) {
  if (status.tables.empty()) return R"(<h2>Tables</h2><p class="dim">There are none yet.</p>)";
  std::vector<std::vector<std::string>> rows = {
      {"Table", "Rows, about", "Dim", "Dtype", "Optimizer", "Expiry"}};
  for (const auto& [info, estimated_rows] : status.tables) {
    std::map<std::string, std::string> spec;
    for (const SpecField& field : DescribeSpec(info.spec)) spec[field.name] = field.value;
    rows.push_back({Escaped(info.name), Grouped(estimated_rows), spec["dim"], spec["dtype"],
                    spec["optimizer"], info.spec.ttl > 0 ? spec["ttl"] + " s" : "never"});
  }
  return "<h2>Tables</h2>" + HtmlTable(rows);
}

}  // namespace

std::string StatusPage(const StoreStatus& status, const std::string& server) {
  const std::optional<ClusterStatus>& cluster = status.cluster;
  const std::string title = "hotrow: " + Escaped(cluster ? cluster->name : server);
  const std::string layout = cluster ? fmt::format("as node {} sees it &middot; replicas: {}",
                                                   Escaped(server), cluster->replicas)
                                     : "a lone server";
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">"
      R"(<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">)"
      R"(<meta http-equiv="refresh" content="10"><title>{0}</title><style>{1}</style>)"
      R"(<h1>{0} {2}</h1><p class="dim">{3} &middot; shards: {4} &middot; durability: {5} &middot; )"
      R"(version {6} &middot; <a href="metrics">metrics</a></p>{7}{8}{9}{10}</html>)",
      title, kStyle, status.problems.empty() ? Tag("good", "healthy") : Tag("bad", "not healthy"),
      layout, status.shards, DurabilityName(status.durability), Escaped(status.version),
      Findings(status), TierCards(status), cluster ? NodeTable(*cluster) + ShardMap(*cluster) : "",
      TableList(status));
}

}  // namespace hotrow::service
