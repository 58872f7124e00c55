#include "tests/simulation/simulation.h"

#include <algorithm>

#include "server/cluster/decisions.h"
#include "tests/simulation/workload.h"

namespace hotrow::simulation {
namespace {

constexpr Duration kTimeOfFaults = 40s;
constexpr Duration kTimeToHeal = 120s;

Setup ChooseSetup(Scheduler& scheduler, const cluster::Safeguards& safeguards) {
  Setup setup = {.nodes = static_cast<uint32_t>(3 + scheduler.Below(3)), .safeguards = safeguards};
  setup.settings.shards = 2 + scheduler.Below(4);
  setup.settings.replicas = scheduler.Chance(0.1) ? 1 : scheduler.Chance(0.7) ? 2 : 3;
  setup.settings.min_copies = setup.settings.replicas > 1 && scheduler.Chance(0.25) ? 2 : 1;
  setup.settings.replicas_follow_nodes = scheduler.Chance(0.25);  // Rather than those two.
  setup.settings.durability = scheduler.Chance(0.3) ? Durability::kSync : Durability::kLog;
  setup.history_bytes = scheduler.Chance(0.5) ? 1000 : 100'000;
  setup.repair_after = scheduler.Chance(0.5) ? 3s : 5min;
  setup.silence_limit = scheduler.Chance(0.4) ? 450ms : cluster::kSilenceLimit;
  return setup;
}

class Run {
 public:
  Run(uint64_t seed, const Scenario& scenario)
      : with_jobs_(scenario.with_jobs),
        scheduler_(seed, scenario.traces),
        world_(scheduler_, ChooseSetup(scheduler_, scenario.safeguards)),
        workload_(world_) {}

  Result Finish() && {
    scheduler_.Start(nullptr, [this] { Direct(); });
    scheduler_.Run();
    result_.violations = workload_.violations;
    result_.writes = workload_.writes_acknowledged;
    result_.reads = workload_.reads;
    result_.leased_writes = workload_.leased_writes;
    result_.leases_lost = workload_.leases_lost;
    return result_;
  }

 private:
  void Direct() {
    for (Machine& machine : world_.machines) world_.Boot(machine);
    for (size_t client = 0; client < Workload::kClients; ++client) {
      scheduler_.Start(nullptr, [this, client] { workload_.RunClient(client); });
    }
    for (size_t client = 0; with_jobs_ && client < 2; ++client) {
      scheduler_.Start(nullptr, [this, client] { workload_.RunJobs(client); });
    }
    scheduler_.Start(nullptr, [this] {
      for (; !healing_; scheduler_.Sleep(scheduler_.Between(50ms, 1s))) Operate();
    });
    while (scheduler_.now() < Time(kTimeOfFaults) && workload_.violations.empty()) {
      scheduler_.Sleep(scheduler_.Between(0s, scheduler_.Chance(0.3) ? 100ms : 3s));
      CauseFault();
    }
    if (workload_.violations.empty()) HealAndJudge();
    result_.map_version = world_.map != nullptr ? world_.map->version : 0;
    healing_ = ended_ = workload_.stopping = workload_.abandoned = true;
    for (Machine& machine : world_.machines) world_.Kill(machine);
  }

  Machine& AnyMachine() { return world_.machines[scheduler_.Below(world_.machines.size())]; }
  void Note(std::string_view what, std::string_view whom = "") {
    scheduler_.Trace("fault", fmt::format("{} {}", what, whom));
  }

  // Whether the member came back short, and has not yet made up for it. Nothing in the map shows
  // so.
  bool IsShort(const cluster::Member& member, uint32_t shard) const {
    const auto had = short_of_.find(member.node);
    if (had == short_of_.end()) return false;
    const auto machine = std::ranges::find(world_.machines, member.node, &Machine::name);
    return machine->server == nullptr ||
           machine->server->store->replica(Shard{shard}).state().applied.sequence <
               had->second[shard];
  }

  bool SomeMemberIsShort() const {
    for (uint32_t shard = 0; shard < world_.map->shards.size(); ++shard) {
      const auto is_short = [&](const cluster::Member& member) { return IsShort(member, shard); };
      if (std::ranges::any_of(world_.map->shards[shard].members, is_short)) return true;
    }
    return false;
  }

  bool OthersHaveEveryWrite(const Machine& machine) const {
    for (uint32_t shard = 0; shard < world_.map->shards.size(); ++shard) {
      const auto has_them = [&](const cluster::Member& member) {
        const auto report = lost_data_.find(member.node);
        return member.node != machine.name && world_.map->IsCurrent(member) &&
               (report == lost_data_.end() || report->second != member.incarnation) &&
               !IsShort(member, shard);
      };
      if (std::ranges::none_of(world_.map->shards[shard].members, has_them)) return false;
    }
    return true;
  }

  // Mostly, so that few runs end with an operator accepting loss.
  bool CanBeSpared(const Machine& machine) {
    return world_.map != nullptr &&
           (OthersHaveEveryWrite(machine) || (scheduler_.Chance(0.05) && !SomeMemberIsShort()));
  }

  // The machine comes back in the same incarnation, with a prefix of its log or from a snapshot of
  // this run. Others are killed with it, so that they remember only what they have logged.
  void Shorten(Machine& machine) {
    const std::shared_ptr<Server> server = machine.server;
    const Disk snapshot = *machine.disk;
    scheduler_.Sleep(scheduler_.Between(0ms, scheduler_.Chance(0.7) ? 100ms : 4s));
    if (machine.server != server || SomeMemberIsShort() || !OthersHaveEveryWrite(machine)) return;
    std::vector<storage::Sequence>& had = short_of_[machine.name];
    had.resize(server->store->shards());
    for (uint32_t shard = 0; shard < had.size(); ++shard) {
      had[shard] = server->store->replica(Shard{shard}).state().last.sequence;
    }
    const double share = scheduler_.Chance(0.5) ? 1 : 0.5;
    for (Machine& other : world_.machines) {
      if (&other == &machine || scheduler_.Chance(share)) world_.Kill(other);
    }
    if (scheduler_.Chance(0.5)) {
      Note("restoring a snapshot of", machine.name);
      machine.disk = std::make_shared<Disk>(snapshot);
    } else {
      Note("cutting the log of", machine.name);
      machine.disk->CutLog(scheduler_);
    }
    disk_went_back_ = true;
    ++result_.short_returns;
  }

  void NoteLossOfData(const Machine& machine) {
    const auto node = world_.map->nodes.find(machine.name);
    if (node != world_.map->nodes.end()) lost_data_[machine.name] = node->second.incarnation;
  }

  void BootLater(Machine& machine) {
    scheduler_.Start(nullptr, [this, &machine] {
      scheduler_.Sleep(scheduler_.Between(0s, scheduler_.Chance(0.5) ? 500ms : 8s));
      if (machine.server == nullptr && !ended_) world_.Boot(machine);
    });
  }

  void CutForAWhile(const std::vector<std::pair<std::string, std::string>>& cuts) {
    world_.cuts.insert(cuts.begin(), cuts.end());
    scheduler_.Start(nullptr, [this, cuts] {
      scheduler_.Sleep(scheduler_.Between(200ms, 8s));
      for (const auto& cut : cuts) world_.cuts.erase(cut);
    });
  }

  // A machine loses some of its links, in one direction or both.
  void Partition(const Machine& machine) {
    std::vector<std::string> others = {std::string(World::kEtcd), Workload::ClientName(1)};
    for (const Machine& other : world_.machines) others.push_back(other.name);
    const double share = scheduler_.Chance(0.5) ? 1 : 0.5;
    std::vector<std::pair<std::string, std::string>> cuts;
    for (const std::string& other : others) {
      if (scheduler_.Chance(share)) cuts.emplace_back(machine.name, other);
      if (scheduler_.Chance(share)) cuts.emplace_back(other, machine.name);
    }
    Note(share == 1 ? "isolating" : "partly isolating", machine.name);
    CutForAWhile(cuts);
  }

  void CauseFault() {
    Machine& machine = AnyMachine();
    const size_t kind = scheduler_.Below(100);
    const bool syncs = world_.setup.settings.durability == Durability::kSync;
    if (kind < 14) {
      Note("killing", machine.name);
      world_.Kill(machine);
    } else if (kind < 28 && (syncs || CanBeSpared(machine))) {
      Note("cutting the power of", machine.name);
      world_.Kill(machine);
      machine.disk->LosePower(scheduler_);
      ++machine.boot_id;
      if (!syncs) NoteLossOfData(machine);
    } else if (kind < 31 && CanBeSpared(machine)) {
      Note("emptying the disk of", machine.name);
      world_.Kill(machine);
      machine.disk = std::make_shared<Disk>();
      NoteLossOfData(machine);
    } else if (kind < 34 && !etcd_went_back_ && machine.disk_before_boot != nullptr &&
               CanBeSpared(machine)) {
      Note("restoring an old directory of", machine.name);
      world_.Kill(machine);
      machine.disk = std::exchange(machine.disk_before_boot, nullptr);
      disk_went_back_ = true;
      NoteLossOfData(machine);
    } else if (kind < 41) {
      Note("stopping", machine.name);
      world_.StopCleanly(machine);
    } else if (kind < 49 && machine.server != nullptr) {
      Note("pausing", machine.name);
      machine.server->process->paused_until = scheduler_.now() + scheduler_.Between(100ms, 6s);
    } else if (kind < 77) {
      Partition(machine);
    } else if (kind < 83) {
      Note("cutting off etcd");
      std::vector<std::pair<std::string, std::string>> cuts;
      for (const Machine& other : world_.machines) cuts.emplace_back(other.name, World::kEtcd);
      CutForAWhile(cuts);
    } else if (kind < 86 && machine.server != nullptr) {
      Note("filling or freeing the disk of", machine.name);
      machine.server->store->full = !machine.server->store->full;
    } else if (kind == 86 && !disk_went_back_ && AllHaveJoined()) {
      Note("emptying etcd");
      etcd_went_back_ = true;
      world_.map = nullptr;
    } else if (kind > 86 && kind < 93 && !etcd_went_back_ && machine.server != nullptr &&
               machine.server->answers) {
      Shorten(machine);
    } else {
      world_.trouble = std::array{0.0, 0.002, 0.02, 0.1}[scheduler_.Below(4)];
      Note("troubling messages at", std::to_string(world_.trouble));
    }
    for (Machine& other : world_.machines) {
      if (other.server == nullptr) BootLater(other);
    }
  }

  // A node with an empty disk would otherwise found a new cluster.
  bool AllHaveJoined() const {
    return std::all_of(world_.machines.begin(), world_.machines.end(),
                       [](const Machine& machine) { return machine.disk->notes.contains("MAP"); });
  }

  template <typename Work>
  auto Ask(Work work) {
    using T = typename std::invoke_result_t<Work, cluster::Operations&>::value_type;
    return world_.Call<T>("operator", AnyMachine().name, 5s,
                          [work](Server& server) { return work(server.node->operations()); });
  }

  void Operate() {
    const std::string name = AnyMachine().name;
    const size_t kind = scheduler_.Below(20);
    const uint64_t rate = scheduler_.Chance(0.3) ? 2000 : 0;
    Ask([=](cluster::Operations& operations) -> absl::StatusOr<bool> {
      if (kind < 6) return operations.SetDraining(name, kind < 3).ok();
      if (kind == 6) return operations.RemoveNode(name).ok();
      if (kind == 7) return operations.Recover(/*accept_loss=*/false, /*dry_run=*/false).ok();
      return operations.Rebalance({.bytes_per_s = rate}).ok();
    }).IgnoreError();
  }

  // What an operator would do, as `status` suggests.
  void Mend() {
    for (Machine& machine : world_.machines) {
      const bool was_removed = world_.map != nullptr && !world_.map->nodes.contains(machine.name);
      if (was_removed && machine.server != nullptr && machine.server->answers) world_.Kill(machine);
      if (machine.server == nullptr) world_.Boot(machine);
    }
    scheduler_.Sleep(1s);
    const auto answers = [](const Machine& machine) {
      return machine.server != nullptr && machine.server->answers;
    };
    if (world_.map != nullptr &&
        !std::all_of(world_.machines.begin(), world_.machines.end(), answers))
      return;
    const auto plan =
        Ask([](auto& operations) { return operations.Recover(false, /*dry_run=*/true); });
    if (!plan.ok() || (plan->shards.empty() && !plan->rebuilds_map)) return;
    bool accepts = false;
    for (const ShardRecovery& shard : plan->shards) {
      if (!shard.may_lose_writes) continue;
      accepts = result_.accepted_loss = true;
      workload_.ForgiveLoss(shard.shard);
    }
    scheduler_.Trace("operator", accepts ? "recovering, and accepting loss" : "recovering");
    Ask([accepts](auto& operations) {
      return operations.Recover(accepts, /*dry_run=*/false);
    }).IgnoreError();
  }

  // Empty if nothing is wrong.
  std::string Problem() {
    const auto status =
        Ask([](auto& operations) { return absl::StatusOr<StoreStatus>(operations.GetStatus()); });
    if (!status.ok()) return status.status().ToString();
    if (!status->problems.empty()) return status->problems.front();
    const auto moves = Ask([](auto& operations) { return operations.Rebalance({}); });
    if (!moves.ok() || !moves->empty())
      return "the rebalance does not end: " + moves.status().ToString();
    for (const Machine& machine : world_.machines) {
      for (uint32_t shard = 0; shard < world_.map->shards.size() && machine.server != nullptr;
           ++shard) {
        if (world_.map->shards[shard].FindMember(machine.name) != nullptr) continue;
        if (!machine.server->store->replica(Shard{shard}).state().is_vacant())
          return "a moved shard is not erased";
      }
    }
    return workload_.clients_running == 0 ? "" : "a write is never acknowledged";
  }

  std::string Verify(uint32_t shard) {
    for (std::optional<std::string> from = ""; from;) {
      const auto stretch = world_.Call<VerifiedStretch>(
          "operator", world_.map->shards[shard].primary().node, 5s,
          [shard, from](Server& server) { return server.node->operations().Verify(shard, *from); });
      if (!stretch.ok()) return stretch.status().ToString();
      for (const ReplicaMismatch& mismatch : stretch->mismatches) {
        workload_.violations.push_back(
            fmt::format("shard {} differs on node {}", shard, mismatch.node));
      }
      from = stretch->next;
    }
    return "";
  }

  void HealAndJudge() {
    Note("healing");
    healing_ = workload_.stopping = true;
    world_.trouble = 0;
    world_.cuts.clear();
    for (const Machine& machine : world_.machines) {
      if (machine.server != nullptr) machine.server->store->full = false;
    }
    scheduler_.Sleep(7s);  // Until pauses are over, and the last late message has arrived.
    const Time give_up = scheduler_.now() + kTimeToHeal;
    do {
      Mend();
      for (const Machine& machine : world_.machines) {
        Ask([name = machine.name](auto& operations) -> absl::StatusOr<bool> {
          return operations.SetDraining(name, false).ok();
        }).IgnoreError();
      }
      result_.stuck = Problem();
      for (uint32_t shard = 0; shard < world_.setup.settings.shards && result_.stuck.empty();
           ++shard) {
        result_.stuck = Verify(shard);
      }
      if (result_.stuck.empty() && !workload_.ReadAll()) result_.stuck = "a counter cannot be read";
    } while (!result_.stuck.empty() && scheduler_.now() < give_up);
  }

  const bool with_jobs_;
  Scheduler scheduler_;
  World world_;
  Workload workload_;
  Result result_;
  std::map<std::string, cluster::Incarnation> lost_data_;
  // By node and shard, how far its log went before it was last shortened.
  std::map<std::string, std::vector<storage::Sequence>> short_of_;
  // Each shows the other, so a run has only one of them.
  bool etcd_went_back_ = false;
  bool disk_went_back_ = false;
  bool healing_ = false;
  bool ended_ = false;
};

}  // namespace

Result Simulate(uint64_t seed, const Scenario& scenario) { return Run(seed, scenario).Finish(); }

}  // namespace hotrow::simulation
