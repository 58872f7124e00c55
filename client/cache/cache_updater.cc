#include "client/cache/cache_updater.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "client/cache/raise_to.h"
#include "common/backend.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

constexpr size_t kMostHandedOverBytes = 4 * kMiB;
constexpr size_t kMostVeiledKeys = 256 * 1024;
static_assert(kMostVeiledKeys <= Veil::kMostCovers);

// The guard is in host memory whatever the device, and comes on top of the cache's size.
size_t GuardBytes(uint64_t cache_bytes) {
  return std::clamp(cache_bytes / 32, 256 * kKiB, 8 * kMiB);
}

}  // namespace

CacheUpdater::CacheUpdater(size_t tables, CacheDevice& device, const Freshness& freshness,
                           uint64_t cache_bytes, std::function<void()> wake)
    : device_(device),
      freshness_(freshness),
      wake_(std::move(wake)),
      expired_below_(tables),
      guard_(GuardBytes(cache_bytes)) {}

CacheUpdater::Start CacheUpdater::Begin() { return {SettledFills(), writes_}; }

CacheUpdater::View CacheUpdater::BeginLookup() {
  const Start start = Begin();
  const Freshness::Verdict verdict = Judge();
  return {start, verdict.floor, verdict.may_fall};
}

Freshness::Verdict CacheUpdater::Judge() const {
  thread_local std::vector<StampLimits> by_shard;
  thread_local std::vector<StampLimits> veiled;
  const Freshness::Verdict verdict = freshness_.Judge(by_shard);
  if (!veil_.hides_any()) return verdict;
  return {veil_.Over(verdict.floor, veiled), true};
}

void CacheUpdater::KeepLookedUp(std::span<const RowBatch> batches, Stamp stamp, View& view) {
  if (batches.empty()) return;
  size_t cost = 0;
  for (const RowBatch& batch : batches) cost += CostOf(batch);
  view.cost += cost;
  // A fill that waits overlaps with the next lookup's. Large ones would contest so many keys by
  // collisions that the veil hid most of the cache, and so made the next one larger.
  const bool leaves_it = wake_ != nullptr && view.cost <= kMostHandedOverBytes / 2;
  std::unique_lock lock(mutex_, std::defer_lock);
  // A GPU may still be at work on the last round.
  if (!leaves_it && lock.try_lock() && SettledFills() != announced_fills_) lock.unlock();

  bool storable = true;
  if (!lock.owns_lock()) {
    const size_t before = handed_over_cost_.fetch_add(cost);
    storable = before == 0 || before + cost <= kMostHandedOverBytes;
    if (!storable) handed_over_cost_ -= cost;
  }
  std::vector<Fill> fills = Note(batches, stamp, view.start, storable);
  for (Fill& fill : fills) OutdateHidden(view, fill);
  // A large lookup fetches several times, and its own fills would contest each other by collisions.
  view.own_fills = std::max(view.own_fills, view.start.fills);
  if (fills.front().number == view.own_fills + 1) view.own_fills = fills.back().number;
  if (!leaves_it && view.own_fills != view.start.fills) {
    view.start.fills = view.own_fills;
    view.refetches = true;
  }
  if (lock.owns_lock()) return RunRound(fills);
  for (Fill& fill : fills) HandOn(std::move(fill), storable);
  if (wake_ != nullptr) wake_();
}

void CacheUpdater::Keep(std::span<const RowBatch> batches, Stamp stamp, Demand demand,
                        Start start) {
  Change([&] {
    std::vector<Fill> fills = Note(batches, stamp, start, /*storable=*/true);
    for (Fill& fill : fills) fill.demand = demand;
    RunRound(fills);
  });
}

// Batches of one read may share a key, and either may have its newer row, so each is a fill.
std::vector<CacheUpdater::Fill> CacheUpdater::Note(std::span<const RowBatch> batches, Stamp stamp,
                                                   Start start, bool storable) {
  uint64_t number = fills_.fetch_add(batches.size());
  const Stamp all_rows = static_cast<Stamp>(freshness_.NowMs()) + 1;
  // Raised before the guard is asked, and read after. So of an unnoted fill and its rival, one at
  // least learns of the other.
  if (!storable) RaiseTo(last_unnoted_fill_, number + batches.size());
  std::vector<Fill> fills;
  fills.reserve(batches.size());
  for (const RowBatch& batch : batches) {
    Fill& fill = fills.emplace_back(
        Fill{.number = ++number, .start = start, .stamp = stamp, .batch = batch});
    fill.refused = storable ? guard_.NoteFill(number, start.fills, batch)
                            : guard_.CheckFill(start.fills, batch);
    fill.outdates.resize(batch.keys.size());
    for (size_t i = 0; i < batch.keys.size(); ++i) {
      if (batch.may_be_held || fill.refused[i] != 0) fill.outdates[i] = all_rows;
    }
    if (last_unnoted_fill_ > start.fills) std::ranges::fill(fill.refused, 1);
  }
  return fills;
}

void CacheUpdater::OutdateHidden(const View& view, Fill& fill) const {
  if (view.refetches) {
    std::ranges::fill(fill.outdates, static_cast<Stamp>(freshness_.NowMs()) + 1);
    return;
  }
  const StampFloor& floor = view.floor;
  for (size_t i = 0; view.may_fall && i < fill.outdates.size(); ++i) {
    const Key key = fill.batch.keys[i];
    const Stamp own = floor.shards == 0 ? 0 : floor.by_shard[floor.ShardOf(key)].usable;
    // Not the present time, or lookups of a hot key would keep each other's rows veiled for ever.
    const Stamp asked = std::max(floor.all.usable, own);
    if (asked > freshness_.LastingFloor(key)) fill.outdates[i] = std::max(fill.outdates[i], asked);
  }
}

// Its bytes, or more if it has many keys: those that wait overlap with every lookup in the guard.
size_t CacheUpdater::CostOf(const RowBatch& batch) const {
  return batch.keys.size() *
         std::max(BytesPerKey(WordsOf(batch)), kMostHandedOverBytes / guard_.comfortable_keys());
}

void CacheUpdater::HandOn(Fill fill, bool storable) {
  const RowBatch batch = fill.batch;
  std::vector<size_t> outdated =
      PositionsWhere(batch.keys.size(), [&](size_t i) { return fill.outdates[i] != 0; });
  if (veiled_keys_.fetch_add(outdated.size()) + outdated.size() > kMostVeiledKeys) {
    veiled_keys_ -= outdated.size();
    if (!outdated.empty()) ForgetTable(batch.table);
    outdated.clear();
  }
  for (const size_t i : outdated) veil_.Cover(batch.keys[i], fill.outdates[i]);
  fill.veiled = SelectKeys(batch.keys, outdated);
  if (storable) {
    fill.cost = CostOf(batch);
    fill.memory.emplace(batch);
    fill.batch = fill.memory->view();
    return handed_over_.Push(std::move(fill));
  }
  if (outdated.empty()) return;
  handed_over_.Push({.batch = {batch.table}, .veiled = std::move(fill.veiled)});
}

void CacheUpdater::Change(absl::FunctionRef<void()> change) {
  std::unique_lock lock(mutex_);
  change();
  lock.unlock();
  if (!handed_over_.empty() && lock.try_lock()) RunRound({});
}

void CacheUpdater::RunRound(std::span<Fill> own) {
  SettledFills();  // Others would never find a moment for it between rounds that follow closely.
  std::vector<Fill> handed = handed_over_.TakeAll();
  const uint64_t through = fills_;  // Not before, so that it covers every rival of those.
  absl::flat_hash_map<uint32_t, std::vector<Key>> outdated;  // By table.
  for (const std::span<Fill> fills : {std::span(handed), own}) {
    for (Fill& fill : fills) {
      std::vector<Key> keys = fill.batch.keys.empty() ? fill.veiled : std::vector<Key>();
      Sift(fill, keys);
      // An empty list still makes the round wait until its replacements show.
      if (keys.empty() && std::ranges::all_of(fill.outdates, std::logical_not())) continue;
      std::vector<Key>& all = outdated[fill.batch.table];
      all.insert(all.end(), keys.begin(), keys.end());
    }
    Store(fills);
  }
  // Last, since a fill may have been handed over before the rival that it outdates.
  for (const auto& [table, keys] : outdated) Invalidate(table, keys);
  announced_fills_ = through;
  for (const Fill& fill : handed) {
    for (const Key key : fill.veiled) veil_.Uncover(key);
    veiled_keys_ -= fill.veiled.size();
    handed_over_cost_ -= fill.cost;
  }
}

void CacheUpdater::Sift(Fill& fill, std::vector<Key>& outdated) {
  const RowBatch& batch = fill.batch;
  const bool is_late = fill.number <= announced_fills_;
  const bool has_writes = fill.start.writes != writes_;
  size_t kept = 0;
  for (size_t i = 0; i < batch.keys.size(); ++i) {
    if (is_late || (has_writes && guard_.LastWrite(batch.table, batch.keys[i]) > fill.start.writes))
      fill.refused[i] = 1;
    if (fill.refused[i] == 0) {
      ++kept;
    } else if (fill.outdates[i] != 0) {
      outdated.push_back(batch.keys[i]);
    }
  }
  if (kept == batch.keys.size()) return;
  fill.memory = OwnedBatch(
      batch, PositionsWhere(batch.keys.size(), [&](size_t i) { return fill.refused[i] == 0; }));
  fill.batch = fill.memory->view();
}

// Those of one fetch go to the device together, unless a table comes twice.
void CacheUpdater::Store(std::span<const Fill> fills) {
  std::vector<RowBatch> batches;
  for (size_t next = 0; next < fills.size(); batches.clear()) {
    const Fill& first = fills[next];
    for (; next < fills.size(); ++next) {
      const Fill& fill = fills[next];
      if (fill.batch.keys.empty()) continue;
      if (fill.stamp != first.stamp || fill.demand != first.demand ||
          std::ranges::count(batches, fill.batch.table, &RowBatch::table) != 0)
        break;
      batches.push_back(fill.batch);
    }
    if (batches.empty() || device_.Admit(++admits_, batches, first.stamp, first.demand).ok())
      continue;
    for (const RowBatch& batch : batches) ForgetTable(batch.table);
  }
}

uint64_t CacheUpdater::SettledFills() {
  // In this order, so that the admits include all of that round's.
  const uint64_t announced = announced_fills_;
  const uint64_t admits = admits_;
  if (settled_fills_ < announced && device_.published() >= admits) {
    RaiseTo(settled_fills_, announced);
  }
  return settled_fills_;
}

std::vector<Key> CacheUpdater::NoteChanged(uint32_t table, std::span<const Key> keys) {
  absl::StatusOr<std::vector<size_t>> held;
  Change([&] {
    guard_.NoteWrite(++writes_, table, keys);
    held = device_.Holds(table, keys);
  });
  if (held.ok()) return SelectKeys(keys, *held);
  ForgetTable(table);
  return {};
}

void CacheUpdater::Remove(uint32_t table, std::span<const Key> keys) {
  Change([&] { Invalidate(table, keys); });
}

void CacheUpdater::Forget(uint32_t table, std::span<const Key> keys) {
  Change([&] {
    guard_.NoteWrite(++writes_, table, keys);
    Invalidate(table, keys);
  });
}

// This covers fetches that are still under way, since their stamps are from when they began.
void CacheUpdater::ForgetTable(uint32_t table) {
  RaiseTo(expired_below_[table], static_cast<Stamp>(freshness_.NowMs()) + 1);
}

void CacheUpdater::CatchUp() {
  if (!handed_over_.empty()) Drain();
}

void CacheUpdater::Drain() {
  Change([&] {
    if (!handed_over_.empty()) RunRound({});
  });
}

absl::StatusOr<std::vector<size_t>> CacheUpdater::Held(uint32_t table, std::span<const Key> keys) {
  absl::StatusOr<std::vector<size_t>> held;
  Change([&] { held = device_.Holds(table, keys); });
  return held;
}

uint64_t CacheUpdater::CountRows() {
  uint64_t rows = 0;
  Change([&] {
    if (!handed_over_.empty()) RunRound({});
    rows = device_.rows();
  });
  return rows;
}

void CacheUpdater::Invalidate(uint32_t table, std::span<const Key> keys) {
  if (!device_.Invalidate(table, keys).ok()) ForgetTable(table);
}

}  // namespace hotrow::internal
