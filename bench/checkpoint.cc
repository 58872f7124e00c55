// What a series of checkpoints writes, and how long the last takes to restore.

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <set>

#include "bench/benchmarks.h"
#include "bench/workload.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

// The disk that files under `path` take which are not in `seen`. The store's word is not taken.
double BytesOfNewFiles(const std::string& path, std::set<ino_t>& seen) {
  double bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
    struct stat file = {};
    if (stat(entry.path().c_str(), &file) != 0) throw std::runtime_error("a file has gone");
    if (seen.insert(file.st_ino).second) bytes += 512.0 * static_cast<double>(file.st_blocks);
  }
  return bytes;
}

// Gives a hundredth of the rows, drawn uniformly, their next version.
void ChangeOnePercent(const Table& table, std::vector<uint32_t>& versions,
                      std::mt19937_64& random) {
  std::set<uint64_t> numbers;
  while (numbers.size() < versions.size() / 100) numbers.insert(random() % versions.size());
  std::vector<Key> keys;
  std::vector<float> rows(numbers.size() * kDim);
  for (const uint64_t number : numbers) {
    MakeRow(KeyOfRow(number), ++versions[number], &rows[keys.size() * kDim]);
    keys.push_back(KeyOfRow(number));
  }
  Check(table.Assign(keys, rows));
}

void CheckAllRows(const Table& table, const std::vector<uint32_t>& versions) {
  size_t rows = 0;
  Check(table.Scan([&](const ScanBatch& batch) {
    for (size_t i = 0; i < batch.keys.size(); ++i, ++rows) {
      CheckRow(batch.keys[i], versions.at(RowOfKey(batch.keys[i])), &batch.rows[i * kDim]);
    }
    return absl::OkStatus();
  }));
  if (rows != versions.size()) throw std::runtime_error("the restored table lacks rows");
}

double MedianOfSeries(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

Results Checkpoints(size_t shrink) {
  constexpr int kLater = 10;
  const size_t rows = 4'000'000 / shrink;
  const test::TempDir directory;
  const std::string saved = directory / "saved";
  const test::ServerProcess server(directory / "data",
                                   {"--memory", "256MiB", "--checkpoint-dir", saved});
  const Store store = Checked(Store::Open(server.target(), {.timeout = Seconds(300)}));
  const Table table = Checked(store.CreateTable("t", {.dim = kDim}));
  const double load_s = SecondsOf([&] {
    LoadRows(rows, Assigner(table));
    Check(store.Flush());
  });
  WaitUntilIdle(store);

  std::set<ino_t> seen;
  const double first_s = SecondsOf([&] { Checked(store.Checkpoint("0")); });
  const double first_bytes = BytesOfNewFiles(saved, seen);
  std::vector<uint32_t> versions(rows);
  std::mt19937_64 random(1);
  std::vector<double> percents;
  std::vector<double> seconds;
  for (int i = 1; i <= kLater; ++i) {
    ChangeOnePercent(table, versions, random);
    seconds.push_back(SecondsOf([&] { Checked(store.Checkpoint(std::to_string(i))); }));
    percents.push_back(100 * BytesOfNewFiles(saved, seen) / first_bytes);
  }

  const std::vector<uint32_t> saved_versions = versions;
  ChangeOnePercent(table, versions, random);
  WaitUntilIdle(store);
  const double restore_s = SecondsOf([&] { Checked(store.Restore(std::to_string(kLater))); });
  CheckAllRows(table, saved_versions);

  const std::string size =
      fmt::format("{} rows, {}", rows, FormatSize(static_cast<uint64_t>(first_bytes)));
  const auto all = static_cast<double>(rows);
  return {
      {{"restore, eleventh checkpoint", "assigning the same rows, and a flush", all / restore_s,
        all / load_s, std::nullopt, size}},
      {{"checkpoint after 1% changed, median of ten, % of the first's bytes",
        MedianOfSeries(percents), 5, size},
       {"checkpoint after 1% changed, largest, % of the first's bytes", std::ranges::max(percents)},
       {"first checkpoint, s", first_s},
       {"checkpoint after 1% changed, median, s", MedianOfSeries(seconds)},
       {"restore, s", restore_s}}};
}

}  // namespace hotrow::bench
