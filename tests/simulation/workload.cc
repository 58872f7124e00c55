#include "tests/simulation/workload.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/key_hash.h"

namespace hotrow::simulation {

uint32_t Workload::ShardOf(Key key) const {
  return ShardOfHash(HashKey(key), world_.setup.settings.shards);
}

std::string Workload::PrimaryOf(const Client& client, Key key) const {
  return client.routes != nullptr ? client.routes->shards[ShardOf(key)].primary().node : "n0";
}

// Unlike a real client, it also takes routes that are older than those it has.
void Workload::RefreshRoutes(Client& client) {
  const std::string& node = world_.machines[world_.scheduler.Below(world_.machines.size())].name;
  const auto routes = world_.Call<cluster::MapPtr>(
      client.name, node, 100ms, [](Server& server) { return server.node->Map(); });
  if (routes.ok()) client.routes = *routes;
}

void Workload::RunClient(size_t number) {
  Scheduler& scheduler = world_.scheduler;
  Client client = {ClientName(number), {.client = {1, number}}};
  ++clients_running;
  while (!stopping) {
    // Some only read, so that no stuck write keeps them from a deposed primary.
    if (number >= 2 && scheduler.Chance(0.8)) {
      Write(client);
    } else {
      Read(client, number == 0 ? last_written_ : scheduler.Below(kKeys));
    }
    scheduler.Sleep(scheduler.Between(0ms, 60ms));
  }
  --clients_running;
}

absl::Status Workload::Send(const Client& client, const std::string& node, const Increment& write) {
  const auto apply = [write](Server& server) -> absl::StatusOr<bool> {
    Increment received = write;
    HOTROW_RETURN_IF_ERROR(server.node->Write(received, 3s));
    return true;
  };
  return world_.Call<bool>(client.name, node, world_.scheduler.Between(20ms, 600ms), apply)
      .status();
}

void Workload::Write(Client& client) {
  Scheduler& scheduler = world_.scheduler;
  client.id.oldest_unfinished = ++client.id.sequence;
  std::set<Key> unsent;
  for (size_t count = scheduler.Chance(0.6) ? 1 : 4; count > 0; --count)
    unsent.insert(scheduler.Below(kKeys));
  for (const Key key : unsent) ++counters_[key].begun;
  while (!unsent.empty() && !abandoned) {
    const std::string primary = PrimaryOf(client, *unsent.begin());
    Increment write;
    write.id = client.id;
    std::set<Shard> shards;
    for (const Key key : unsent) {
      if (PrimaryOf(client, key) != primary) continue;
      write.keys.push_back(key);
      shards.insert(Shard{ShardOf(key)});
    }
    write.shards.assign(shards.begin(), shards.end());
    if (!Send(client, primary, write).ok()) {
      if (scheduler.Chance(0.02)) return;  // Its deadline has passed, and nobody knows the outcome.
      scheduler.Sleep(scheduler.Chance(0.03) ? scheduler.Between(0s, 8s) : 20ms);
      RefreshRoutes(client);
      continue;
    }
    ++writes_acknowledged;
    for (const Key key : write.keys) {
      ++counters_[key].acknowledged;
      unsent.erase(key);
      last_written_ = key;
    }
  }
}

bool Workload::Read(Client& client, Key key) {
  Counter& counter = counters_[key];
  const float least = std::max(counter.acknowledged, counter.seen);
  const std::string primary = PrimaryOf(client, key);
  const auto value = world_.Call<float>(
      client.name, primary, 300ms,
      [&world = world_, key, shard = Shard{ShardOf(key)}](Server& server) -> absl::StatusOr<float> {
        float read = 0;
        HOTROW_RETURN_IF_ERROR(server.node->Read({&shard, 1}, 1s, [&] {
          world.scheduler.Sleep(world.scheduler.Chance(0.01) ? world.scheduler.Between(0ms, 250ms)
                                                             : 10us);
          read = server.store->Read(key);
          return absl::OkStatus();
        }));
        return read;
      });
  if (!value.ok()) {
    RefreshRoutes(client);
    return false;
  }
  ++reads;
  counter.seen = std::max(counter.seen, *value);
  const char* const fault = *value > counter.begun ? "a write was doubled"
                            : *value < least       ? "a write was lost, or a read stale"
                                                   : nullptr;
  if (fault == nullptr || counter.forgiven) return true;
  violations.push_back(fmt::format("{}: node {} gave {} for key {} of shard {}, not {} to {}",
                                   fault, primary, *value, key, ShardOf(key), least,
                                   counter.begun));
  world_.scheduler.Trace(client.name, violations.back());
  return true;
}

void Workload::RunJobs(size_t number) {
  Client client = {ClientName(number), {.client = {2, number}}};
  while (!stopping) {
    Increment unleased;
    unleased.token = 0;
    (world_.scheduler.Chance(0.5) ? RunAttempt(client) : SendLeased(client, unleased))
        .IgnoreError();
    world_.scheduler.Sleep(world_.scheduler.Between(0ms, 1s));
  }
}

// A write under a lease may succeed only if nobody else has written since the lease was taken.
absl::Status Workload::RunAttempt(Client& client) {
  Scheduler& scheduler = world_.scheduler;
  const uint64_t token = ++last_token_;
  Increment take;
  take.lease = std::make_shared<storage::LoggedLease>(storage::LoggedLease{
      token, LeaseEnd::kNone, {scheduler.Chance(0.8) ? "a" : "b", "", 700ms}, {kLeasedGeneration}});
  HOTROW_RETURN_IF_ERROR(SendLeased(client, take));
  HOTROW_ASSIGN_OR_RETURN(float own, ReadLeased(client));
  for (;; ++own) {
    scheduler.Sleep(scheduler.Between(0ms, 200ms));
    HOTROW_ASSIGN_OR_RETURN(const float before, ReadLeased(client));
    Increment write;
    write.token = token;
    absl::Status status = SendLeased(client, write);
    const bool unheard_of = absl::StrContains(status.message(), "ended long ago") &&
                            last_token_ - token < engine::LeaseBook::kMostLost / 2;
    if ((status.ok() ? before != own : unheard_of) && !counters_[kLeasedKey].forgiven) {
      violations.push_back(
          fmt::format("lease {} {}", token, status.ok() ? "let another write" : "went missing"));
    }
    ++(status.ok() ? leased_writes : leases_lost);
    if (!status.ok()) return status;
  }
}

absl::Status Workload::SendLeased(Client& client, Increment write) {
  client.id.oldest_unfinished = ++client.id.sequence;
  write.id = client.id;
  write.shards = {Shard{ShardOf(kLeasedKey)}};
  if (write.token) {
    write.keys = {kLeasedKey};
    ++counters_[kLeasedKey].begun;
  }
  for (; !stopping; RefreshRoutes(client)) {
    absl::Status status = Send(client, PrimaryOf(client, kLeasedKey), write);
    if (status.ok() && write.token) ++counters_[kLeasedKey].acknowledged;
    if (status.ok() || absl::IsFailedPrecondition(status) || absl::IsAborted(status)) return status;
    world_.scheduler.Sleep(20ms);
  }
  return absl::CancelledError("");
}

absl::StatusOr<float> Workload::ReadLeased(Client& client) {
  for (; !stopping; world_.scheduler.Sleep(20ms)) {
    if (Read(client, kLeasedKey)) return counters_[kLeasedKey].seen;
  }
  return absl::CancelledError("");
}

bool Workload::ReadAll() {
  constexpr int kMostTries = 50;
  Client client = {"judge"};
  for (Key key = 0; key < kKeys; ++key) {
    for (int tries = 0; !Read(client, key); ++tries) {
      if (tries == kMostTries) return false;
    }
  }
  return true;
}

void Workload::ForgiveLoss(uint32_t shard) {
  for (Key key = 0; key < counters_.size(); ++key) counters_[key].forgiven |= ShardOf(key) == shard;
}

}  // namespace hotrow::simulation
