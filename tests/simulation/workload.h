#ifndef HOTROW_TESTS_SIMULATION_WORKLOAD_H_
#define HOTROW_TESTS_SIMULATION_WORKLOAD_H_

#include <string>
#include <vector>

#include "tests/simulation/world.h"

namespace hotrow::simulation {

// Clients that add 1 to counters and read them, and the judge of what they see.
class Workload {
 public:
  static constexpr size_t kClients = 8;
  static constexpr Key kKeys = 24;
  static constexpr Key kLeasedKey = kKeys;

  explicit Workload(World& world) : world_(world), counters_(kKeys + 1) {}

  static std::string ClientName(size_t client) { return fmt::format("client{}", client); }

  // Runs until `stopping`, and then until its last write has been acknowledged or `abandoned`.
  void RunClient(size_t client);

  // Runs until `stopping`, as one attempt after another at jobs that want kLeasedKey to themselves,
  // and now and then as a writer without a lease.
  void RunJobs(size_t client);

  // Reads every counter. False if one cannot be read.
  bool ReadAll();

  // The shard's counters may be anything, as a recovery has warned.
  void ForgiveLoss(uint32_t shard);

  bool stopping = false;
  bool abandoned = false;
  size_t clients_running = 0;
  uint64_t writes_acknowledged = 0;
  uint64_t reads = 0;
  uint64_t leased_writes = 0;
  uint64_t leases_lost = 0;
  std::vector<std::string> violations;

 private:
  struct Counter {
    float acknowledged = 0;
    float begun = 0;
    float seen = 0;  // The most that any read has returned.
    bool forgiven = false;
  };
  struct Client {
    std::string name;
    RequestId id;
    cluster::MapPtr routes;
  };

  uint32_t ShardOf(Key key) const;
  std::string PrimaryOf(const Client& client, Key key) const;
  void RefreshRoutes(Client& client);
  absl::Status Send(const Client& client, const std::string& node, const Increment& write);
  void Write(Client& client);
  // Each tries until it has an answer, and fails with Cancelled once `stopping`.
  absl::Status SendLeased(Client& client, Increment write);
  absl::StatusOr<float> ReadLeased(Client& client);
  absl::Status RunAttempt(Client& client);
  bool Read(Client& client, Key key);

  World& world_;
  std::vector<Counter> counters_;
  Key last_written_ = 0;
  uint64_t last_token_ = 0;
};

}  // namespace hotrow::simulation

#endif  // HOTROW_TESTS_SIMULATION_WORKLOAD_H_
