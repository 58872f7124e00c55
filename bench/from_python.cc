// Runs the benchmarks of bench/python/, and takes in their figures.

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "bench/benchmarks.h"
#include "bench/workload.h"
#include "common/thread_pool.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

void RunPython(const std::string& script, std::vector<std::string> arguments, Results& results) {
  arguments.insert(arguments.begin(), {HOTROW_PYTHON, HOTROW_SOURCE_DIR "/bench/python/" + script});
  test::Process python(arguments, {"PYTHONPATH=" HOTROW_BINARY_DIR "/python"});
  if (python.Wait() != 0) throw std::runtime_error(script + " failed: " + python.err());
  const std::string out = python.out();
  // Libraries may print before the last line.
  for (const auto& record : nlohmann::json::parse(out.substr(out.rfind("[{")))) {
    Comparison& comparison = results.comparisons.emplace_back(Comparison{
        record["work"], record["peer"], record["hotrow_keys_per_s"], record["peer_keys_per_s"]});
    if (record.contains("target_ratio"))
      comparison.target_ratio = record["target_ratio"].get<double>();
    comparison.note = record["note"];
  }
}

}  // namespace

Results TorchSteps(size_t shrink) {
  Results results;
  RunPython("torch_steps.py", {"1", std::to_string(shrink)}, results);
  if (shrink == 1 && AvailableCores() > 1) RunPython("torch_steps.py", {"2", "1"}, results);
  return results;
}

Results PythonLookup(size_t shrink) {
  const size_t rows = 2'000'000 / shrink;
  const test::TempDir directory;
  const test::ServerProcess server(directory / "hotrow", {"--memory", "1GiB"});
  const Store store = Checked(Store::Open(server.target()));
  const Table table = Checked(store.CreateTable("t", {.dim = kDim}));
  constexpr size_t kRowsPerAssign = 4000;
  std::vector<Key> keys(kRowsPerAssign);
  std::vector<float> values(kRowsPerAssign * kDim);
  for (size_t first = 0; first < rows; first += keys.size()) {
    std::iota(keys.begin(), keys.end(), first);
    for (size_t i = 0; i < keys.size(); ++i) values[i * kDim] = static_cast<float>(keys[i]);
    Check(table.Assign(keys, values));
  }
  Check(store.Flush());
  WaitUntilIdle(store);

  Results results;
  RunPython("lookups.py",
            {server.target(), std::to_string(rows), std::to_string(shrink), HOTROW_NATIVE_LOOKUPS},
            results);
  return results;
}

}  // namespace hotrow::bench
