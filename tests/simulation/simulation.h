#ifndef HOTROW_TESTS_SIMULATION_SIMULATION_H_
#define HOTROW_TESTS_SIMULATION_SIMULATION_H_

#include <cstdint>
#include <string>
#include <vector>

#include "server/cluster/node_state.h"

namespace hotrow::simulation {

struct Result {
  std::vector<std::string>
      violations;     // Of safety: lost or doubled writes, stale reads, unequal replicas.
  std::string stuck;  // Why the cluster did not become healthy at the end, if it did not.
  uint64_t writes = 0;
  uint64_t reads = 0;
  uint64_t leased_writes = 0;
  uint64_t leases_lost = 0;
  uint64_t short_returns = 0;  // Of nodes that had lost the end of their log.
  uint64_t map_version = 0;
  bool accepted_loss = false;
};

struct Scenario {
  cluster::Safeguards safeguards;
  bool with_jobs = false;  // That compete for a write lease.
  bool traces = false;
};

// Runs a cluster of the real protocol code under clients, faults and an operator, then ends the
// faults and checks what is left. The seed decides everything.
Result Simulate(uint64_t seed, const Scenario& scenario);

}  // namespace hotrow::simulation

#endif  // HOTROW_TESTS_SIMULATION_SIMULATION_H_
