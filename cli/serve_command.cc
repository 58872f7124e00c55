#include <unistd.h>

#include <chrono>
#include <csignal>
#include <future>
#include <thread>

#include "cli/commands.h"
#include "cli/server_heap.h"
#include "cli/server_settings.h"
#include "cli/service_manager.h"
#include "common/logging.h"
#include "common/status.h"
#include "server/cluster/etcd_map_store.h"

namespace hotrow::cli {
namespace {

// Every thread blocks SIGHUP, so it stays pending until it is taken here.
void ReloadIfHungUp(service::Server& server) {
  sigset_t hangup;
  sigemptyset(&hangup);
  sigaddset(&hangup, SIGHUP);
  const timespec now{};
  if (sigtimedwait(&hangup, nullptr, &now) != SIGHUP) return;
  const absl::Status status = server.Reload();
  if (status.ok()) return LogInfo("read the certificates and tokens again");
  LogWarning(fmt::format("keeping the old certificates and tokens: {}", Message(status)));
}

// Becomes ready at the first SIGTERM or SIGINT; the second ends the process. Call it before any
// other thread starts, so that all inherit the signal mask.
std::future<void> WatchForStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigset_t blocked = signals;
  sigaddset(&blocked, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);

  std::promise<void> stop;
  std::future<void> stop_requested = stop.get_future();
  std::thread([signals, stop = std::move(stop)]() mutable {
    int first = 0;
    sigwait(&signals, &first);
    stop.set_value();
    // timeout(1) and others signal a process and then its group, which is one request, not two.
    const auto echo_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    int next = 0;
    do {
      sigwait(&signals, &next);
    } while (next == first && std::chrono::steady_clock::now() < echo_until);
    _exit(128 + next);
  }).detach();
  return stop_requested;
}

absl::Status Restart(service::ServerOptions options, std::unique_ptr<service::Server>& server) {
  options.listen.port = server->address().port;
  HOTROW_RETURN_IF_ERROR(std::exchange(server, nullptr)->Stop());
  HOTROW_ASSIGN_OR_RETURN(server, service::Server::Start(options));
  return absl::OkStatus();
}

absl::Status Serve(const Arguments& arguments) {
  ShareHeapBetweenThreads();
  const std::future<void> stop_requested = WatchForStopSignals();

  absl::StatusOr<service::ServerOptions> options = ReadServerOptions(arguments);
  if (!options.ok()) return AsUsageError(options.status());
  FitHeapToBudget(options->engine.memory_bytes);
  options->open_map_store = [&](std::vector<std::string> urls, std::string name) {
    return cluster::OpenEtcdMapStore(std::move(urls), std::move(name), options->cluster->etcd_tls,
                                     options->etcd_login);
  };
  HOTROW_ASSIGN_OR_RETURN(auto server, service::Server::Start(*options));

  absl::Status status;
  if (stop_requested.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    if (options->http) LogInfo("the status page is at " + server->http_url());
    status = Print(fmt::format("serving {} on hotrow://{}\n", Quote(options->engine.directory),
                               server->address().ToString()));
    TellServiceManager("READY=1");
  }
  while (status.ok() &&
         stop_requested.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    TrimHeapNearLimit(options->engine.memory_bytes);
    ReloadIfHungUp(*server);
    if (server->AwaitsRebuild()) HOTROW_RETURN_IF_ERROR(Restart(*options, server));
  }
  LogInfo("stopping; a second signal ends the server without a flush");
  status.Update(server->Stop());
  return status;
}

}  // namespace

Command ServeCommand() {
  return {"serve", "Serve a directory until SIGTERM or SIGINT", ServerParameters(), Serve};
}

}  // namespace hotrow::cli
