// Each benchmark measures hotrow and its peers in one run, and checks what all of them return.
// Errors throw.

#ifndef HOTROW_BENCH_BENCHMARKS_H_
#define HOTROW_BENCH_BENCHMARKS_H_

#include <vector>

#include "bench/report.h"

namespace hotrow::bench {

// `shrink` divides the sizes. Only 1 gives figures worth quoting.
Results MemoryLookup(size_t shrink);
Results LoopbackLookup(size_t shrink);
Results LoggedAssigns(size_t shrink);
Results BinaryImport(size_t shrink);
Results SsdLookup(size_t shrink);
Results Scale(size_t shrink);

Results Failover(size_t shrink);
Results Growth(size_t shrink);
Results ShardMoves(size_t shrink);
Results ReplicationCost(size_t shrink);

Results UpdateVisibility(size_t shrink);
Results LookupsUnderUpdates(size_t shrink);
Results HitRate(size_t shrink);
Results Subscribers(size_t shrink);

Results TrainingSteps(size_t shrink);
Results PrefetchHiding(size_t shrink);

Results Checkpoints(size_t shrink);
Results SecurityCosts(size_t shrink);

// Only in a build with HOTROW_PYTHON.
Results TorchSteps(size_t shrink);
Results PythonLookup(size_t shrink);

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_BENCHMARKS_H_
