#ifndef HOTROW_TESTS_SERVER_ENGINE_FIXTURE_H_
#define HOTROW_TESTS_SERVER_ENGINE_FIXTURE_H_

#include <map>
#include <memory>
#include <numeric>
#include <vector>

#include "server/engine/engine.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {

inline Deadline Soon() { return Deadline::After(std::chrono::seconds(60)); }

inline std::vector<Key> KeyRange(Key first, size_t count) {
  std::vector<Key> keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

// An engine with the smallest budget, and a table of counters: every value of a row is the number
// of times that it was incremented.
class CounterStore {
 public:
  static constexpr uint32_t kDim = 24;
  using Counts = std::map<Key, float>;

  explicit CounterStore(const std::string& directory)
      : options{.directory = directory, .memory_bytes = kMiB} {}

  absl::Status TryOpen() {
    engine.reset();
    absl::StatusOr<std::unique_ptr<engine::Engine>> opened = engine::Engine::Open(options);
    if (!opened.ok()) return opened.status();
    engine = *std::move(opened);
    const absl::StatusOr<TableInfo> created = engine->CreateTable(
        "counters", {.dim = kDim, .init = Init::kZeros, .optimizer = Optimizer::kSgd, .lr = 1},
        Soon());
    if (created.ok()) table = *created;
    return created.status();
  }

  // Any engine that is open goes as in a crash.
  void Open() {
    if (const absl::Status status = TryOpen(); !status.ok())
      throw std::runtime_error(status.ToString());
  }

  absl::Status Increment(std::span<const Key> keys, const RequestId& id = {}) const {
    const std::vector<float> gradients(keys.size() * kDim, -1);
    const WritePart part = {&table, WriteOp::kPush, keys, gradients};
    return engine->WriteOnce({id}, {&part, 1}, Soon());
  }

  absl::Status Erase(std::span<const Key> keys) const {
    const WritePart part = {&table, WriteOp::kErase, keys};
    return engine->Write({&part, 1}, Soon());
  }

  absl::StatusOr<std::vector<float>> Read(std::span<const Key> keys) const {
    std::vector<float> rows(keys.size() * kDim);
    const ReadPart part = {&table, Columns::kValues, keys, rows.data()};
    if (absl::Status status = engine->Read({&part, 1}, Soon()); !status.ok()) return status;
    std::vector<float> counts;
    for (size_t i = 0; i < keys.size(); ++i) counts.push_back(CountOf(&rows[i * kDim]));
    return counts;
  }

  Counts ScanAll() const {
    Counts counts;
    for (std::optional<uint64_t> next = 0; next;) {
      const ScanPage page = Must(engine->Scan(table, Columns::kValues, *next, Soon()));
      for (size_t i = 0; i < page.keys.size(); ++i) {
        EXPECT_TRUE(counts.emplace(page.keys[i], CountOf(&page.rows[i * kDim])).second);
      }
      next = page.next_hash;
    }
    return counts;
  }

  StoreStatus Status() const { return Must(engine->GetStatus(Soon())); }

  engine::EngineOptions options;
  std::unique_ptr<engine::Engine> engine;
  TableInfo table;

 private:
  static float CountOf(const float* row) {
    EXPECT_EQ(std::count(row, row + kDim, row[0]), kDim) << "a torn row";
    return row[0];
  }
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SERVER_ENGINE_FIXTURE_H_
