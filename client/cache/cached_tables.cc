#include "client/cache/cached_tables.h"

#include <algorithm>

#include "common/catalog.h"

namespace hotrow::internal {

CachedTables::CachedTables(std::span<const TableInfo> tables, CacheUpdater& updater)
    : updater_(updater), tables_(tables.begin(), tables.end()), lost_(tables.size()) {}

uint64_t CachedTables::switches() const {
  if (const uint64_t count = switches_; count % 2 == 0) return count;
  const MutexLock lock(switch_mutex_);
  return switches_;
}

absl::Status CachedTables::CatchUp(const Session::Call& call) {
  HOTROW_ASSIGN_OR_RETURN(const auto listed, call.backend().ListTables(call.deadline()));
  std::vector<std::pair<uint32_t, const TableInfo*>> successors;
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    const TableInfo& own = tables_[table].now();
    const auto named = std::ranges::lower_bound(listed, own.name, {}, &TableInfo::name);
    lost_[table] = named == listed.end() || !AreOfOneLine(*named, own);
    if (!lost_[table] && tables_[table].IsSucceededBy(*named)) {
      successors.emplace_back(table, &*named);
    }
  }
  if (successors.empty()) return absl::OkStatus();
  const MutexLock lock(switch_mutex_);
  ++switches_;
  for (const auto& [table, named] : successors) {
    tables_[table].Adopt(*named);
    updater_.ForgetTable(table);  // Afterwards, so that it covers every fetch of the old rows.
  }
  ++switches_;
  return absl::OkStatus();
}

}  // namespace hotrow::internal
