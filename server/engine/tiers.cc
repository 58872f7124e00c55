#include "server/engine/tiers.h"

#include <algorithm>
#include <cstring>

#include "common/duplicates.h"
#include "common/give_way.h"
#include "common/key_hash.h"
#include "common/status.h"

namespace hotrow::engine {
namespace {

// Some keys of a batch, each with a full row.
struct KeySubset {
  explicit KeySubset(size_t floats) : row_floats(floats) {}

  void Add(Key key, const float* row) {
    keys.push_back(key);
    rows.insert(rows.end(), row, row + row_floats);
  }

  size_t row_floats;
  std::vector<Key> keys;
  std::vector<float> rows;
};

void AddHits(const TierHits& from, TierHits& to) {
  to.memory += from.memory;
  to.ssd += from.ssd;
  to.unknown += from.unknown;
}

}  // namespace

Tiers::Tiers(RowCache& host_tier, storage::RowStore& ssd, ThreadPool& pool,
             std::unique_ptr<WriteBuffer> first, std::unique_ptr<WriteBuffer> second)
    : host_tier_(host_tier),
      ssd_(ssd),
      pool_(pool),
      active_(std::move(first)),
      spare_(std::move(second)) {}

absl::Status Tiers::Read(const OpenTable& table, const ReadPart& part, Deadline deadline,
                         TierHits& hits) {
  // Waking a helper pays from about this much copying on.
  constexpr size_t kBytesPerHelper = 2 * kMiB;
  constexpr size_t kMostKeysAtOnce = 65536;
  const size_t bytes_per_key = 256 + FloatsOf(part.columns, table.info.spec) * sizeof(float);
  Mutex hits_mutex;
  return pool_.RunRanges(
      part.keys.size(), kBytesPerHelper / bytes_per_key, kMostKeysAtOnce,
      [&](size_t begin, size_t end) {
        if (begin != 0 && deadline.expired()) {
          return absl::DeadlineExceededError("the deadline passed during a lookup");
        }
        TierHits range_hits;
        absl::Status status = ReadRange(table, part, begin, end, deadline, range_hits);
        const MutexLock lock(hits_mutex);
        AddHits(range_hits, hits);
        return status;
      });
}

absl::Status Tiers::ReadRange(const OpenTable& table, const ReadPart& part, size_t begin,
                              size_t end, Deadline deadline, TierHits& hits) {
  constexpr size_t kKeysPerHelper = 64;
  constexpr size_t kMostBytesAtOnce = 256 * kKiB;
  const TableSpec& spec = table.info.spec;
  const size_t floats = FloatsOf(part.columns, spec);
  const size_t row_floats = FullRowFloats(spec);
  const std::span<const Key> keys = part.keys.subspan(begin, end - begin);
  float* const out = part.rows + begin * floats;

  std::vector<size_t> misses;
  host_tier_.Lookup(*table.cached, keys, floats, out, misses);
  hits.memory += keys.size() - misses.size();
  if (part.found != nullptr) std::fill(part.found + begin, part.found + end, 1);
  if (misses.empty()) return absl::OkStatus();

  // Each distinct key is read into the place of its first occurrence, and then copied to the rest.
  const DistinctKeys distinct(SelectKeys(keys, misses));
  std::vector<size_t> first_place(distinct.keys().size());
  for (size_t i = misses.size(); i-- > 0;) first_place[distinct.NumberOf(i)] = misses[i];
  std::vector<Source> sources(first_place.size());
  const auto read = [&](size_t from, size_t to) {
    const auto rows = std::make_unique_for_overwrite<float[]>((to - from) * row_floats);
    HOTROW_RETURN_IF_ERROR(ReadMisses(table, distinct.keys().subspan(from, to - from), rows.get(),
                                      std::span(sources).subspan(from, to - from), deadline));
    for (size_t i = from; i < to && floats != 0; ++i) {
      float* const row = out + first_place[i] * floats;
      if (sources[i] != Source::kNowhere) {
        std::copy_n(rows.get() + (i - from) * row_floats, floats, row);
        continue;
      }
      InitValues(spec, distinct.keys()[i], row);
      if (part.columns == Columns::kFullRow) InitState(spec, row + ValueWords(spec));
    }
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(pool_.RunRanges(sources.size(), kKeysPerHelper,
                                         kMostBytesAtOnce / BytesPerKey(row_floats), read));

  for (size_t i = 0; i < misses.size(); ++i) {
    const size_t number = distinct.NumberOf(i);
    if (first_place[number] != misses[i]) {
      std::copy_n(out + first_place[number] * floats, floats, out + misses[i] * floats);
    }
    const Source source = sources[number];
    ++(source == Source::kSsd ? hits.ssd : source == Source::kBuffer ? hits.memory : hits.unknown);
    if (part.found != nullptr && source == Source::kNowhere) part.found[begin + misses[i]] = 0;
  }
  return absl::OkStatus();
}

absl::Status Tiers::ReadMisses(const OpenTable& table, std::span<const Key> keys, float* rows,
                               std::span<Source> sources, Deadline deadline) {
  const uint64_t generation = table.info.generation;
  const size_t row_floats = FullRowFloats(table.info.spec);
  const auto offer = [&](const KeySubset& subset) {
    if (subset.keys.empty()) return;
    host_tier_.Put(*table.cached, subset.keys, subset.rows.data(), RowCache::WhenFull::kEvict);
  };

  std::vector<size_t> unbuffered;
  Mark before;
  {
    KeySubset buffered(row_floats);
    const ReaderLock lock(mutex_);
    before = {freezes_, shard_erasures_};
    for (size_t i = 0; i < keys.size(); ++i) {
      const std::optional<WriteBuffer::Entry> entry = FindBuffered(generation, keys[i]);
      if (!entry) unbuffered.push_back(i);
      if (!entry || entry->row == nullptr) continue;
      sources[i] = Source::kBuffer;
      std::copy_n(entry->row, row_floats, rows + i * row_floats);
      buffered.Add(keys[i], entry->row);
    }
    offer(buffered);
  }
  if (unbuffered.empty()) return absl::OkStatus();

  const std::vector<Key> ssd_keys = SelectKeys(keys, unbuffered);
  const auto ssd_rows = std::make_unique_for_overwrite<float[]>(ssd_keys.size() * row_floats);
  std::vector<uint8_t> found(ssd_keys.size());
  HOTROW_RETURN_IF_ERROR(
      ssd_.Get(table.info, ssd_keys, ssd_rows.get(), found.data(), nullptr, deadline));

  KeySubset current(row_floats);
  const ReaderLock lock(mutex_);
  // A row that was overwritten during the read must not reach the host tier.
  const bool buffers_tell = BuffersTellSince(before);
  for (size_t i = 0; i < ssd_keys.size(); ++i) {
    if (found[i] == 0) continue;
    const float* const row = ssd_rows.get() + i * row_floats;
    sources[unbuffered[i]] = Source::kSsd;
    std::copy_n(row, row_floats, rows + unbuffered[i] * row_floats);
    if (buffers_tell && !FindBuffered(generation, ssd_keys[i])) current.Add(ssd_keys[i], row);
  }
  offer(current);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint8_t>> Tiers::ReadTimed(const OpenTable& table, TimedRows& rows,
                                                      std::optional<Mark> read_after,
                                                      Deadline deadline) {
  const size_t count = rows.keys.size();
  const size_t row_floats = rows.row_floats;
  rows.rows.resize(count * row_floats * sizeof(float));
  rows.times.resize(count);
  std::vector<uint8_t> found(count, 1);
  std::vector<size_t> unbuffered;
  {
    const ReaderLock lock(mutex_);
    for (size_t i = 0; i < count; ++i) {
      const auto entry = FindBuffered(table.info.generation, rows.keys[i]);
      if (!entry) {
        unbuffered.push_back(i);
      } else if (entry->row == nullptr) {
        found[i] = 0;
      } else {
        std::copy_n(entry->row, row_floats, rows.RowAt(i));
        rows.times[i] = entry->time;
      }
    }
    if (unbuffered.empty() || (read_after && BuffersTellSince(*read_after))) return found;
  }

  std::vector<float> ssd_rows(unbuffered.size() * row_floats);
  std::vector<uint8_t> ssd_found(unbuffered.size());
  std::vector<storage::WriteTime> ssd_times(unbuffered.size());
  HOTROW_RETURN_IF_ERROR(ssd_.Get(table.info, SelectKeys(rows.keys, unbuffered), ssd_rows.data(),
                                  ssd_found.data(), ssd_times.data(), deadline));
  for (size_t i = 0; i < unbuffered.size(); ++i) {
    std::copy_n(&ssd_rows[i * row_floats], row_floats, rows.RowAt(unbuffered[i]));
    found[unbuffered[i]] = ssd_found[i];
    rows.times[unbuffered[i]] = ssd_times[i];
  }
  return found;
}

Tiers::Mark Tiers::MarkNow() const {
  const ReaderLock lock(mutex_);
  return {freezes_, shard_erasures_};
}

std::optional<WriteBuffer::Entry> Tiers::FindBuffered(uint64_t generation, Key key) const {
  for (const WriteBuffer* buffer : {active_.get(), frozen_.get()}) {
    const WriteBuffer::Rows* const rows = buffer ? buffer->FindTable(generation) : nullptr;
    if (rows == nullptr) continue;
    if (const std::optional<WriteBuffer::Entry> entry = rows->Find(HashKey(key))) return entry;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<uint64_t>> Tiers::ScanShard(const OpenTable& table,
                                                         storage::Shard shard, uint64_t first_hash,
                                                         size_t floats, size_t limit,
                                                         Deadline deadline, Visit visit) {
  // The buffers are copied before RocksDB is read, so a row that moves meanwhile is seen twice
  // rather than never, and the merge below takes it once.
  std::vector<WriteBuffer::Entry> buffered;
  std::vector<float> buffered_rows;
  std::optional<uint64_t> next_hash;
  {
    const ReaderLock lock(mutex_);
    buffered = SortedBuffered(table.info.generation, shard, first_hash, limit + 1);
    if (buffered.size() > limit) {
      next_hash = buffered[limit].hash;
      buffered.resize(limit);
    }
    buffered_rows.resize(buffered.size() * floats + 1);
    for (size_t i = 0; i < buffered.size(); ++i) {
      if (buffered[i].row == nullptr) continue;
      std::copy_n(buffered[i].row, floats, &buffered_rows[i * floats]);
      buffered[i].row = &buffered_rows[i * floats];
    }
  }

  size_t visited = 0;
  const auto emit = [&](uint64_t hash, const void* row, storage::WriteTime time) {
    if (next_hash && hash >= *next_hash) return false;
    if (visited == limit) {
      next_hash = hash;
      return false;
    }
    if (row != nullptr) {
      visit(hash, row, time);
      ++visited;
    }
    return true;
  };
  auto pending = buffered.begin();
  const auto merge = [&](uint64_t hash, const void* row, storage::WriteTime time) {
    for (; pending != buffered.end() && pending->hash < hash; ++pending) {
      if (!emit(pending->hash, pending->row, pending->time)) return false;
    }
    if (pending == buffered.end() || pending->hash != hash) return emit(hash, row, time);
    const WriteBuffer::Entry& newer = *pending++;
    return emit(hash, newer.row, newer.time);
  };
  HOTROW_RETURN_IF_ERROR(ssd_.Scan(table.info, shard, first_hash, deadline, merge));
  while (pending != buffered.end() && emit(pending->hash, pending->row, pending->time)) ++pending;
  return next_hash;
}

std::vector<WriteBuffer::Entry> Tiers::SortedBuffered(uint64_t generation, storage::Shard shard,
                                                      uint64_t first_hash, size_t limit) const {
  const auto sorted = [&](const WriteBuffer* buffer) {
    const WriteBuffer::Rows* const rows = buffer ? buffer->FindTable(generation) : nullptr;
    return rows ? rows->Sorted(shard, first_hash, limit) : std::vector<WriteBuffer::Entry>();
  };
  const std::vector<WriteBuffer::Entry> newer = sorted(active_.get());
  const std::vector<WriteBuffer::Entry> older = sorted(frozen_.get());
  std::vector<WriteBuffer::Entry> merged;
  std::set_union(newer.begin(), newer.end(), older.begin(), older.end(), std::back_inserter(merged),
                 [](const auto& a, const auto& b) { return a.hash < b.hash; });
  merged.resize(std::min(merged.size(), limit));
  return merged;
}

void Tiers::Apply(const OpenTable& table, const storage::LoggedPart& part) {
  // It bounds how long a lookup waits for the lock, or for this core.
  const size_t piece_bytes = ExpectsLookups() ? kPieceBytes : 64 * kKiB;
  const uint32_t row_floats = FullRowFloats(table.info.spec);
  const std::span<const Key> keys = part.keys;
  const float* const rows = part.row_floats != 0 ? part.rows.data() : nullptr;
  if (rows == nullptr && table.info.spec.ttl > 0) {
    erased_bytes_ += keys.size() * (storage::RowKey::kBytes + row_floats * sizeof(float));
  }
  const size_t step = piece_bytes / BytesPerKey(row_floats) + 1;
  for (size_t begin = 0; begin < keys.size(); begin += step) {
    const std::span<const Key> some = keys.subspan(begin, std::min(step, keys.size() - begin));
    const float* const some_rows = rows != nullptr ? rows + begin * row_floats : nullptr;
    if (keys.size() > step) GiveWay();
    const WriterLock lock(mutex_);
    active_->Put(table.info.generation, row_floats, some, some_rows,
                 part.times.empty() ? nullptr : &part.times[begin]);
    if (rows == nullptr) {
      host_tier_.Erase(*table.cached, some);
    } else {
      // Being written earns a row no place: a bulk load must not push out what is being read.
      host_tier_.Put(*table.cached, some, some_rows, RowCache::WhenFull::kSkip);
    }
  }
}

absl::Status Tiers::EraseShards(std::span<const storage::Shard> erased, uint32_t shards) {
  HOTROW_RETURN_IF_ERROR(ssd_.Ingest(
      1, [](size_t, storage::RowStore::Add) { return absl::OkStatus(); }, erased));
  {
    const WriterLock lock(mutex_);
    ++shard_erasures_;
  }
  std::vector<uint8_t> is_erased(shards);
  for (const storage::Shard shard : erased) is_erased[IndexOf(shard)] = 1;
  host_tier_.EraseIf([&](Key key) { return is_erased[ShardOfHash(HashKey(key), shards)] != 0; });
  return absl::OkStatus();
}

bool Tiers::ActiveBufferIsFull() const {
  const ReaderLock lock(mutex_);
  return active_->full();
}

uint64_t Tiers::BufferedBytes() const {
  const ReaderLock lock(mutex_);
  return active_->bytes() + (frozen_ ? frozen_->bytes() : 0);
}

bool Tiers::IsWritingBack() const {
  const ReaderLock lock(mutex_);
  return spare_ == nullptr;
}

uint64_t Tiers::BufferMemoryBytes() const {
  const ReaderLock lock(mutex_);
  const WriteBuffer* const other = frozen_ ? frozen_.get() : spare_.get();
  return active_->memory_bytes() + (other ? other->memory_bytes() : 0);
}

void Tiers::ReleaseUnusedMemory() {
  const WriterLock lock(mutex_);
  active_->ReleaseUnusedMemory();
  if (spare_) spare_->ReleaseUnusedMemory();
}

const WriteBuffer& Tiers::Freeze() {
  const WriterLock lock(mutex_);
  HOTROW_CHECK(spare_ != nullptr);
  frozen_ = std::exchange(active_, std::move(spare_));
  ++freezes_;
  return *frozen_;
}

void Tiers::Thaw() {
  std::unique_ptr<WriteBuffer> written;
  {
    const WriterLock lock(mutex_);
    written = std::move(frozen_);
    ++thaws_;
  }
  written->Clear();
  const WriterLock lock(mutex_);
  spare_ = std::move(written);
}

}  // namespace hotrow::engine
