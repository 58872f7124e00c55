#include "bench/updater.h"

#include <filesystem>
#include <iostream>
#include <sstream>
#include <thread>

#include "absl/container/flat_hash_set.h"

namespace hotrow::bench {
namespace {

// The client would merge duplicates, and the server then see fewer updates than are claimed.
std::vector<Key> DrawDistinctBatches(const UpdatePlan& plan) {
  Zipf zipf(plan.table_rows, /*seed=*/7);
  std::vector<Key> keys;
  for (size_t batch = 0; batch < plan.batches; ++batch) {
    for (absl::flat_hash_set<uint32_t> drawn; drawn.size() < plan.batch_rows;) {
      const uint32_t row =
          drawn.size() < UpdatePlan::kAlwaysUpdated ? drawn.size() : zipf.NextRow();
      if (drawn.insert(row).second) keys.push_back(KeyOfRow(row));
    }
  }
  return keys;
}

void PrintTime(Clock::time_point time) { std::cout << time.time_since_epoch().count() << '\n'; }

}  // namespace

Clock::duration UpdatePlan::interval() const {
  return Clock::duration(std::chrono::seconds(1)) * batch_rows / rows_per_s;
}

Clock::duration UpdatePlan::DueAfter(size_t batch) const {
  const size_t paused = batches_per_slice == 0 ? 0 : batch - batch % batches_per_slice;
  return interval() * (batch + paused);
}

void Updater::Main(std::span<const std::string> arguments) {
  if (arguments.size() != 6) throw std::runtime_error("only the benchmarks start an updater");
  const UpdatePlan plan = {std::stoul(arguments[1]), std::stoul(arguments[2]),
                           std::stoul(arguments[3]), std::stoul(arguments[4]),
                           std::stoul(arguments[5])};
  const Table table = Checked(Checked(Store::Open(arguments[0])).GetTable("t"));
  const std::vector<Key> keys = DrawDistinctBatches(plan);
  std::vector<float> rows(plan.batch_rows * kDim);
  const Clock::time_point start = Clock::now() + std::chrono::milliseconds(50);
  PrintTime(start);
  std::cout.flush();
  for (uint32_t number = 0; number < plan.batches; ++number) {
    const auto batch = std::span(keys).subspan(number * plan.batch_rows, plan.batch_rows);
    SleepExactlyUntil(start + plan.DueAfter(number));
    for (size_t i = 0; i < batch.size(); ++i)
      MakeVersionedRow(batch[i], number + 1, &rows[i * kDim]);
    Check(table.Assign(batch, rows));
    PrintTime(Clock::now());
  }
}

Updater::Updater(const std::string& target, const UpdatePlan& plan)
    : process_({std::filesystem::read_symlink("/proc/self/exe"), std::string(kFlag), target,
                std::to_string(plan.table_rows), std::to_string(plan.rows_per_s),
                std::to_string(plan.batch_rows), std::to_string(plan.batches),
                std::to_string(plan.batches_per_slice)}) {
  while (process_.Running() && process_.out().empty()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  const std::vector<Clock::time_point> times = PrintedTimes();
  if (times.empty()) throw std::runtime_error("the updater did not start: " + process_.err());
  start_ = times.front();
}

std::vector<Clock::time_point> Updater::Finish() {
  if (process_.Wait() != 0) throw std::runtime_error("the updater failed: " + process_.err());
  std::vector<Clock::time_point> times = PrintedTimes();
  times.erase(times.begin());
  return times;
}

std::vector<Clock::time_point> Updater::PrintedTimes() const {
  std::vector<Clock::time_point> times;
  std::istringstream out(process_.out());
  for (Clock::rep ticks = 0; out >> ticks;) times.emplace_back(Clock::duration(ticks));
  return times;
}

}  // namespace hotrow::bench
