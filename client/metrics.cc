#include "hotrow/metrics.h"

#include "common/catalog.h"
#include "common/net/http_server.h"
#include "common/net/metric_page.h"
#include "common/status.h"

namespace hotrow {
namespace {

void AddCacheMetrics(const std::string& name, const CacheStats& stats, MetricPage& page) {
  const auto add = [&](const std::string& metric, const char* help, double value) {
    page.Add("hotrow_cache_" + metric, help, value, {{"cache", name}, {"device", stats.device}});
  };
  add("hits_total", "Keys that the cache had.", stats.hits);
  add("misses_total", "Keys that it did not have.", stats.misses);
  add("stale_hits_total", "Hits that only outage_staleness allowed.", stats.stale);
  add("masked_misses_total", "Misses that were answered with a mask.", stats.masked);
  add("refreshed_rows_total", "Rows read again because they had changed.", stats.refreshed);
  add("rows", "Rows held now.", stats.rows);
  add("size_bytes", "The cache's budget.", stats.size_bytes);
  add("shards", "The store's shards, once the cache has heard of them.", stats.shards);
  add("fresh_shards", "Shards whose change feed is up to date.", stats.fresh_shards);
}

void AddTrainerMetrics(const std::string& name, const TrainerStats& stats, MetricPage& page) {
  const auto add = [&](const std::string& metric, const char* help, double value) {
    page.Add("hotrow_trainer_" + metric, help, value,
             {{"trainer", name}, {"device", stats.device}});
  };
  add("steps_total", "Steps that were applied.", stats.steps);
  add("skipped_steps_total", "Steps that were skipped.", stats.skipped_steps);
  add("hits_total", "Distinct keys of batches that the cache had.", stats.hits);
  add("misses_total", "Distinct keys of batches that were fetched.", stats.misses);
  add("rows", "Rows held now.", stats.rows);
  add("memory_bytes", "The memory that they take.", stats.memory_bytes);
  add("written_rows_total", "Rows that the store has acknowledged.", stats.written_rows);
  add("sent_bytes_total", "Sent to other ranks.", stats.sent_bytes);
  add("fetching_seconds_total", "Spent in the background on fetches.", stats.fetching.count());
  add("waiting_seconds_total", "Spent by calls on waiting for rows.", stats.waiting.count());
}

}  // namespace

absl::StatusOr<std::string> MetricsText(const WorkerStats& stats) {
  MetricPage page;
  for (const auto& [name, cache] : stats.caches) {
    HOTROW_RETURN_IF_ERROR(ValidateCatalogName("a cache", name));
    AddCacheMetrics(name, cache, page);
  }
  for (const auto& [name, trainer] : stats.trainers) {
    HOTROW_RETURN_IF_ERROR(ValidateCatalogName("a trainer", name));
    AddTrainerMetrics(name, trainer, page);
  }
  return page.Text();
}

absl::StatusOr<MetricsServer> MetricsServer::Start(std::string_view listen,
                                                   std::function<WorkerStats()> collect) {
  if (!collect) return Invalid("a metrics server needs a function that collects the stats");
  HOTROW_RETURN_IF_ERROR(MetricsText(collect()).status());
  HOTROW_ASSIGN_OR_RETURN(const Address address, Address::Parse(listen));
  HOTROW_ASSIGN_OR_RETURN(Listener listener, Listener::Open(address));
  const auto answer = [collect = std::move(collect)](const HttpRequest& request) -> HttpResponse {
    if (request.path != "/metrics") return {404, "the only path is /metrics\n"};
    const absl::StatusOr<std::string> text = MetricsText(collect());
    if (!text.ok()) return {503, fmt::format("{}\n", Message(text.status()))};
    return {200, *text, MetricPage::kContentType};
  };
  return MetricsServer(std::make_shared<HttpServer>(std::move(listener), answer));
}

std::string MetricsServer::address() const { return server_->address().ToString(); }

}  // namespace hotrow
