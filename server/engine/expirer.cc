#include "server/engine/expirer.h"

#include <algorithm>

#include "common/key_hash.h"
#include "common/logging.h"
#include "common/status.h"

namespace hotrow::engine {
namespace {

constexpr auto kExpiryTick = std::chrono::milliseconds(250);
constexpr auto kExpiryPatience = std::chrono::seconds(10);

}  // namespace

Expirer::Expirer(EngineParts parts, storage::RowStore& ssd, Writer writer)
    : parts_(std::move(parts)), ssd_(ssd), writer_(std::move(writer)), thread_([this] { Run(); }) {}

Expirer::~Expirer() {
  stop_.Raise();
  thread_.join();
}

void Expirer::Run() {
  while (stop_.Pause(kExpiryTick)) {
    do {
      ReclaimSpace();
    } while (SweepTables());
  }
}

bool Expirer::SweepTables() {
  std::vector<uint64_t> generations;
  for (const TablePtr& table : parts_.tables.List()) {
    if (table->info.spec.ttl > 0) generations.push_back(table->info.generation);
  }
  std::ranges::sort(generations);
  std::erase_if(progress_, [&](const auto& entry) {
    return !std::ranges::binary_search(generations, entry.first);
  });
  if (generations.empty()) return false;

  const std::vector<bool> led = writer_.shards_led();
  const std::vector<storage::LeasePtr> leases = parts_.lease_timers.LiveLeases(led);
  bool more = false;
  for (const uint64_t generation : generations) {
    const auto covers = [&](const auto& lease) { return Covers(*lease, generation); };
    if (std::ranges::any_of(leases, covers)) continue;
    // In this order, so that rows are judged at a time before any change that is missed.
    const uint64_t now_ms = parts_.wall_clock_ms();
    const TablePtr table = parts_.tables.FindGeneration(generation);
    if (table == nullptr || table->info.spec.ttl == 0) continue;
    const std::shared_ptr<const CatalogNotes> notes = parts_.tables.notes();
    const auto hold = notes->expiry_holds.find(generation);
    if (hold != notes->expiry_holds.end() && now_ms < hold->second) continue;
    Progress& progress = progress_[generation];
    if (IsInModel(generation, *notes)) progress.in_model_ms = now_ms;
    if (!ChooseShard(table->info.spec, led, now_ms, progress)) continue;
    const uint64_t out_of_model_ms = now_ms - std::min(now_ms, progress.in_model_ms);
    const uint64_t aged_until_ms =
        std::min(now_ms, EarliestMsOf(progress.latest_write) + out_of_model_ms);
    const absl::Status status = SweepStretch(table, aged_until_ms, progress);
    more |= status.ok();
    if (!status.ok()) progress.next_hash.reset();
    if (!progress.next_hash) progress.shard = (progress.shard + 1) % led.size();
    // A job may have taken a lease since the scan.
    const bool expected = absl::IsUnavailable(status) || absl::IsFailedPrecondition(status);
    if (!status.ok() && !expected && warnings_.Admits()) {
      LogWarning(fmt::format("cannot expire rows of table {}: {}", Quote(table->info.name),
                             Message(status)));
    }
    if (!stop_.Pause(std::exchange(owed_rest_, {}))) return false;
  }
  return more;
}

bool Expirer::ChooseShard(const TableSpec& spec, const std::vector<bool>& led, uint64_t now_ms,
                          Progress& progress) {
  constexpr double kSweepsPerTtl = 10;
  const uint32_t shards = led.size();
  if (progress.swept_ms.empty()) {
    progress.swept_ms.resize(shards);
    // A store that is never open for a whole sweep must not always miss the same shards.
    progress.shard = HashKey(now_ms) % shards;
  }
  if (progress.next_hash && led[progress.shard]) return true;
  progress.next_hash.reset();
  const auto interval_ms = static_cast<uint64_t>(std::max(spec.ttl / kSweepsPerTtl, 1.0) * 1000);
  for (uint32_t i = 0; i < shards; ++i) {
    const uint32_t shard = (progress.shard + i) % shards;
    // If the clock has been set back, the difference wraps and the shard is due.
    if (!led[shard] || now_ms - progress.swept_ms[shard] < interval_ms) continue;
    progress.shard = shard;
    progress.next_hash = FirstHashOfShard(shard, shards);
    progress.began_ms = now_ms;
    return true;
  }
  return false;
}

absl::Status Expirer::SweepStretch(const TablePtr& table, uint64_t now_ms, Progress& progress) {
  constexpr size_t kBytesPerStretch = kMiB;
  constexpr int kRestPerScan = 4;
  const TableInfo& info = table->info;
  const uint32_t row_floats = FullRowFloats(info.spec);
  Sweep sweep = {table, now_ms, parts_.tiers.MarkNow(), {info.generation, row_floats}};
  const auto visit = [&](uint64_t hash, const void* row, storage::WriteTime time) {
    progress.latest_write = std::max(progress.latest_write, time);
    if (time == storage::kUntimed || HasExpired(info.spec, time, now_ms)) {
      sweep.rows.Add(UnhashKey(hash), row, time);
    }
  };
  const auto began = Deadline::Clock::now();
  const absl::StatusOr<std::optional<uint64_t>> next_hash = parts_.tiers.ScanShard(
      *table, storage::Shard{progress.shard}, progress.next_hash.value_or(0), row_floats,
      kBytesPerStretch / BytesPerKey(row_floats), Deadline::After(kExpiryPatience), visit);
  owed_rest_ = kRestPerScan * (Deadline::Clock::now() - began);
  if (!next_hash.ok()) return next_hash.status();

  if (const size_t keys = sweep.rows.keys.size(); keys != 0) {
    PreparedWrite write = {.sweep = std::move(sweep),
                           .touches_shard = std::vector<bool>(progress.swept_ms.size()),
                           .bytes = kKiB + keys * BytesPerKey(row_floats)};
    write.touches_shard[progress.shard] = true;
    HOTROW_RETURN_IF_ERROR(writer_.write(std::move(write), Deadline::After(kExpiryPatience)));
  }
  progress.next_hash = *next_hash;
  if (!progress.next_hash) progress.swept_ms[progress.shard] = progress.began_ms;
  return absl::OkStatus();
}

// Erasures are small, and would neither fill a write buffer nor set off a compaction by themselves.
void Expirer::ReclaimSpace() {
  if (!erased_bytes_) {
    if (progress_.empty()) return;
    erased_bytes_ = ssd_.ErasedBytes();
  }
  *erased_bytes_ += parts_.tiers.TakeErasedBytes();
  if (*erased_bytes_ < kMiB || *erased_bytes_ < ssd_.FileBytes() / 4) return;
  if (!parts_.flush(Deadline::After(kExpiryPatience)).ok()) return;
  parts_.reclaimer.NoteErased(std::exchange(*erased_bytes_, 0));
}

}  // namespace hotrow::engine
