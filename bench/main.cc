// hotrow_bench [--json FILE] [--smoke] [NAME...]

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <string_view>

#include "bench/benchmarks.h"
#include "bench/updater.h"

namespace hotrow::bench {
namespace {

struct Benchmark {
  std::string_view name;
  Results (*run)(size_t shrink);
};

constexpr auto kBenchmarks = std::to_array<Benchmark>({
    {"memory", MemoryLookup},
    {"loopback", LoopbackLookup},
    {"assign", LoggedAssigns},
    {"import", BinaryImport},
    {"ssd", SsdLookup},
    {"scale", Scale},
    {"failover", Failover},
    {"growth", Growth},
    {"move", ShardMoves},
    {"replication", ReplicationCost},
    {"visibility", UpdateVisibility},
    {"updates", LookupsUnderUpdates},
    {"hit-rate", HitRate},
    {"subscribers", Subscribers},
    {"training", TrainingSteps},
    {"prefetch", PrefetchHiding},
    {"checkpoint", Checkpoints},
    {"security", SecurityCosts},
#ifdef HOTROW_PYTHON
    {"torch", TorchSteps},
    {"python", PythonLookup},
#endif
});

int Run(const std::vector<std::string>& arguments) {
  if (!arguments.empty() && arguments[0] == Updater::kFlag) {
    Updater::Main(std::span(arguments).subspan(1));
    return 0;
  }
  std::vector<Benchmark> chosen;
  std::string json_path;
  bool smoke = false;  // Tiny sizes, to show that the benchmarks work. It reports no figures.
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* const named =
        std::find_if(kBenchmarks.begin(), kBenchmarks.end(),
                     [&](const Benchmark& b) { return b.name == arguments[i]; });
    if (named != kBenchmarks.end()) {
      chosen.push_back(*named);
    } else if (arguments[i] == "--smoke") {
      smoke = true;
    } else if (arguments[i] == "--json" && i + 1 < arguments.size()) {
      json_path = arguments[++i];
    } else {
      std::cerr << "there is no benchmark \"" << arguments[i] << "\"; the choices are";
      for (const Benchmark& benchmark : kBenchmarks) std::cerr << ' ' << benchmark.name;
      std::cerr << '\n';
      return 2;
    }
  }
  if (chosen.empty()) chosen.assign(kBenchmarks.begin(), kBenchmarks.end());

  Results all;
  for (const Benchmark& benchmark : chosen) {
    std::cerr << "running " << benchmark.name << '\n';
    const Results results = benchmark.run(smoke ? 100 : 1);
    for (const Comparison& c : results.comparisons) all.comparisons.push_back(c);
    for (const Measurement& m : results.measurements) all.measurements.push_back(m);
  }
  if (smoke) return 0;
  std::cout << AsTable(all);
  if (json_path.empty()) return 0;
  if (!(std::ofstream(json_path) << AsJson(all) << std::flush)) {
    throw std::runtime_error("cannot write " + json_path);
  }
  std::cerr << "wrote " << json_path << '\n';
  return 0;
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  try {
    return hotrow::bench::Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
