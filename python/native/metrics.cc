#include "hotrow/metrics.h"

#include "python/native/bindings.h"

namespace hotrow::python {
namespace {

// The inverse of ToPython, for the dicts of anything that has stats().
nb::object MetricsOfStats(const nb::dict& all) {
  WorkerStats worker;
  for (const auto& [key, value] : all) {
    const nb::handle stats = value;
    const std::string name = TextOf(key, "a name");
    const std::string device = TextOf(stats["device"], "device");
    const auto number = [&](const char* field) { return NumberOf(stats[field], field); };
    const auto count = [&](const char* field) { return static_cast<uint64_t>(number(field)); };
    if (nb::borrow<nb::dict>(stats).contains("steps")) {
      worker.trainers[name] = {.device = device,
                               .steps = count("steps"),
                               .skipped_steps = count("skipped_steps"),
                               .hits = count("hits"),
                               .misses = count("misses"),
                               .rows = count("rows"),
                               .memory_bytes = count("memory_bytes"),
                               .written_rows = count("written_rows"),
                               .sent_bytes = count("sent_bytes"),
                               .fetching = Seconds(number("fetching")),
                               .waiting = Seconds(number("waiting")),
                               .host_hits = count("host_hits"),
                               .host_rows = count("host_rows"),
                               .host_memory_bytes = count("host_memory_bytes")};
      continue;
    }
    worker.caches[name] = {.device = device,
                           .hits = count("hits"),
                           .misses = count("misses"),
                           .stale = count("stale"),
                           .masked = count("masked"),
                           .rows = count("rows"),
                           .size_bytes = count("size_bytes"),
                           .refreshed = count("refreshed"),
                           .shards = CountOf(stats["shards"], "shards"),
                           .fresh_shards = CountOf(stats["fresh_shards"], "fresh_shards")};
  }
  return ToPython(Check(MetricsText(worker)));
}

}  // namespace

void BindMetrics(nb::module_& module) { module.def("metrics_text", MetricsOfStats); }

}  // namespace hotrow::python
