#include "client/cache/warm_start.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "client/cache/hot_keys_file.h"
#include "common/duplicates.h"
#include "common/status.h"

namespace hotrow::internal {

absl::StatusOr<uint64_t> SaveKeysOf(CacheDevice& device, std::span<const TableInfo> tables,
                                    const std::string& path) {
  constexpr size_t kMostWaitingKeys = 512 * 1024;
  HotKeysWriter writer(path);
  HOTROW_RETURN_IF_ERROR(writer.Open());
  absl::flat_hash_map<std::pair<uint32_t, uint8_t>, std::vector<Key>> waiting;
  const auto write_all = [&] {
    for (auto& [kind, keys] : waiting) {
      HOTROW_RETURN_IF_ERROR(writer.Add({tables[kind.first].name, kind.second, std::move(keys)}));
    }
    waiting.clear();
    return absl::OkStatus();
  };
  uint64_t saved = 0;
  HOTROW_RETURN_IF_ERROR(device.ForEachKey([&](uint32_t table, Key key, uint8_t uses) {
    std::vector<Key>& keys = waiting[{table, uses}];
    keys.push_back(key);
    const bool is_full = ++saved % kMostWaitingKeys == 0 || keys.size() == KeyGroup::kMostKeys;
    return is_full ? write_all() : absl::OkStatus();
  }));
  HOTROW_RETURN_IF_ERROR(write_all());
  HOTROW_RETURN_IF_ERROR(writer.Commit());
  return saved;
}

absl::StatusOr<uint64_t> PreloadKeys(const std::string& path, std::span<const TableInfo> tables,
                                     RowKeeper& keeper, Session& session,
                                     std::optional<Seconds> timeout) {
  constexpr size_t kStepKeys = 4096;
  constexpr size_t kRefusalsWhenFull = 64;  // A few keys may be refused for other reasons.
  HOTROW_ASSIGN_OR_RETURN(const HotKeysReader reader, HotKeysReader::Open(path));
  std::vector<bool> is_full(tables.size());
  std::string other_table;
  bool has_a_table = false;
  uint64_t fetched = 0;
  for (size_t i = 0; i < reader.groups(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(const KeyGroup group, reader.Read(i));
    const auto table = std::ranges::lower_bound(tables, group.table, {}, &TableInfo::name);
    if (table == tables.end() || table->name != group.table) {
      other_table = group.table;
      continue;
    }
    has_a_table = true;
    const auto index = static_cast<uint32_t>(table - tables.begin());
    const DistinctKeys distinct(group.keys);
    for (std::span<const Key> rest = distinct.keys(); !rest.empty() && !is_full[index];) {
      const std::span<const Key> step = rest.first(std::min(rest.size(), kStepKeys));
      rest = rest.subspan(step.size());
      std::vector<std::vector<Key>> keys(index + 1);
      keys[index].assign(step.begin(), step.end());
      HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin(timeout));
      HOTROW_RETURN_IF_ERROR(keeper.Load(keys, RowKeeper::Demand::Unasked(group.uses), call));
      fetched += step.size();
      HOTROW_ASSIGN_OR_RETURN(const size_t held, keeper.updater().CountHeld(index, step));
      is_full[index] = held < step.size() / 2 && step.size() - held >= kRefusalsWhenFull;
    }
  }
  if (has_a_table || reader.groups() == 0) return fetched;
  return Invalid("hot keys {} are all of other tables than this cache's, such as {}", Quote(path),
                 Quote(other_table));
}

}  // namespace hotrow::internal
