#include "client/cuda/updater.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "client/cuda/counters.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::gpu {
namespace {

constexpr size_t kUpdateKeys = 16384;

// An update takes microseconds and waits for no other stream, so this means a hung GPU.
constexpr auto kUpdateTimeout = std::chrono::seconds(30);

// Every use count is halved once while rows of this many times the arena's size are offered. So
// counts last while the cache serves well, and fade quickly when the popular keys change.
constexpr double kAgeingPeriod = 8;

// The most of a size class, as a divisor, that is kept free for replacements.
constexpr uint64_t kReserveDivisor = 8;

}  // namespace

Updater::Updater(const Geometry& geometry, WorkspacePool& lookups)
    : geometry_(geometry),
      lookups_(lookups),
      allocator_(geometry),
      needs_(geometry.slot_units.size()) {}

absl::Status Updater::Open() {
  HOTROW_RETURN_IF_ERROR(stream_.Create());
  HOTROW_RETURN_IF_ERROR(completed_.Create());
  HOTROW_RETURN_IF_ERROR(arena_.Reserve(geometry_.arena_units * kUnitBytes));
  HOTROW_RETURN_IF_ERROR(keys_.Reserve(kUpdateKeys));
  HOTROW_RETURN_IF_ERROR(tables_.Reserve(kUpdateKeys));
  HOTROW_RETURN_IF_ERROR(held_.Reserve(kUpdateKeys));
  HOTROW_RETURN_IF_ERROR(offered_rows_.Reserve(geometry_.staging_floats));
  HOTROW_RETURN_IF_ERROR(offered_found_.Reserve(kUpdateKeys));
  HOTROW_RETURN_IF_ERROR(free_slots_.Reserve(kUpdateKeys));
  HOTROW_RETURN_IF_ERROR(victim_runs_.Reserve(kUpdateKeys));
  // Two for each key, and a page of the smallest slots.
  HOTROW_RETURN_IF_ERROR(retired_.Reserve(2 * kUpdateKeys + geometry_.page_units / 2));
  HOTROW_RETURN_IF_ERROR(host_counters_.Reserve(1));
  HOTROW_RETURN_IF_ERROR(staged_.Reserve(kUpdateKeys));
  HOTROW_RETURN_IF_ERROR(counters_.ReserveZeroed(1, stream_.get()));
  HOTROW_RETURN_IF_ERROR(ghosts_.ReserveZeroed(geometry_.ghosts, stream_.get()));
  HOTROW_RETURN_IF_ERROR(
      entries_.ReserveZeroed(size_t{geometry_.buckets} * kBucketEntries, stream_.get()));
  uint32_t widest = 0;
  for (const Geometry::Table& table : geometry_.tables)
    widest = std::max(widest, table.format.words);
  HOTROW_RETURN_IF_ERROR(zeros_.ReserveZeroed(widest, stream_.get()));
  cache_ = {entries_.data(), geometry_.buckets, arena_.data(),
            ghosts_.data(),  geometry_.ghosts,  zeros_.data()};
  HOTROW_RETURN_IF_ERROR(Submit({}));
  return Finish();
}

// Tables whose slots have one size share their updates.
absl::Status Updater::Admit(std::span<const internal::RowBatch> batches, uint64_t stamp,
                            Demand demand) {
  for (uint32_t size_class = 0; size_class < needs_.size(); ++size_class) {
    const size_t room =
        std::min<size_t>(kUpdateKeys, geometry_.staging_floats / geometry_.SlotWords(size_class));
    size_t offered = 0;
    for (const internal::RowBatch& batch : batches) {
      if (geometry_.tables[batch.table].size_class != size_class) continue;
      for (size_t first = 0; first < batch.keys.size();) {
        if (offered == 0) HOTROW_RETURN_IF_ERROR(Finish());
        const size_t count = std::min(room - offered, batch.keys.size() - first);
        Offer(batch, first, count, offered);
        first += count;
        offered += count;
        if (offered < room) continue;
        HOTROW_RETURN_IF_ERROR(StartAdmit(size_class, std::exchange(offered, 0), stamp, demand));
      }
    }
    if (offered != 0) HOTROW_RETURN_IF_ERROR(StartAdmit(size_class, offered, stamp, demand));
  }
  return absl::OkStatus();
}

void Updater::Offer(const internal::RowBatch& batch, size_t first, size_t count, size_t at) {
  const Geometry::Table& table = geometry_.tables[batch.table];
  const size_t words = table.format.words;
  const size_t slot_words = geometry_.SlotWords(*table.size_class);
  std::copy_n(&batch.keys[first], count, keys_.data() + at);
  std::fill_n(tables_.data() + at, count, batch.table);
  std::copy_n(&batch.found[first], count, offered_found_.data() + at);
  for (size_t i = 0; i < count; ++i) {
    std::copy_n(&batch.rows[(first + i) * words], words,
                offered_rows_.data() + (at + i) * slot_words);
  }
}

absl::Status Updater::Remove(uint32_t table, std::span<const Key> keys) {
  for (size_t first = 0; first < keys.size(); first += kUpdateKeys) {
    HOTROW_RETURN_IF_ERROR(Finish());
    const uint32_t count = std::min(kUpdateKeys, keys.size() - first);
    std::copy_n(keys.data() + first, count, keys_.data());
    HOTROW_RETURN_IF_ERROR(CudaStatus(
        LaunchRemove(target(), table, keys_.data(), count, stream_.get()), "remove cached rows"));
    HOTROW_RETURN_IF_ERROR(Submit({}));
  }
  return Finish();  // The keys must be gone on return.
}

absl::StatusOr<std::vector<size_t>> Updater::Holds(uint32_t table, std::span<const Key> keys) {
  HOTROW_RETURN_IF_ERROR(Finish());
  std::vector<size_t> held;
  for (size_t first = 0; first < keys.size(); first += kUpdateKeys) {
    const uint32_t count = std::min(kUpdateKeys, keys.size() - first);
    std::copy_n(keys.data() + first, count, keys_.data());
    HOTROW_RETURN_IF_ERROR(
        CudaStatus(LaunchHolds(cache_, table, keys_.data(), count, held_.data(), stream_.get()),
                   "find cached rows"));
    HOTROW_RETURN_IF_ERROR(Submit({}));
    HOTROW_RETURN_IF_ERROR(Finish());
    for (uint32_t i = 0; i < count; ++i) {
      if (held_.data()[i] != 0) held.push_back(first + i);
    }
  }
  return held;
}

absl::Status Updater::List(uint64_t& entry, std::vector<ListedRow>& rows) {
  auto* const listed = reinterpret_cast<ListedRow*>(offered_rows_.data());
  const uint64_t step = geometry_.staging_floats * sizeof(float) / sizeof(ListedRow);
  const uint32_t count = std::min(step, uint64_t{geometry_.buckets} * kBucketEntries - entry);
  HOTROW_RETURN_IF_ERROR(Finish());
  HOTROW_RETURN_IF_ERROR(
      CudaStatus(LaunchList(cache_, entry, count, listed, stream_.get()), "list the cached rows"));
  HOTROW_RETURN_IF_ERROR(Submit({}));
  HOTROW_RETURN_IF_ERROR(Finish());
  rows.assign(listed, listed + count);
  entry += count;
  return absl::OkStatus();
}

absl::Status Updater::StartAdmit(uint32_t size_class, uint32_t count, uint64_t stamp,
                                 Demand demand) {
  FreeUnreadSlots();
  const uint64_t reserve = needs_[size_class].reserve;
  const uint64_t free = allocator_.Provide(size_class, count + reserve);
  const uint32_t free_count = std::min<uint64_t>(count, free);
  const uint32_t open_count = std::min<uint64_t>(count, free - std::min(free, reserve));
  allocator_.Take(size_class, {free_slots_.data(), free_count});
  const uint32_t spare_evictions =
      std::min<uint64_t>(count, allocator_.slots(size_class) / kReserveDivisor + 1);
  const uint32_t victim_run_count =
      allocator_.NextRuns(size_class, {victim_runs_.data(), count - open_count});

  const AdmitArgs args = {.target = target(),
                          .words = geometry_.SlotWords(size_class),
                          .stamp = stamp,
                          .asked = demand.missed,
                          .first_uses = demand.uses,
                          .tables = tables_.data(),
                          .keys = keys_.data(),
                          .rows = offered_rows_.data(),
                          .found = offered_found_.data(),
                          .count = count,
                          .seed = HashKey(++admits_),
                          .free_slots = free_slots_.data(),
                          .free_count = free_count,
                          .open_count = open_count,
                          .spare_evictions = spare_evictions,
                          .victim_runs = victim_runs_.data(),
                          .victim_run_count = victim_run_count,
                          .staged = staged_.data()};
  HOTROW_RETURN_IF_ERROR(CudaStatus(LaunchAdmit(args, stream_.get()), "store rows in the cache"));
  if (demand.missed)
    HOTROW_RETURN_IF_ERROR(Age(uint64_t{count} * geometry_.slot_units[size_class]));

  const std::optional<Challenge> challenge = NextChallenge(size_class);
  if (challenge) {
    HOTROW_RETURN_IF_ERROR(CudaStatus(
        LaunchChallenge(target(), challenge->page, challenge->uses_to_stay, stream_.get()),
        "move memory between tables"));
  }
  return Submit({size_class, free_count, challenge});
}

absl::Status Updater::Age(uint64_t offered_units) {
  const uint32_t buckets = geometry_.buckets;
  const double share = static_cast<double>(offered_units) / geometry_.arena_units / kAgeingPeriod;
  buckets_to_age_ = std::min<double>(buckets_to_age_ + share * buckets, buckets);
  // Saved up, so that few updates pay for a launch.
  if (buckets_to_age_ < buckets / 256.0 + 1) return absl::OkStatus();

  const uint32_t first = next_bucket_to_age_;
  const uint32_t count = std::min(static_cast<uint32_t>(buckets_to_age_), buckets - first);
  buckets_to_age_ -= count;
  next_bucket_to_age_ = (first + count) % buckets;
  return CudaStatus(LaunchAge(cache_, first, count, stream_.get()), "age the cache's rows");
}

// Once enough keys to fill a page have come back and found no room, they challenge a page of
// another size class, and win it if they are clearly more used than its rows. A scan wins nothing,
// as its keys do not come back.
std::optional<Updater::Challenge> Updater::NextChallenge(uint32_t size_class) {
  constexpr double kMargin = 0.75;
  ClassNeeds& needs = needs_[size_class];
  if (needs.contenders < geometry_.page_units / geometry_.slot_units[size_class]) {
    return std::nullopt;
  }
  const double mean_uses = static_cast<double>(needs.contenders_uses) / needs.contenders;
  needs.contenders = needs.contenders_uses = 0;
  const std::optional<SlotRun> page = allocator_.NextRivalPage(size_class);
  if (!page) return std::nullopt;
  return Challenge{*page, static_cast<uint32_t>(kMargin * mean_uses * page->count)};
}

absl::Status Updater::Submit(const InFlight& update) {
  HOTROW_RETURN_IF_ERROR(CudaStatus(
      LaunchReport(counters_.data(), host_counters_.data(), stream_.get()), "end an update"));
  in_flight_ = update;
  return completed_.Record(stream_.get());
}

absl::Status Updater::Finish() {
  if (!in_flight_) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(completed_.Wait(Deadline::After(kUpdateTimeout)));
  const UpdateCounters counts = *host_counters_.data();
  if (in_flight_->size_class) SettleAdmit(*in_flight_, counts);
  in_flight_.reset();

  const uint64_t epoch = lookups_.EndEpoch();
  for (const Slot slot : std::span(retired_.data(), counts.retired)) {
    waiting_.push_back({slot, epoch});
  }
  rows_ -= counts.retired;
  FreeUnreadSlots();
  return absl::OkStatus();
}

void Updater::SettleAdmit(const InFlight& update, const UpdateCounters& counts) {
  const uint32_t size_class = *update.size_class;
  const uint32_t used = std::min(counts.claims, update.free_count);
  rows_ += used;
  for (uint32_t i = used; i < update.free_count; ++i) allocator_.Release(free_slots_.data()[i]);

  // Twice the need, as the slots that one update frees may not be back for the next.
  ClassNeeds& needs = needs_[size_class];
  needs.reserve = std::min(std::max(2 * uint64_t{counts.replacements}, needs.reserve * 7 / 8),
                           allocator_.slots(size_class) / kReserveDivisor);
  needs.contenders += counts.contenders;
  needs.contenders_uses += counts.contenders_uses;

  if (update.challenge && counts.page_uses < update.challenge->uses_to_stay) {
    allocator_.Transfer(update.challenge->page, size_class);
  }
}

void Updater::FreeUnreadSlots() {
  if (waiting_.empty()) return;
  const uint64_t oldest_lookup = lookups_.OldestEpoch();
  auto next = waiting_.begin();
  for (; next != waiting_.end() && next->epoch < oldest_lookup; ++next) {
    allocator_.Release(next->slot);
  }
  waiting_.erase(waiting_.begin(), next);
}

}  // namespace hotrow::gpu
