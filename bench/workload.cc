#include "bench/workload.h"

#include <algorithm>
#include <thread>

#include "common/mapped_memory.h"

namespace hotrow::bench {

void MakeRow(Key key, uint32_t version, float* row, uint32_t dim) {
  // Noise, as real embeddings are to a compressor.
  const auto seed = static_cast<uint32_t>(HashKey(key + version));
  for (uint32_t i = 0; i < dim; ++i) {
    const uint32_t bits = (seed + i * 0x85ebca6bU) * (seed | 1);
    row[i] = static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F;
  }
}

void CheckRow(Key key, uint32_t version, const float* row, uint32_t dim) {
  std::vector<float> expected(dim);
  MakeRow(key, version, expected.data(), dim);
  if (!std::equal(expected.begin(), expected.end(), row)) {
    throw std::runtime_error("wrong row for key " + std::to_string(key));
  }
}

void LoadRows(size_t rows, const WriteFn& write, uint32_t dim) {
  constexpr size_t kBatch = 4096;
  for (size_t begin = 0; begin < rows; begin += kBatch) {
    std::vector<Key> keys(std::min(kBatch, rows - begin));
    std::vector<float> values(keys.size() * dim);
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = KeyOfRow(begin + i);
      MakeRow(keys[i], 0, &values[i * dim], dim);
    }
    write(keys, values);
  }
}

WriteFn Assigner(const Table& table) {
  return [table](auto keys, auto rows) { Check(table.Assign(keys, rows)); };
}

LookupFn Reader(const Table& table) {
  return [table](auto keys, auto rows) { Check(table.Lookup(keys, rows)); };
}

void WaitUntilIdle(const Store& store) {
  // Between one merge and the next, none is running for a moment.
  for (int idle_looks = 0; idle_looks < 2;) {
    idle_looks = Checked(store.GetStatus()).compacting ? 0 : idle_looks + 1;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

double SecondsOf(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<double> RaceLookups(const LookupRace& race, const std::vector<LookupFn>& contenders) {
  constexpr int kRounds = 7;
  std::vector<Key> keys(race.batch);
  // Aligned, as a tensor is.
  const MappedMemory output = Checked(MappedMemory::Create(race.batch * race.dim * sizeof(float)));
  const std::span rows(reinterpret_cast<float*>(output.data()), race.batch * race.dim);
  uint64_t drawn = race.seed;
  if (race.calls != nullptr) race.calls->resize(contenders.size());
  std::vector<std::vector<double>> rates(contenders.size());
  for (int round = -1; round < kRounds; ++round) {
    for (size_t c = 0; c < contenders.size(); ++c) {
      double seconds = 0;
      size_t looked_up = 0;
      for (; seconds < race.round.count(); looked_up += keys.size()) {
        for (Key& key : keys) key = KeyOfRow((HashKey(~++drawn) >> 32) * race.rows >> 32);
        const double call = SecondsOf([&] { contenders[c](keys, rows); });
        seconds += call;
        if (race.calls != nullptr && round >= 0) (*race.calls)[c].push_back(call);
      }
      for (size_t i = 0; i < keys.size(); ++i) {
        CheckRow(keys[i], race.versions.empty() ? 0 : race.versions[RowOfKey(keys[i])],
                 &rows[i * race.dim], race.dim);
      }
      if (round >= 0) rates[c].push_back(static_cast<double>(looked_up) / seconds);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& rounds : rates) {
    std::sort(rounds.begin(), rounds.end());
    medians.push_back(rounds[kRounds / 2]);
  }
  return medians;
}

}  // namespace hotrow::bench
