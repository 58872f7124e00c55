#ifndef HOTROW_SERVER_ENGINE_TIMED_ROWS_H_
#define HOTROW_SERVER_ENGINE_TIMED_ROWS_H_

#include <algorithm>
#include <string>
#include <vector>

#include "server/storage/log_record.h"

namespace hotrow::engine {

// Rounded up, so that no row expires early.
inline storage::WriteTime WriteTimeAt(uint64_t wall_clock_ms) {
  return std::clamp<uint64_t>((wall_clock_ms + 999) / 1000, 1, UINT32_MAX);
}

// No row with this time was written before that.
inline uint64_t EarliestMsOf(storage::WriteTime time) {
  return (std::max<uint64_t>(time, 1) - 1) * 1000;
}

// The time that makes a row as old at `now_ms` as it was at `then_ms`.
inline storage::WriteTime KeepingAge(storage::WriteTime time, uint64_t then_ms, uint64_t now_ms) {
  if (time == storage::kUntimed) return time;
  const uint64_t age_ms = then_ms - std::min(then_ms, uint64_t{time} * 1000);
  return WriteTimeAt(now_ms - std::min(now_ms, age_ms));
}

inline bool HasExpired(const TableSpec& spec, storage::WriteTime time, uint64_t wall_clock_ms) {
  return time != storage::kUntimed &&
         (time + spec.ttl) * 1000 <= static_cast<double>(wall_clock_ms);
}

// Some of a table's full rows with their write times, or with `row_floats` 0 keys to erase.
struct TimedRows {
  void Add(Key key, const void* row, storage::WriteTime time) {
    keys.push_back(key);
    if (row_floats == 0 || row == nullptr) return;
    rows.append(static_cast<const char*>(row), row_floats * sizeof(float));
    times.push_back(time);
  }

  void Clear() {
    keys.clear();
    rows.clear();
    times.clear();
  }

  float* RowAt(size_t i) { return reinterpret_cast<float*>(rows.data()) + i * row_floats; }

  storage::LoggedPart AsPart() const {
    const bool timed = std::ranges::any_of(times, [](auto t) { return t != storage::kUntimed; });
    return {generation,
            row_floats,
            keys,
            {reinterpret_cast<const float*>(rows.data()), keys.size() * row_floats},
            std::span(times).first(timed ? times.size() : 0)};
  }

  uint64_t generation = 0;
  uint32_t row_floats = 0;
  std::vector<Key> keys;
  std::string rows;  // Bytes, since those that are added need not be aligned.
  std::vector<storage::WriteTime> times;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_TIMED_ROWS_H_
