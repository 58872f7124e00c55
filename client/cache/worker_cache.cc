#include "client/cache/worker_cache.h"

#include <algorithm>

#include "client/cache/bag_checks.h"
#include "client/cache/passes.h"
#include "client/cache/row_arrays.h"
#include "client/cache/warm_start.h"
#include "common/catalog.h"
#include "common/counted.h"
#include "common/give_way.h"
#include "common/status.h"
#include "common/write_checks.h"

namespace hotrow::internal {
namespace {

constexpr Seconds kShortestFollowedBound{0.01};  // Polls could not keep up with a shorter one.

absl::Status ValidateCacheOptions(const CacheOptions& options) {
  if (options.size_bytes < kSmallestCacheBytes) {
    return Invalid("the cache's size is {}, but must be at least {}",
                   FormatSize(options.size_bytes), FormatSize(kSmallestCacheBytes));
  }
  const double bound = options.max_staleness.count();
  if (!(bound >= 0)) return Invalid("max_staleness is {} s, but must be at least 0", bound);
  if (!options.outage_staleness) return absl::OkStatus();
  if (!(options.outage_staleness->count() >= bound)) {
    return Invalid("outage_staleness is {} s, but must be at least max_staleness, which is {} s",
                   options.outage_staleness->count(), bound);
  }
  if (options.max_staleness < kShortestFollowedBound) {
    return Invalid(
        "outage_staleness needs the change feed to tell of an outage, and so a max_staleness of at "
        "least {} s",
        kShortestFollowedBound.count());
  }
  return absl::OkStatus();
}

// All but the values of the offsets, which may be on a GPU.
absl::Status CheckLookup(const TableInfo& table, const TableLookup& lookup) {
  const size_t keys = lookup.keys.size();
  const auto refuse = [&](const std::string& why) {
    return Invalid("the lookup of table {} {}", Quote(table.name), why);
  };
  if (!lookup.found.empty() && lookup.found.size() != keys) {
    return refuse(
        fmt::format("has {}, but a found mask of {}", Counted(keys, "key"), lookup.found.size()));
  }
  HOTROW_RETURN_IF_ERROR(CheckBags(lookup));
  HOTROW_RETURN_IF_ERROR(CheckLayout(lookup.rows, table.spec.dim, table.name, "rows"));
  if (lookup.pooling == Pooling::kNone) {
    return CheckShape(table, "rows", table.spec.dim, keys, lookup.rows.size());
  }
  const size_t bags = lookup.offsets.size();

  if (lookup.rows.size() == bags * table.spec.dim) return absl::OkStatus();
  return refuse(fmt::format("has {} of dim {}, but room for {}", Counted(bags, "bag"),
                            table.spec.dim, Counted(lookup.rows.size(), "value")));
}

}  // namespace

absl::StatusOr<std::shared_ptr<WorkerCache>> WorkerCache::Create(
    const std::shared_ptr<Session>& session, const std::vector<TableInfo>& tables,
    const CacheOptions& options, OpenDevice open_device) {
  std::map<std::string, TableInfo> named;
  for (const TableInfo& table : tables) named.emplace(table.name, table);
  return CreateNamed(session, named, options, open_device);
}

absl::StatusOr<std::shared_ptr<WorkerCache>> WorkerCache::CreateNamed(
    const std::shared_ptr<Session>& session, const std::map<std::string, TableInfo>& named,
    const CacheOptions& options, OpenDevice open_device) {
  if (named.empty()) return Invalid("a cache needs at least one table");
  HOTROW_RETURN_IF_ERROR(ValidateCacheOptions(options));
  std::vector<TableInfo> tables;
  TableNames names;
  for (const auto& [name, table] : named) {
    names[name] =
        std::ranges::find(tables, table.generation, &TableInfo::generation) - tables.begin();
    if (names[name] == tables.size()) tables.push_back(table);
  }

  CacheDeviceOptions device_options = {.size_bytes = options.size_bytes};
  for (const TableInfo& table : tables)
    device_options.tables.emplace_back(table.spec.dim, table.spec.dtype);
  HOTROW_ASSIGN_OR_RETURN(ChosenDevice chosen, open_device(options.device, device_options));
  std::shared_ptr<WorkerCache> cache(
      new WorkerCache(session, std::move(tables), std::move(names), options, std::move(chosen)));
  session->AddListener(cache);
  cache->Subscribe();
  return cache;
}

WorkerCache::WorkerCache(std::shared_ptr<Session> session, std::vector<TableInfo> tables,
                         TableNames names, const CacheOptions& options, ChosenDevice chosen)
    : session_(std::move(session)),
      tables_(std::move(tables)),
      names_(std::move(names)),
      options_(options),
      device_name_(chosen.device->name()),
      warning_(std::move(chosen.warning)),
      device_(std::move(chosen.device)),
      freshness_(session_->clock(), 1000 * options.max_staleness.count(),
                 1000 * options.outage_staleness.value_or(options.max_staleness).count()),
      updater_(tables_.size(), *device_, freshness_, options.size_bytes,
               device_->updates_wait() ? [this] { admitter_->Wake(); } : std::function<void()>()),
      current_(tables_, updater_),
      keeper_(current_, updater_, freshness_),
      miss_queue_(std::make_unique<MissQueue>(*session_, tables_.size(), *device_, keeper_,
                                              freshness_, tally_)),
      admitter_(std::make_unique<BackgroundThread>([this] {
        updater_.CatchUp();
        return false;
      })) {}

WorkerCache::~WorkerCache() {
  if (fork_depth_ == ForkDepth()) return;
  // The device's locks, its CUDA context and the threads are the parent's.
  [[maybe_unused]] const void* const leaked[] = {device_.release(), miss_queue_.release(),
                                                 admitter_.release(), subscription_.release()};
}

void WorkerCache::Subscribe() {
  if (options_.max_staleness < kShortestFollowedBound) return;
  subscription_ = std::make_unique<Subscription>(
      *session_, current_, options_.max_staleness, freshness_,
      [this](const ChangePage& page, const Session::Call& call) {
        const auto has_changed = [](const auto& table) {
          return table.dropped || !table.keys.empty();
        };
        if (std::ranges::any_of(page.tables, has_changed)) ++changes_;
        for (size_t table = 0; table < tables_.size(); ++table) {
          if (!page.tables[table].dropped || current_.is_lost(table)) continue;
          current_.CatchUp(call).IgnoreError();  // The next page says the same.
          break;
        }
        keeper_.Refresh(page, call);
      },
      // In an outage no fetch succeeds either, so nothing else would lift a veil.
      [this] { updater_.CatchUp(); });
}

absl::Status WorkerCache::Lookup(std::span<const TableLookup> lookups,
                                 const CacheLookupOptions& options) {
  HOTROW_RETURN_IF_ERROR(CheckProcess());
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
  NoteLookup();
  for (;;) {
    const uint64_t switches = current_.switches();
    bool found_gone = false;
    const absl::StatusOr<LookupCounts> counts = LookUpOnce(lookups, options, call, found_gone);
    if (found_gone) HOTROW_RETURN_IF_ERROR(current_.CatchUp(call));
    if (current_.switches() != switches) continue;
    if (counts.ok()) tally_.Add(*counts);
    return counts.status();
  }
}

absl::StatusOr<LookupCounts> WorkerCache::LookUpOnce(std::span<const TableLookup> lookups,
                                                     const CacheLookupOptions& options,
                                                     const Session::Call& call, bool& found_gone) {
  CacheUpdater::View view = updater_.BeginLookup();
  PerPart<CacheDevice::Part> parts(lookups.size());
  for (size_t i = 0; i < lookups.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(parts[i], PartFor(lookups[i], view.floor));
    // Other lookups hear this from the store, when they fetch.
    if (options.misses == Misses::kAsync && current_.is_lost(parts[i].index)) {
      return Error(absl::StatusCode::kNotFound, "table {} has been dropped", Quote(parts[i].table));
    }
  }

  const bool may_mask = options.misses == Misses::kFetchOrMask;
  const auto fetch = [&](std::span<const RowBatch> batches) {
    if (!may_mask) return keeper_.Fetch(batches, view, call);
    const absl::StatusOr<uint64_t> masked = keeper_.FetchOrMask(batches, view, call);
    if (masked.value_or(0) != 0) tally_.masked.fetch_add(*masked, std::memory_order_relaxed);
    return masked.status();
  };
  // A fetch that is masked may have used up all of the time, and a GPU still has to put zeros.
  constexpr auto kTimeToMask = std::chrono::seconds(1);
  const CacheDevice::Query query = {
      .parts = parts,
      .unknown = options.unknown,
      .listener = options.misses == Misses::kAsync ? miss_queue_.get() : nullptr,
      .floors = this,
      .stream = options.stream,
      .deadline =
          may_mask ? Deadline::After(call.deadline().remaining() + kTimeToMask) : call.deadline()};
  absl::StatusOr<LookupCounts> counts = device_->Lookup(query, fetch);
  found_gone = absl::IsNotFound(counts.status());
  return counts;
}

absl::StatusOr<CacheDevice::Part> WorkerCache::PartFor(const TableLookup& lookup,
                                                       const StampFloor& floor) const {
  HOTROW_ASSIGN_OR_RETURN(const uint32_t table, FindTable(lookup.table));
  const TableInfo& info = tables_[table];

  CacheDevice::Part part = {lookup, table, floor};
  part.table = info.name;
  HOTROW_RETURN_IF_ERROR(CheckLookup(info, part));
  part.floor.Raise(updater_.expired_below(table));
  return part;
}

// A replay cannot fail, so a table that is lost has all of its keys masked.
void WorkerCache::SetFloors(std::span<CacheDevice::Part> parts) {
  uint64_t switches = 0;
  do {
    switches = current_.switches();
    const StampFloor floor = updater_.Judge().floor;
    for (CacheDevice::Part& part : parts) {
      part.floor = floor;
      part.floor.Raise(current_.is_lost(part.index) ? UINT64_MAX
                                                    : updater_.expired_below(part.index));
    }
  } while (current_.switches() != switches);
}

absl::StatusOr<uint64_t> WorkerCache::SaveHotKeys(const std::string& path) {
  HOTROW_RETURN_IF_ERROR(CheckProcess());
  updater_.Drain();
  return SaveKeysOf(*device_, names_, path);
}

absl::StatusOr<uint64_t> WorkerCache::Preload(const std::string& path, const CallOptions& options) {
  HOTROW_RETURN_IF_ERROR(CheckProcess());
  for (;;) {
    const uint64_t switches = current_.switches();
    absl::StatusOr<uint64_t> loaded =
        Warmer(names_, keeper_, *session_, options.timeout).FromFile(path);
    if (!absl::IsNotFound(loaded.status())) return loaded;
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(options.timeout));
    current_.CatchUp(call).IgnoreError();
    if (current_.switches() == switches) return loaded;
  }
}

absl::Status WorkerCache::WarmFrom(WorkerCache& other, Seconds timeout,
                                   absl::FunctionRef<bool()> go_on) {
  other.updater_.Drain();
  return Warmer(names_, keeper_, *session_, timeout)
      .FromDevice(*other.device_, other.names_, go_on)
      .status();
}

void WorkerCache::OnWrite(uint64_t generation, std::span<const Key> keys) {
  const std::optional<uint32_t> table = FindGeneration(generation);
  if (!table || keys.empty()) return;
  ++changes_;
  updater_.Forget(*table, keys);
}

void WorkerCache::OnDrop(uint64_t generation) {
  const std::optional<uint32_t> table = FindGeneration(generation);
  if (!table) return;
  ++changes_;
  updater_.ForgetTable(*table);
}

CacheStats WorkerCache::stats() const {
  const bool is_ours = fork_depth_ == ForkDepth();
  if (is_ours) device_->CollectMisses();
  return {.device = device_name_,
          .warning = warning_,
          .hits = tally_.hits,
          .misses = tally_.misses,
          .stale = tally_.stale,
          .masked = tally_.masked,
          .rows = is_ours ? updater_.CountRows() : 0,
          .size_bytes = options_.size_bytes,
          .refreshed = keeper_.refreshed(),
          .shards = freshness_.shards(),
          .fresh_shards = freshness_.FreshShards()};
}

absl::Status WorkerCache::CheckProcess() const {
  if (fork_depth_ == ForkDepth()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this cache was made before the process forked: make another in the child");
}

absl::StatusOr<uint32_t> WorkerCache::FindTable(std::string_view name) const {
  if (name.empty()) {
    if (tables_.size() == 1) return 0;
    return Invalid("this cache holds {} tables: name the one to look up", tables_.size());
  }
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  return Error(absl::StatusCode::kNotFound, "table {} is not one of this cache's", Quote(name));
}

std::optional<uint32_t> WorkerCache::FindGeneration(uint64_t generation) const {
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    if (FirstGenerationOf(tables_[table]) == generation) return table;
  }
  return std::nullopt;
}

}  // namespace hotrow::internal
