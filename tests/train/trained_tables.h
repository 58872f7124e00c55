#ifndef HOTROW_TESTS_TRAIN_TRAINED_TABLES_H_
#define HOTROW_TESTS_TRAIN_TRAINED_TABLES_H_

#include <algorithm>
#include <cstring>
#include <functional>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "tests/client/test_store.h"
#include "tests/cuda/devices.h"

// What the trainer's tests share. Errors throw.

namespace hotrow::test {

using Offsets = std::vector<int64_t>;
using StoredRowMap = std::map<Key, Floats>;

inline void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// Each row's values, and then its optimizer state.
inline StoredRowMap StoredRows(const Table& table) {
  StoredRowMap rows;
  const auto add = [&](const ScanBatch& batch) {
    for (size_t i = 0; i < batch.keys.size(); ++i) {
      const auto to_row = std::back_inserter(rows[batch.keys[i]]);
      std::ranges::copy(batch.rows.subspan(i * table.dim(), table.dim()), to_row);
      std::ranges::copy(batch.state.subspan(i * table.state_dim(), table.state_dim()), to_row);
    }
    return absl::OkStatus();
  };
  Check(table.Scan(add, {.state = true}));
  return rows;
}

inline ::testing::AssertionResult SameBits(const StoredRowMap& rows, const StoredRowMap& wanted) {
  if (rows.size() != wanted.size()) {
    return ::testing::AssertionFailure() << rows.size() << " rows, but wanted " << wanted.size();
  }
  for (const auto& [key, row] : wanted) {
    const auto found = rows.find(key);
    if (found == rows.end() || memcmp(found->second.data(), row.data(), row.size() * 4) != 0) {
      return ::testing::AssertionFailure() << "the row of key " << key << " differs";
    }
  }
  return ::testing::AssertionSuccess();
}

// The rows that a batch of one feature gives, which has `floats` of them.
inline Floats ForwardOf(const Trainer& trainer, const Batch& batch, size_t floats) {
  Floats rows(floats, -99);
  Check(trainer.Forward(batch, {rows}));
  return rows;
}

// A forward and a backward pass over `keys` of `table`, with one gradient for all their values.
inline Batch Backpropagate(const Trainer& trainer, const Table& table, const Keys& keys,
                           float gradient) {
  Batch batch = trainer.Prefetch({{table.name(), keys}});
  const Floats gradients(ForwardOf(trainer, batch, keys.size() * table.dim()).size(), gradient);
  Check(trainer.Backward(batch, {gradients}));
  return batch;
}

// With a CounterSpec, adds 1 to a key's values for each time that it is among `keys`.
inline void CountUp(const Trainer& trainer, const Table& table, const Keys& keys) {
  Backpropagate(trainer, table, keys, -1);
  Must(trainer.Step());
}

// Real NCCL takes two ranks on one GPU only from different processes.
inline bool RanksMayBeThreads(const std::string& device) { return device != "gpu"; }

inline void OnEachRank(uint32_t ranks, const std::function<void(uint32_t)>& body) {
  std::vector<std::future<void>> threads;
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    threads.push_back(std::async(std::launch::async, body, rank));
  }
  for (std::future<void>& thread : threads) thread.get();
}

// A directory with the table "t", of dim 2, that counts.
class TrainTest : public DeviceTest {
 protected:
  static TrainerOptions OnDevice(TrainerOptions options = {}) {
    options.device = on_cpu() ? "cpu" : "cuda";
    return options;
  }

  Trainer NewTrainer(const TrainerOptions& options = {},
                     const std::vector<std::string>& tables = {"t"}) const {
    return Must(store_.CreateTrainer(tables, OnDevice(options)));
  }

  const TempDir directory_;
  const Store store_ = Must(Store::Open(directory_.path(), {.memory_bytes = 64 * kMiB}));
  const Table table_ = Must(store_.CreateTable("t", CounterSpec(2)));
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_TRAIN_TRAINED_TABLES_H_
