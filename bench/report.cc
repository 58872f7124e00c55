#include "bench/report.h"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "common/row_ops.h"
#include "common/thread_pool.h"
#include "common/version.h"

namespace hotrow::bench {
namespace {

std::string CpuModel() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown";
}

}  // namespace

std::string AsTable(const Results& results) {
  constexpr std::string_view kRow = "{:<28}{:<42}{:>12}{:>12}{:>8}  {}\n";
  std::string table =
      fmt::format(kRow, "work", "peer", "hotrow M/s", "peer M/s", "ratio", "target");
  std::string notes;
  for (const Comparison& c : results.comparisons) {
    const std::string verdict = c.target_ratio
                                    ? fmt::format("{:.3g}x {}", *c.target_ratio,
                                                  c.ratio() >= *c.target_ratio ? "met" : "MISSED")
                                    : "";
    table += fmt::format(kRow, c.work, c.peer, fmt::format("{:.3f}", c.hotrow_keys_per_s / 1e6),
                         fmt::format("{:.3f}", c.peer_keys_per_s / 1e6),
                         fmt::format("{:.2f}x", c.ratio()), verdict);
    if (!c.note.empty()) notes += fmt::format("{}, {}: {}\n", c.work, c.peer, c.note);
  }
  if (!results.measurements.empty()) table += "\n";
  for (const Measurement& m : results.measurements) {
    const std::string verdict = m.at_most ? fmt::format("  at most {} {}", *m.at_most,
                                                        m.value <= *m.at_most ? "met" : "MISSED")
                                          : "";
    table += fmt::format("{:<92}{:>8.2f}{}\n", m.what, m.value, verdict);
    if (!m.note.empty()) notes += fmt::format("{}: {}\n", m.what, m.note);
  }
  return table + "\n" + notes;
}

std::string AsJson(const Results& results) {
  nlohmann::ordered_json json = {{"version", kVersion},
                                 {"cpu", CpuModel()},
                                 {"cores", AvailableCores()},
                                 {"vector_target", VectorTarget()}};
  for (const Comparison& c : results.comparisons) {
    nlohmann::ordered_json entry = {{"work", c.work},
                                    {"peer", c.peer},
                                    {"hotrow_keys_per_s", c.hotrow_keys_per_s},
                                    {"peer_keys_per_s", c.peer_keys_per_s},
                                    {"ratio", c.ratio()},
                                    {"note", c.note}};
    if (c.target_ratio) entry["target_ratio"] = *c.target_ratio;
    json["comparisons"].push_back(entry);
  }
  for (const Measurement& m : results.measurements) {
    nlohmann::ordered_json entry = {{"what", m.what}, {"value", m.value}, {"note", m.note}};
    if (m.at_most) entry["at_most"] = *m.at_most;
    json["measurements"].push_back(entry);
  }
  return json.dump(2) + "\n";
}

}  // namespace hotrow::bench
