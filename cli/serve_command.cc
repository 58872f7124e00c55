#include <malloc.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "cli/commands.h"
#include "cli/server_settings.h"
#include "common/logging.h"
#include "common/status.h"
#include "server/cluster/etcd_map_store.h"

namespace hotrow::cli {
namespace {

void PrepareProcessToServe() {
  // Freed request buffers are to be reused by all connection threads, rather than kept in an arena
  // for each or mapped anew for each call. The memory budget counts on it.
  mallopt(M_ARENA_MAX, 2);
  mallopt(M_MMAP_THRESHOLD, 8 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 16 * kMiB);
}

// 0 if the system does not say.
uint64_t ResidentBytes() {
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

// The allocator keeps the holes between buffers of many sizes and lifetimes, which replication and
// copies leave by the tens of megabytes. Giving them back costs page faults when they are used
// again, so it is done only once the process nears the size that it is allowed.
void TrimHeapUntil(const std::future<void>& stop_requested, uint64_t budget_bytes) {
  const uint64_t near_limit = budget_bytes + budget_bytes / 20 + 32 * kMiB;
  while (stop_requested.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    if (ResidentBytes() > near_limit) malloc_trim(0);
  }
}

// Becomes ready at the first SIGTERM or SIGINT; the second ends the process. Call it before any
// other thread starts, so that all inherit the signal mask.
std::future<void> WatchForStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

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

absl::Status Serve(const Arguments& arguments) {
  PrepareProcessToServe();
  const std::future<void> stop_requested = WatchForStopSignals();

  absl::StatusOr<service::ServerOptions> options = ReadServerOptions(arguments);
  if (!options.ok()) return AsUsageError(options.status());
  options->open_map_store = cluster::OpenEtcdMapStore;
  HOTROW_ASSIGN_OR_RETURN(const auto server, service::Server::Start(*options));

  absl::Status status;
  if (stop_requested.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    status = Print(fmt::format("serving {} on hotrow://{}\n", Quote(options->engine.directory),
                               server->address().ToString()));
    if (status.ok()) TrimHeapUntil(stop_requested, options->engine.memory_bytes);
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
