#include "client/cache/warm_start.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "client/cache/hot_keys_file.h"
#include "common/duplicates.h"
#include "common/give_way.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

constexpr size_t kWarmingStepKeys = 4096;

using GroupVisitor =
    absl::FunctionRef<absl::Status(uint32_t table, uint8_t uses, std::vector<Key>)>;

// Visits the keys that were used at least `least_uses` times, in groups of up to `most_keys`.
absl::Status ForEachKeyGroup(CacheDevice& device, uint8_t least_uses, size_t most_keys,
                             GroupVisitor visit) {
  constexpr size_t kMostWaitingKeys = 512 * 1024;
  absl::flat_hash_map<std::pair<uint32_t, uint8_t>, std::vector<Key>> waiting;
  const auto visit_all = [&] {
    for (auto& [kind, keys] : waiting) {
      if (!keys.empty()) HOTROW_RETURN_IF_ERROR(visit(kind.first, kind.second, std::move(keys)));
    }
    waiting.clear();
    return absl::OkStatus();
  };
  uint64_t count = 0;
  HOTROW_RETURN_IF_ERROR(device.ForEachKey([&](uint32_t table, Key key, uint8_t uses) {
    if (uses < least_uses) return absl::OkStatus();
    std::vector<Key>& keys = waiting[{table, uses}];
    keys.push_back(key);
    if (++count % kMostWaitingKeys == 0) return visit_all();
    return keys.size() == most_keys ? visit(table, uses, std::exchange(keys, {}))
                                    : absl::OkStatus();
  }));
  return visit_all();
}

std::vector<std::vector<std::string>> NamesByTable(const TableNames& names) {
  std::vector<std::vector<std::string>> by_table(names.size());
  for (const auto& [name, table] : names) by_table[table].push_back(name);
  return by_table;
}

}  // namespace

absl::StatusOr<uint64_t> SaveKeysOf(CacheDevice& device, const TableNames& names,
                                    const std::string& path) {
  HotKeysWriter writer;
  HOTROW_RETURN_IF_ERROR(writer.Open(path));
  const auto by_table = NamesByTable(names);
  uint64_t saved = 0;
  HOTROW_RETURN_IF_ERROR(ForEachKeyGroup(
      device, 0, KeyGroup::kMostKeys, [&](uint32_t table, uint8_t uses, std::vector<Key> keys) {
        saved += keys.size();
        return writer.Add({by_table[table][0], uses, std::move(keys)});
      }));
  HOTROW_RETURN_IF_ERROR(writer.Commit());
  return saved;
}

absl::StatusOr<uint64_t> Warmer::FromFile(const std::string& path) {
  HOTROW_ASSIGN_OR_RETURN(const HotKeysReader reader, HotKeysReader::Open(path));
  std::string other_table;
  bool has_a_table = false;
  for (size_t i = 0; i < reader.groups(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(const KeyGroup group, reader.Read(i));
    const auto table = names_.find(group.table);
    if (table == names_.end()) {
      other_table = group.table;
      continue;
    }
    has_a_table = true;
    HOTROW_RETURN_IF_ERROR(Fetch(table->second, group.uses, group.keys));
  }
  if (has_a_table || reader.groups() == 0) return fetched_;
  return Invalid("hot keys {} are all of other tables than this cache's, such as {}", Quote(path),
                 Quote(other_table));
}

absl::StatusOr<uint64_t> Warmer::FromDevice(CacheDevice& device, const TableNames& its_names,
                                            absl::FunctionRef<bool()> go_on) {
  const auto by_table = NamesByTable(its_names);
  const auto fetch_lacking = [&](uint32_t its_table, uint8_t uses, const std::vector<Key>& keys) {
    if (!go_on()) return absl::CancelledError();
    for (const std::string& name : by_table[its_table]) {
      const auto table = names_.find(name);
      if (table == names_.end() || is_full_[table->second]) continue;
      HOTROW_ASSIGN_OR_RETURN(const auto held, keeper_.updater().Held(table->second, keys));
      std::vector<bool> is_held(keys.size());
      for (const size_t position : held) is_held[position] = true;
      const auto lacking = PositionsWhere(keys.size(), [&](size_t i) { return !is_held[i]; });
      HOTROW_RETURN_IF_ERROR(Fetch(table->second, uses, SelectKeys(keys, lacking)));
    }
    return absl::OkStatus();
  };
  // Sorting would take memory for every key. Each round covers the one before, as counts change.
  for (const uint8_t least_uses : {12, 4, 0}) {
    HOTROW_RETURN_IF_ERROR(ForEachKeyGroup(device, least_uses, kWarmingStepKeys, fetch_lacking));
  }
  return fetched_;
}

absl::Status Warmer::Fetch(uint32_t table, uint8_t uses, std::span<const Key> keys) {
  constexpr size_t kRefusalsWhenFull = 64;  // A few keys may be refused for other reasons.
  const DistinctKeys distinct(keys);
  for (std::span<const Key> rest = distinct.keys(); !rest.empty() && !is_full_[table];) {
    GiveWay();
    const std::span<const Key> step = rest.first(std::min(rest.size(), kWarmingStepKeys));
    rest = rest.subspan(step.size());
    std::vector<std::vector<Key>> by_table(table + 1);
    by_table[table].assign(step.begin(), step.end());
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(timeout_));
    HOTROW_RETURN_IF_ERROR(keeper_.Load(by_table, RowKeeper::Demand::Unasked(uses), call));
    fetched_ += step.size();
    HOTROW_ASSIGN_OR_RETURN(const auto held, keeper_.updater().Held(table, step));
    is_full_[table] =
        held.size() < step.size() / 2 && step.size() - held.size() >= kRefusalsWhenFull;
  }
  return absl::OkStatus();
}

}  // namespace hotrow::internal
