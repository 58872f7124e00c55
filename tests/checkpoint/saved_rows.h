#ifndef HOTROW_TESTS_CHECKPOINT_SAVED_ROWS_H_
#define HOTROW_TESTS_CHECKPOINT_SAVED_ROWS_H_

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tests/checkpoint/any_store.h"
#include "tests/train/trained_tables.h"

// What the tests of checkpoints share. Errors throw.

namespace hotrow::test {

using StoreContents = std::map<std::string, StoredRowMap>;

inline StoreContents ContentsOf(const Store& store) {
  StoreContents contents;
  for (const TableInfo& info : Must(store.ListTables())) {
    contents[info.name] = StoredRows(Must(store.GetTable(info.name)));
  }
  return contents;
}

// Sets all values of the first `rows` keys in the tables "t0", "t1" and so on.
inline void FillTables(const Store& store, float value, int tables = 2, size_t rows = 3000,
                       uint32_t dim = 16) {
  for (int i = 0; i < tables; ++i) {
    const Table table = Must(store.CreateTable("t" + std::to_string(i), CounterSpec(dim)));
    Check(table.Assign(Sequence(0, rows), Floats(rows * dim, value)));
  }
}

inline std::vector<std::string> CheckpointNames(const Store& store) {
  std::vector<std::string> names;
  for (const CheckpointInfo& info : Must(store.ListCheckpoints())) names.push_back(info.name);
  return names;
}

// As if it had been killed after its first step.
inline void LeaveJobUnfinished(const Store& store, const std::string& table,
                               const std::string& job) {
  const Trainer trainer = Must(store.CreateTrainer({table}, {.device = "cpu", .job = job}));
  CountUp(trainer, Must(store.GetTable(table)), {1});
  Must(store.BreakLease({.job = job}));
  trainer.Close().IgnoreError();
}

// Sorted.
inline std::vector<std::string> EntriesOf(const std::string& path, const std::string& with = "") {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(path, absent)) {
    const std::string name = entry.path().filename();
    if (name.find(with) != std::string::npos) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

// A store of the kind that the parameter names, whose checkpoints are in `saved_`.
class SavingStoreTest : public ::testing::TestWithParam<std::string> {
 protected:
  const TempDir saved_;
  Deployment deployment_{GetParam(), {"--checkpoint-dir", saved_.path()}};
  const Store store_ = Must(Store::Open(
      deployment_.target(),
      {.timeout = kAmpleTime, .memory_bytes = 8 * kMiB, .checkpoint_directory = saved_.path()}));
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_CHECKPOINT_SAVED_ROWS_H_
