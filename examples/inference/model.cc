#include "examples/inference/model.h"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <thread>

#include "common/status_macros.h"

namespace inference {
namespace {

absl::Status AssignRandomRows(const hotrow::Table& table, const std::vector<hotrow::Key>& keys,
                              std::mt19937_64& random) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> rows(keys.size() * kDim);
  for (float& value : rows) value = uniform(random);
  return table.Assign(keys, rows);
}

}  // namespace

std::vector<hotrow::Key> PopularKeys(size_t count, hotrow::Key limit, std::mt19937_64& random) {
  std::uniform_real_distribution<double> uniform(0, 1);
  std::vector<hotrow::Key> keys(count);
  for (hotrow::Key& key : keys)
    key = static_cast<hotrow::Key>(std::pow(limit + 1, uniform(random))) - 1;
  return keys;
}

absl::Status Publish(const hotrow::Store& store, hotrow::Seconds duration) {
  std::mt19937_64 random(1);
  std::vector<hotrow::Key> all(kKeysPerTable);
  std::iota(all.begin(), all.end(), 0);
  // Calls take and give floats, however a table stores them.
  for (const auto& [name, dtype] : {std::pair{+kUsers, hotrow::Dtype::kBf16},
                                    {kTags, hotrow::Dtype::kInt8},
                                    {kItems, hotrow::Dtype::kFp16}}) {
    HOTROW_ASSIGN_OR_RETURN(const hotrow::Table table,
                            store.CreateTable(name, {.dim = kDim, .dtype = dtype}));
    HOTROW_RETURN_IF_ERROR(AssignRandomRows(table, all, random));
  }
  std::puts("The model is published. Updating its items");
  std::fflush(stdout);

  HOTROW_ASSIGN_OR_RETURN(const hotrow::Table items, store.GetTable(kItems));
  for (const auto start = std::chrono::steady_clock::now();
       std::chrono::steady_clock::now() - start < duration;) {
    HOTROW_RETURN_IF_ERROR(
        AssignRandomRows(items, PopularKeys(100, kKeysPerTable, random), random));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return absl::OkStatus();
}

}  // namespace inference
