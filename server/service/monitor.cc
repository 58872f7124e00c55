#include "server/service/monitor.h"

#include "common/status.h"
#include "common/version.h"
#include "server/service/status_metrics.h"
#include "server/service/status_page.h"

namespace hotrow::service {

Monitor::Monitor(Listener listener, Guard& guard, std::string name, std::string directory)
    : guard_(guard),
      name_(std::move(name)),
      directory_(std::move(directory)),
      http_(
          std::move(listener), [this](const HttpRequest& request) { return Answer(request); },
          [&guard] { return guard.tls(); }) {}

std::string Monitor::url() const {
  return fmt::format("{}://{}/", guard_.tls() ? "https" : "http", http_.address().ToString());
}

void Monitor::Watch(Subject subject) {
  const WriterLock lock(subject_mutex_);
  subject_ = std::move(subject);
}

void Monitor::LetGo() {
  const WriterLock lock(subject_mutex_);
  subject_.reset();
}

HttpResponse Monitor::Answer(const HttpRequest& request) {
  if (request.path == "/healthz") return {200, "ok\n"};
  const bool is_probe = request.path == "/readyz";
  if (!is_probe && request.path != "/" && request.path != "/metrics") {
    return {404, "the paths are /, /metrics, /healthz and /readyz\n"};
  }
  const bool trusted = guard_.RoleOf(request.token) >= Role::kRead;
  if (!is_probe && !trusted) {
    if (!request.token.empty())
      guard_.NoteDenial(Guard::Denial::kToken, request.client, "its token for HTTP is wrong");
    return {401, "this needs one of the server's tokens, as a bearer token or as the password\n"};
  }
  const ReaderLock lock(subject_mutex_);
  if (request.path == "/metrics") return Metrics();
  absl::StatusOr<HttpResponse> response = is_probe ? Readiness() : Page();
  if (response.ok()) return *std::move(response);
  return {503,
          trusted ? fmt::format("not ready: {}\n", Message(response.status())) : "not ready\n"};
}

absl::Status Monitor::CheckOpen() const {
  if (subject_) return absl::OkStatus();
  return absl::UnavailableError(stopping_ ? "the server is stopping" : "the store is being opened");
}

absl::Status Monitor::CheckReady(const cluster::NodeView& view) const {
  if (stopping_) return absl::UnavailableError("the server is stopping");
  if (!view.store.problems.empty()) return absl::UnavailableError(view.store.problems.front());
  if (guard_.HasExpired()) return absl::UnavailableError(cluster::kExpiredCertificate);
  return view.membership;
}

absl::StatusOr<HttpResponse> Monitor::Readiness() {
  HOTROW_RETURN_IF_ERROR(CheckOpen());
  HOTROW_ASSIGN_OR_RETURN(const cluster::NodeView view, subject_->view({}));
  HOTROW_RETURN_IF_ERROR(CheckReady(view));
  return HttpResponse{200, "ready\n"};
}

absl::StatusOr<HttpResponse> Monitor::Page() {
  HOTROW_RETURN_IF_ERROR(CheckOpen());
  HOTROW_ASSIGN_OR_RETURN(const StoreStatus status, subject_->status());
  return HttpResponse{200, StatusPage(status, name_), "text/html; charset=utf-8"};
}

absl::StatusOr<cluster::NodeView> Monitor::ViewForMetrics() {
  HOTROW_RETURN_IF_ERROR(CheckOpen());
  bool count = false;
  {
    const MutexLock lock(rows_mutex_);
    count = rows_due_.expired();
    if (count) rows_due_ = Deadline::After(std::chrono::minutes(1));
  }
  HOTROW_ASSIGN_OR_RETURN(cluster::NodeView view, subject_->view({.rows = count, .cluster = true}));
  const MutexLock lock(rows_mutex_);
  if (count) rows_.clear();
  for (TableStatus& table : view.store.tables) {
    if (count) rows_[table.info.generation] = table.estimated_rows;
    table.estimated_rows = rows_[table.info.generation];
  }
  return view;
}

HttpResponse Monitor::Metrics() {
  MetricPage page;
  const absl::StatusOr<cluster::NodeView> view = ViewForMetrics();
  const bool in_cluster = view.ok() && view->cluster;
  page.Add("hotrow_server_info", "The server's release, and its place in a cluster.", 1,
           {{"version", std::string(kVersion)},
            {"cluster", in_cluster ? view->cluster->name : ""},
            {"node", in_cluster ? name_ : ""}});
  page.Add("hotrow_ready", "1 if /readyz succeeds.", view.ok() && CheckReady(*view).ok());
  if (view.ok()) {
    AddViewMetrics(*view, name_, page);
    page.Add("hotrow_connections", "Of clients and other nodes.", subject_->connections());
  }
  calls_.AddTo(page);
  for (size_t kind = 0; kind < Guard::kDenialNames.size(); ++kind) {
    page.Add("hotrow_denied_total", "Connections and calls that were denied, by the cause.",
             guard_.denials(kind), {{"cause", Guard::kDenialNames[kind]}});
  }
  if (const TlsContext::Ptr tls = guard_.tls()) {
    page.Add("hotrow_certificate_expiry_timestamp_seconds", "When the certificate in use ends.",
             tls->expiry());
  }
  AddMachineMetrics(directory_, page);
  return {200, page.Text(), MetricPage::kContentType};
}

}  // namespace hotrow::service
