// Every operation, at random, against a plain map.

#include <algorithm>
#include <atomic>
#include <map>
#include <random>
#include <thread>

#include "common/ftrl_state.h"
#include "common/row_ops.h"
#include "tests/client/test_store.h"
#include "tests/support/machine.h"
#include "tests/support/process.h"

namespace hotrow::test {
namespace {

// A table and the map that it must equal. The map holds full rows.
class ModelTable {
 public:
  ModelTable(const Store& store, const std::string& name, const TableSpec& spec, uint64_t seed)
      : spec_(spec), random_(seed), table_(Must(store.CreateTable(name, spec))) {
    spec_.seed = table_.info().spec.seed;
    Attach(store);
  }

  void Attach(const Store& store) {
    table_ = Must(store.GetTable(table_.name()));
    cache_ = Must(table_.CreateCache(
        {.size_bytes = 128 * kKiB, .device = "cpu", .max_staleness = Seconds(1e6)}));
  }

  void Step(const Store& store) {
    const Keys keys = RandomKeys();
    const unsigned choice = random_() % 1000;
    if (choice < 170) return Assign(keys);
    if (choice < 250) return AssignWithState(keys);
    if (choice < 550) return spec_.optimizer == Optimizer::kNone ? Assign(keys) : Push(keys);
    if (choice < 600) return Erase(keys);
    if (choice < 980) return CheckLookups(keys);
    if (choice < 986) return CheckWholeTable();
    if (choice < 993) return Flush(store);
    if (choice < 999) return Alter(store);
    Recreate(store);
  }

  void CheckWholeTable() {
    ASSERT_EQ(Must(table_.Count()), rows_.size());
    std::map<Key, Floats> scanned;
    const auto collect = [&](const ScanBatch& batch) {
      for (size_t i = 0; i < batch.keys.size(); ++i) {
        EXPECT_TRUE(scanned.emplace(batch.keys[i], FullRow(batch.rows, batch.state, i)).second);
      }
      return absl::OkStatus();
    };
    ASSERT_OK(table_.Scan(collect, {.state = true}));
    ASSERT_TRUE(scanned == rows_) << "table " << table_.name();
  }

 private:
  Keys RandomKeys() {
    Keys keys(random_() % 4 == 0 ? random_() % 3 : random_() % 500);
    for (Key& key : keys) {
      key = random_() % (random_() % 4 == 0 ? 40 : 8000);
      key = key % 3 == 0 ? ~key : key % 3 == 1 ? key << 32 : key;
    }
    return keys;
  }

  Floats RandomFloats(size_t count, float lowest) {
    Floats values(count);
    for (float& value : values) value = lowest + static_cast<float>(random_() % 2000) / 1000;
    return values;
  }

  Floats FullRow(std::span<const float> rows, std::span<const float> state, size_t i) const {
    const auto values = rows.subspan(i * spec_.dim, spec_.dim);
    const auto its_state = state.subspan(i * spec_.state_dim(), spec_.state_dim());
    Floats row(values.begin(), values.end());
    row.insert(row.end(), its_state.begin(), its_state.end());
    return row;
  }

  Floats Current(Key key) const {
    if (const auto found = rows_.find(key); found != rows_.end()) return found->second;
    Floats row(FullRowFloats(spec_));
    InitValues(spec_, key, row.data());
    InitState(spec_, row.data() + spec_.dim);
    return row;
  }

  void Assign(const Keys& keys) {
    const Floats values = RandomFloats(keys.size() * spec_.dim, -1);
    ASSERT_OK(table_.Assign(keys, values));
    for (size_t i = 0; i < keys.size(); ++i) {
      Floats row = Current(keys[i]);
      if (std::count(keys.begin() + i + 1, keys.end(), keys[i]) != 0) continue;  // The last wins.
      FitFtrlState(spec_, &values[i * spec_.dim], row.data());
      std::copy_n(&values[i * spec_.dim], spec_.dim, row.begin());
      rows_[keys[i]] = row;
    }
  }

  void AssignWithState(const Keys& keys) {
    const Floats values = RandomFloats(keys.size() * spec_.dim, -1);
    const Floats state = RandomFloats(keys.size() * spec_.state_dim(), 0.5);
    ASSERT_OK(table_.AssignWithState(keys, values, state));
    for (size_t i = 0; i < keys.size(); ++i) rows_[keys[i]] = FullRow(values, state, i);
  }

  void Push(const Keys& keys) {
    const Floats gradients = RandomFloats(keys.size() * spec_.dim, -1);
    const std::optional<double> lr = random_() % 5 == 0 ? std::optional(0.3) : std::nullopt;
    ASSERT_OK(table_.Push(keys, gradients, {.lr = lr}));
    std::map<Key, Floats> sums;
    for (size_t i = 0; i < keys.size(); ++i) {
      Floats& sum = sums.try_emplace(keys[i], spec_.dim).first->second;
      for (size_t column = 0; column < spec_.dim; ++column)
        sum[column] += gradients[i * spec_.dim + column];
    }
    for (const auto& [key, sum] : sums) {
      Floats row = Current(key);
      StepRows(spec_, lr.value_or(spec_.lr), 1, sum.data(), row.data());
      rows_[key] = row;
    }
  }

  void Erase(const Keys& keys) {
    ASSERT_OK(table_.Erase(keys));
    for (const Key key : keys) rows_.erase(key);
  }

  static void Flush(const Store& store) { ASSERT_OK(store.Flush()); }

  void Alter(const Store& store) {
    if (spec_.optimizer == Optimizer::kNone) return;
    spec_.lr = static_cast<double>(1 + random_() % 9) / 100;
    ASSERT_OK(store.AlterTable(table_.name(), {.lr = spec_.lr}));
  }

  void Recreate(const Store& store) {
    ASSERT_OK(store.DropTable(table_.name()));
    ASSERT_OK(store.CreateTable(table_.name(), spec_));
    rows_.clear();
    Attach(store);
  }

  void CheckLookups(const Keys& keys) {
    Floats values(keys.size() * spec_.dim);
    Floats state(keys.size() * spec_.state_dim());
    Floats cached(values.size());
    ASSERT_OK(table_.LookupWithState(keys, values, state));
    ASSERT_OK(cache_->Lookup(keys, cached));
    ASSERT_EQ(cached, values);
    ASSERT_EQ(Must(table_.Lookup(keys)), values);
    const std::vector<uint8_t> found = Must(table_.Contains(keys));
    for (size_t i = 0; i < keys.size(); ++i) {
      ASSERT_EQ(FullRow(values, state, i), Current(keys[i])) << table_.name() << " " << keys[i];
      ASSERT_EQ(found[i], rows_.count(keys[i]));
    }
  }

  TableSpec spec_;
  std::mt19937_64 random_;
  Table table_;
  std::optional<Cache> cache_;
  std::map<Key, Floats> rows_;
};

// Together about ten times a budget of 1 MiB.
std::vector<ModelTable> MakeModelTables(const Store& store) {
  const std::vector<TableSpec> specs = {
      {.dim = 1, .init = Init::kZeros},
      {.dim = 33, .init = Init::kNormal, .seed = 1, .optimizer = Optimizer::kSgd},
      {.dim = 64, .optimizer = Optimizer::kAdagrad, .initial_accumulator = 0.1},
      {.dim = 32, .optimizer = Optimizer::kRowwiseAdagrad, .weight_decay = 0.01},
      {.dim = 20, .optimizer = Optimizer::kAdam},
      {.dim = 7, .optimizer = Optimizer::kFtrl, .l1 = 0.2}};
  const uint64_t seed = 100 * static_cast<uint64_t>(GTEST_FLAG_GET(random_seed));
  std::vector<ModelTable> tables;
  for (size_t i = 0; i < specs.size(); ++i) {
    tables.emplace_back(store, "table" + std::to_string(i), specs[i], seed + i);
  }
  return tables;
}

class Model : public OnEitherStore {};
HOTROW_ON_EITHER_STORE(Model);

TEST_P(Model, EveryOperationAgreesWithAMap) {
  std::vector<ModelTable> tables = MakeModelTables(store_);
  for (int round = 0; round < 3; ++round) {
    for (int step = 0; step < (kSanitized ? 40 : 150); ++step) {
      for (ModelTable& table : tables) ASSERT_NO_FATAL_FAILURE(table.Step(store_));
    }
    EXPECT_GT(Must(store_.GetStatus()).hits.ssd, 1000U);
    Reopen();
    for (ModelTable& table : tables) {
      table.Attach(store_);
      table.CheckWholeTable();
    }
  }
}

// No call may fail, and since a push that is lost or doubled changes its rows for good, the map
// also shows that each was applied exactly once.
TEST(ModelWithKills, NothingIsLostOrDoubledOver60Kills) {
  const TempDir directory;
  ServerProcess server(directory.path(), {"--memory", "1MiB"});
  const Store store = Must(Store::Open(server.target(), {.timeout = Seconds(120)}));
  std::vector<ModelTable> tables = MakeModelTables(store);

  const uint64_t kills = kSanitized ? 8 : 60;
  std::atomic<size_t> steps = 0;
  std::atomic<size_t> clients = 2;
  std::atomic<bool> done = false;
  const auto work = [&](size_t first) {
    for (size_t i = first; !done && !::testing::Test::HasFailure(); i += 2, ++steps) {
      tables[i % tables.size()].Step(store);
    }
    --clients;
  };
  std::thread even(work, 0);
  std::thread odd(work, 1);
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  for (uint64_t kill = 0; kill < kills; ++kill) {
    const size_t until = steps + random() % 80;
    while (steps < until && clients == 2)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 3000));
    server.Kill();
    if (kill % 4 == 0) {  // One more, during recovery.
      const Process recovering({HotrowProgram(), "serve", "--data-dir", directory.path(),
                                "--memory", "1MiB", "--listen", "127.0.0.1:0"});
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 30000));
    }
    server.Start();
  }
  done = true;
  even.join();
  odd.join();
  for (ModelTable& table : tables) table.CheckWholeTable();
  EXPECT_GT(Must(store.GetStatus()).epoch, kills);
}

}  // namespace
}  // namespace hotrow::test
