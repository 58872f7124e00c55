#include "client/remote/router.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "client/remote/exchange.h"
#include "client/remote/retries.h"
#include "thrift/cluster_conversions.h"

namespace hotrow::internal {
namespace {

// Every client is to ask nodes in the same order, whatever order the routes came in.
Routes SortedByName(Routes routes) {
  std::vector<uint32_t> order(routes.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](uint32_t a, uint32_t b) { return routes.nodes[a].name < routes.nodes[b].name; });
  std::vector<Routes::Node> nodes;
  std::vector<uint32_t> place(order.size());
  for (const uint32_t index : order) {
    place[index] = static_cast<uint32_t>(nodes.size());
    nodes.push_back(std::move(routes.nodes[index]));
  }
  routes.nodes = std::move(nodes);
  for (uint32_t& primary : routes.primaries) primary = place[primary];
  return routes;
}

// Keeps the connections of `old`, except those to nodes that have left.
TopologyPtr MakeTopology(Routes routes, const std::vector<Address>& seeds,
                         const wire::Credentials& credentials, const Topology& old) {
  std::map<std::string, size_t> old_places;
  for (size_t i = 0; i < old.pools.size(); ++i) old_places.emplace(old.pools[i]->address(), i);
  auto topology = std::make_shared<Topology>(Topology{std::move(routes)});
  const auto add = [&](const Address& address, size_t first_kept) {
    const auto found = old_places.find(address.ToString());
    const bool kept = found != old_places.end() && found->second >= first_kept;
    topology->pools.push_back(kept ? old.pools[found->second]
                                   : std::make_shared<ConnectionPool>(address, credentials));
  };
  for (const Routes::Node& node : topology->routes.nodes) add(*Address::Parse(node.address), 0);
  for (const Address& seed : seeds) {
    const auto same = [text = seed.ToString()](const PoolPtr& pool) {
      return pool->address() == text;
    };
    if (std::none_of(topology->pools.begin(), topology->pools.end(), same)) {
      add(seed, old.routes.nodes.size());
    }
  }
  return topology;
}

absl::StatusOr<Routes> FetchRoutes(ConnectionPool& pool, Deadline deadline) {
  wire::Routes routes;
  Exchange exchange(pool, deadline);
  exchange.Send(
      [](wire::HotrowClient& client, const wire::Call& call) { client.send_getRoutes(call); },
      deadline, nullptr);
  exchange.Receive([&](wire::HotrowClient& client) { client.recv_getRoutes(routes); });
  if (absl::IsDeadlineExceeded(exchange.status())) {
    return absl::UnavailableError(exchange.status().message());
  }
  HOTROW_RETURN_IF_ERROR(exchange.status());
  return wire::FromWire(routes);
}

bool AnswersHello(ConnectionPool& pool, Deadline deadline) {
  wire::Welcome welcome;
  Exchange exchange(pool, deadline);
  exchange.Send([](wire::HotrowClient& client, const wire::Call& call) { client.send_hello(call); },
                deadline, nullptr);
  exchange.Receive([&](wire::HotrowClient& client) { client.recv_hello(welcome); });
  return exchange.answered();
}

}  // namespace

TopologyPtr Router::topology() {
  Local& local = local_.get();
  const MutexLock lock(local.mutex);
  Prepare(local);
  return local.topology;
}

PoolPtr Router::Preferred() {
  Local& local = local_.get();
  const MutexLock lock(local.mutex);
  Prepare(local);
  return local.preferred;
}

void Router::PassOver(const PoolPtr& pool) {
  const std::vector<PoolPtr> others = Candidates(pool);
  Local& local = local_.get();
  const MutexLock lock(local.mutex);
  if (local.preferred == pool && !others.empty()) local.preferred = others.front();
}

void Router::Learn(bool clustered) {
  if (clustered) clustered_ = true;
  local_.get().unsure = false;
}

absl::Status Router::Refresh(Deadline::Clock::time_point since, Deadline deadline) {
  Local& local = local_.get();
  {
    const MutexLock lock(local.mutex);
    while (local.refreshing && local.refresh_began < since) {
      if (!local.refresh_ended.WaitUntil(local.mutex, deadline)) break;
    }
    if (local.refresh_began >= since) return local.refresh_status;
    if (local.refreshing || deadline.expired()) {
      return absl::UnavailableError("no node gave the cluster's routes in time");
    }
    local.refreshing = true;
  }
  const Deadline::Clock::time_point began = Deadline::Clock::now();
  absl::Status status = AskAround(deadline);
  const MutexLock lock(local.mutex);
  local.refreshing = false;
  local.refresh_began = began;
  local.refresh_status = status;
  local.refresh_ended.NotifyAll();
  return status;
}

void Router::KeepUpWith(const PoolPtr& pool, Deadline deadline) {
  constexpr auto kInterval = std::chrono::seconds(1);
  if (!clustered_) return;
  std::atomic<Deadline::Clock::time_point>& kept_up = local_.get().kept_up;
  const Deadline::Clock::time_point now = Deadline::Clock::now();
  Deadline::Clock::time_point last = kept_up;
  if (now - last < kInterval || !kept_up.compare_exchange_strong(last, now)) return;
  absl::StatusOr<Routes> routes = FetchRoutes(*pool, PatienceAfter({}, deadline));
  if (routes.ok()) Adopt(*std::move(routes), pool);
}

bool Router::IsSilentAlone(const PoolPtr& pool, Deadline deadline) {
  const std::vector<PoolPtr> others = Candidates(pool);
  if (others.empty() || AnswersHello(*pool, PatienceAfter({}, deadline))) return false;
  const Deadline patience = PatienceAfter({}, deadline);
  return std::any_of(others.begin(), others.end(), [&](const PoolPtr& other) {
    return !patience.expired() && AnswersHello(*other, patience);
  });
}

void Router::Prepare(Local& local) {
  if (local.topology != nullptr) return;
  const Routes* const inherited = routes_;
  local.topology =
      MakeTopology(inherited != nullptr ? *inherited : Routes(), seeds_, credentials_, {});
  local.preferred = local.topology->pools.front();
}

std::vector<PoolPtr> Router::Candidates(const PoolPtr& except) {
  Local& local = local_.get();
  const MutexLock lock(local.mutex);
  Prepare(local);
  std::vector<PoolPtr> pools = local.topology->pools;
  std::erase(pools, except);
  std::vector<PoolPtr> trusted = pools;
  std::erase_if(trusted, [](const PoolPtr& pool) { return pool->suspected(); });
  if (!trusted.empty()) pools = std::move(trusted);
  if (pools.empty()) return pools;

  // The others take turns, at random so that no rhythm of calls can leave one out.
  const auto preferred = std::find(pools.begin(), pools.end(), local.preferred);
  const bool leads = preferred != pools.end() && !local.preferred->suspected();
  if (leads) std::iter_swap(pools.begin(), preferred);
  const auto rest = pools.begin() + (leads ? 1 : 0);
  if (rest != pools.end()) {
    const auto count = static_cast<uint64_t>(pools.end() - rest);
    std::rotate(rest, rest + static_cast<ptrdiff_t>(HashKey(++local.turn) % count), pools.end());
  }
  return pools;
}

absl::Status Router::AskAround(Deadline deadline) {
  // A node that is cut off from etcd keeps giving its old routes, so a second one is asked too.
  constexpr int kOpinions = 2;
  constexpr Deadline::Clock::duration kLongestInVain = std::chrono::seconds(16);
  Deadline::Clock::duration& in_vain = local_.get().in_vain;
  const Deadline::Clock::time_point began = Deadline::Clock::now();
  absl::Status status = absl::UnavailableError("no node was asked");
  int opinions = 0;
  const Deadline last_start = PatienceAfter({}, deadline);
  for (const PoolPtr& pool : Candidates()) {
    absl::StatusOr<Routes> routes = FetchRoutes(*pool, PatienceAfter(in_vain, deadline));
    // A refusal outranks an error that may pass, and routes outrank both.
    if (routes.ok() || absl::IsUnavailable(status)) status = routes.status();
    // Being denied says nothing about the server.
    if (!absl::IsUnavailable(routes.status()) && !absl::IsUnauthenticated(routes.status())) {
      const bool news = routes.ok() && Adopt(*std::move(routes), pool);
      Learn(/*clustered=*/status.ok());
      if (news || ++opinions == kOpinions) break;
    }
    if (last_start.expired()) break;
  }
  in_vain = std::min(in_vain + (Deadline::Clock::now() - began), kLongestInVain);
  if (!absl::IsUnavailable(status)) in_vain = {};
  return Annotate(status, "cannot get the cluster's routes");
}

bool Router::Adopt(Routes routes, const PoolPtr& source) {
  Local& local = local_.get();
  const MutexLock lock(local.mutex);
  const Topology& old = *local.topology;
  if (old.routed() && routes.cluster_id == old.routes.cluster_id &&
      routes.version <= old.routes.version) {
    return false;
  }
  local.topology = MakeTopology(SortedByName(std::move(routes)), seeds_, credentials_, old);
  delete routes_.exchange(new Routes(local.topology->routes));
  const std::vector<PoolPtr>& pools = local.topology->pools;
  const bool stays = std::find(pools.begin(), pools.end(), source) != pools.end();
  local.preferred = stays ? source : pools.front();
  return true;
}

}  // namespace hotrow::internal
