#include "tests/simulation/world.h"

#include "server/cluster/map_json.h"

namespace hotrow::simulation {
namespace {

using cluster::ClusterMap;
using cluster::MapPtr;

class SimulatedTransport final : public cluster::Transport {
 public:
  SimulatedTransport(World& world, const Process& process, std::string name)
      : world_(world), process_(process), name_(std::move(name)) {}

  absl::StatusOr<cluster::Reply> Call(const std::string& address, const cluster::Request& request,
                                      Duration timeout,
                                      const std::function<bool()>& wanted) override {
    return world_.Call<cluster::Reply>(
        name_, process_.dead ? "nowhere" : address, timeout,
        [request](Server& server) { return server.node->Answer(request); }, wanted);
  }

 private:
  World& world_;
  const Process& process_;
  const std::string name_;
};

class SimulatedEtcd final : public cluster::MapStore {
 public:
  SimulatedEtcd(World& world, const Process& process, std::string name)
      : world_(world), process_(process), name_(std::move(name)) {}

  absl::StatusOr<MapPtr> Load() override {
    return Call<MapPtr>([&world = world_] { return world.map; });
  }

  absl::StatusOr<bool> Swap(const ClusterMap* expected, const ClusterMap& next) override {
    HOTROW_CHECK(ValidateMap(next).ok());
    const auto version_of = [](const ClusterMap* map) {
      return map != nullptr ? std::pair(map->id, map->version) : std::pair<uint64_t, uint64_t>();
    };
    // A swap that is sent twice answers as it did the first time.
    return Call<bool>([&world = world_, version_of, wanted = version_of(expected),
                       map = std::make_shared<const ClusterMap>(next),
                       swapped = std::make_shared<std::optional<bool>>()] {
      if (*swapped) return **swapped;
      *swapped = version_of(world.map.get()) == wanted;
      if (**swapped) world.map = map;
      return **swapped;
    });
  }

 private:
  template <typename T>
  absl::StatusOr<T> Call(const std::function<T()>& work) {
    if (process_.dead) return absl::InternalError("killed");
    const auto result = std::make_shared<T>();
    const World::Handler handle = [result, work](Server*) -> std::function<void()> {
      return [result, reply = work()] { *result = reply; };
    };
    if (world_.Exchange(name_, std::string(World::kEtcd), 1s, handle, nullptr)) return *result;
    return absl::UnavailableError("etcd does not answer");
  }

  World& world_;
  const Process& process_;
  const std::string name_;
};

}  // namespace

World::World(Scheduler& world_scheduler, const Setup& world_setup)
    : scheduler(world_scheduler), setup(world_setup), machines(setup.nodes) {
  for (size_t i = 0; i < machines.size(); ++i) machines[i].name = fmt::format("n{}", i);
}

void World::Boot(Machine& machine) {
  machine.disk_before_boot =
      machine.disk->notes.contains("MAP") ? std::make_shared<Disk>(*machine.disk) : nullptr;
  const auto server = machine.server = std::make_shared<Server>();
  server->process = std::make_shared<Process>(scheduler, machine.name);
  Process& process = *server->process;
  const cluster::ClusterSettings& settings = setup.settings;
  server->store =
      std::make_unique<MemoryStore>(process, *machine.disk, settings.shards, setup.history_bytes,
                                    settings.durability == Durability::kSync);
  server->transport = std::make_unique<SimulatedTransport>(*this, process, machine.name);
  server->map_store = std::make_unique<SimulatedEtcd>(*this, process, machine.name);
  const auto unless_default = [&](uint32_t number) {
    return settings.replicas_follow_nodes ? std::nullopt : std::optional(number);
  };
  const cluster::NodeSettings node_settings = {
      {.cluster = "c",
       .node = machine.name,
       .weight = machine.weight,
       .replicas = unless_default(settings.replicas),
       .min_copies = unless_default(settings.min_copies),
       .repair_after = std::chrono::ceil<std::chrono::milliseconds>(setup.repair_after),
       .timers = {.silence_limit = setup.silence_limit}},
      machine.name,
      settings.durability,
      machine.boot_id,
      setup.safeguards,
      /*has_address_to_itself=*/true};
  ++server->calls;
  scheduler.Start(server->process, [&machine, server, node_settings, disk = machine.disk] {
    auto node = cluster::Node::Start(
        node_settings, {*server->process, *server->transport, *server->map_store, *server->store});
    server->process->Log(node.ok() ? "started" : node.status().ToString());
    if (node.ok()) server->node = *std::move(node);
    server->answers = server->node != nullptr && !server->process->dead;
    --server->calls;
    if (server->node == nullptr && machine.server == server) machine.server.reset();
  });
}

void World::Kill(Machine& machine) {
  const std::shared_ptr<Server> server = std::exchange(machine.server, nullptr);
  if (server == nullptr) return;
  server->process->dead = true;
  server->process->paused_until = {};
  server->answers = false;
  ++server->calls;
  scheduler.Start(nullptr,
                  [this, server, disk = machine.disk] { Retire(server, /*cleanly=*/false); });
}

void World::StopCleanly(Machine& machine) {
  const std::shared_ptr<Server> server = machine.server;
  if (server == nullptr || !server->answers || std::exchange(server->leaves, true)) return;
  ++server->calls;
  scheduler.Start(server->process, [this, &machine, server, disk = machine.disk] {
    server->node->Leave();
    Retire(server, /*cleanly=*/true);
    if (machine.server == server) machine.server.reset();
  });
}

// The caller has counted itself as a call. A process that is stopping can be killed, and then the
// one that comes second leaves the work to the first.
void World::Retire(const std::shared_ptr<Server>& server, bool cleanly) {
  server->answers = false;
  if (std::exchange(server->retires, true)) {
    --server->calls;
    return;
  }
  while (server->calls > 1 && server->node == nullptr) scheduler.Sleep(20ms);
  if (server->node == nullptr) return;
  server->node->Stop();
  while (server->calls > 1) scheduler.Sleep(20ms);
  if (cleanly) server->node->Close(Deadline::After(1s)).IgnoreError();
  server->node.reset();
}

bool World::Travel(const std::string& from, const std::string& to) {
  scheduler.Sleep(scheduler.Chance(trouble) ? scheduler.Between(10ms, 6s)
                                            : scheduler.Between(50us, 4ms));
  return !scheduler.Chance(trouble) && !cuts.contains({from, to});
}

void World::Deliver(const std::string& to, const std::function<void(Server*)>& receive) {
  if (to == kEtcd) return receive(nullptr);
  for (const Machine& machine : machines) {
    if (machine.name != to || machine.server == nullptr || !machine.server->answers) continue;
    ++machine.server->calls;
    scheduler.Start(machine.server->process, [server = machine.server, receive] {
      receive(server.get());
      --server->calls;
    });
  }
}

bool World::Exchange(const std::string& from, const std::string& to, Duration timeout,
                     const Handler& handle, const std::function<bool()>& wanted) {
  const auto answered = std::make_shared<Latch>(scheduler);
  const auto receive = [this, from, to, handle, answered](Server* server) {
    const std::function<void()> arrive = handle(server);
    if (server != nullptr && server->process->dead) return;
    scheduler.Start(nullptr, [this, from, to, arrive, answered] {
      if (!Travel(to, from)) return;
      arrive();
      answered->Open();
    });
  };
  for (int copies = scheduler.Chance(trouble) ? 2 : 1; copies > 0; --copies) {
    scheduler.Start(nullptr, [this, from, to, receive, late = copies == 2] {
      if (late) scheduler.Sleep(scheduler.Between(0s, 3s));
      if (Travel(from, to)) Deliver(to, receive);
    });
  }
  // A connection that has lost a message is reset sooner or later.
  const Time give_up = scheduler.now() + std::min(timeout, scheduler.Between(500ms, 5s));
  while (!answered->WaitUntil(std::min(give_up, scheduler.now() + 250ms))) {
    if (scheduler.now() >= give_up || (wanted && !wanted())) return false;
  }
  return true;
}

}  // namespace hotrow::simulation
