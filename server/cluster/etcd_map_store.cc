// The keys, under /hotrow/NAME/:
//
//   version        "ID:VERSION". Every swap compares it and writes it, and Load polls it.
//   map            All but the tables and the notes.
//   table_set      SET, a random name for the keys that hold the tables.
//   tables/SET/NN  The tables whose names hash to NN, from 00 to 63. From 64 to 71, the
//                  text of the notes, in slices.
//
// A swap rewrites the buckets that differ. If that is too much for one request, or the map is new,
// it writes a new set. That may take several requests, but nobody reads the set until the last one
// names it in `table_set` and deletes all the others.

#include "server/cluster/etcd_map_store.h"

#include <algorithm>
#include <array>
#include <optional>
#include <random>

#include "common/mutex.h"
#include "common/status.h"
#include "server/cluster/etcd_client.h"
#include "server/cluster/etcd_upkeep.h"
#include "server/cluster/map_json.h"
#include "server/storage/directory.h"
#include "server/storage/notes_json.h"

namespace hotrow::cluster {
namespace {

constexpr size_t kTableBuckets = 64;
constexpr size_t kNoteSlices = 8;
constexpr size_t kEtcdBuckets = kTableBuckets + kNoteSlices;
constexpr size_t kEtcdRequestBytes = size_t{1} << 20;  // Well within the 1.5 MiB that etcd takes.

using EtcdPuts = std::vector<EtcdTransaction::Put>;

std::string VersionText(const ClusterMap& map) { return fmt::format("{}:{}", map.id, map.version); }

std::string RandomSetName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::array<std::string, kEtcdBuckets> EncodeBuckets(const ClusterMap& map) {
  std::array<std::vector<TableInfo>, kTableBuckets> tables;
  for (const TableInfo& table : *map.tables) {
    tables[storage::Checksum(table.name) % kTableBuckets].push_back(table);
  }
  std::array<std::string, kEtcdBuckets> texts;
  for (size_t i = 0; i < kTableBuckets; ++i) texts[i] = EncodeTables(tables[i]);
  const std::string notes = storage::NotesToJson(*map.notes);
  const size_t slice = std::max<size_t>(64 * kKiB, notes.size() / kNoteSlices + 1);
  for (size_t i = 0; i * slice < notes.size(); ++i) {
    texts[kTableBuckets + i] = notes.substr(i * slice, slice);
  }
  return texts;
}

size_t BytesOfPuts(const EtcdPuts& puts) {
  size_t bytes = 0;
  for (const auto& [key, value] : puts) bytes += key.size() + value.size();
  return bytes;
}

class EtcdMapStore final : public MapStore {
 public:
  EtcdMapStore(std::vector<std::string> urls, std::string cluster_name, EtcdTls tls,
               EtcdLogin login)
      : etcd_(std::move(urls), std::move(tls), std::move(login)),
        prefix_(std::string(kEtcdRoot) + std::move(cluster_name) + "/") {}

  absl::StatusOr<MapPtr> Load() override {
    HOTROW_ASSIGN_OR_RETURN(const Snapshot snapshot, Refresh());
    upkeep_.Run();
    return snapshot.map;
  }

  MapStoreHealth health() const override { return upkeep_.health(); }

  absl::StatusOr<bool> Swap(const ClusterMap* expected, const ClusterMap& next) override {
    HOTROW_RETURN_IF_ERROR(Annotate(ValidateMap(next), "the new map is not valid"));
    const bool same_cluster = expected != nullptr && expected->id == next.id;
    if (same_cluster && next.version <= expected->version) {
      return Invalid("the new map does not raise the version");
    }
    EtcdTransaction swap = {
        .conditions = {{version_key_}},
        .puts = {{version_key_, VersionText(next)}, {map_key_, EncodeMapWithoutTables(next)}}};
    if (expected != nullptr) swap.conditions[0].value = VersionText(*expected);
    if (!same_cluster) return SwapWithNewSet(std::move(swap), next);
    if (next.tables == expected->tables && next.notes == expected->notes) return Commit(swap);

    const auto before = EncodeBuckets(*expected);
    const auto after = EncodeBuckets(next);
    if (before == after) return Commit(swap);
    if (next.tables_version == expected->tables_version) {
      return Invalid("the new map changes the tables, but not their version");
    }
    HOTROW_ASSIGN_OR_RETURN(const Snapshot stored, Refresh());
    if (stored.map == nullptr || VersionText(*stored.map) != VersionText(*expected)) return false;
    EtcdTransaction in_place = swap;
    in_place.conditions.push_back({set_key_, stored.set});
    for (size_t i = 0; i < kEtcdBuckets; ++i) {
      if (before[i] != after[i]) in_place.puts.push_back({BucketKey(stored.set, i), after[i]});
    }
    if (BytesOfPuts(in_place.puts) > kEtcdRequestBytes)
      return SwapWithNewSet(std::move(swap), next);
    DeleteOtherSets(stored.set, in_place);
    return Commit(in_place);
  }

 private:
  // A version can come twice if etcd loses its data or is restored, but hardly with the same set
  // and revision.
  struct Snapshot {
    MapPtr map;
    std::string set;
    uint64_t revision = 0;  // Of the version key.
  };

  std::string BucketKey(std::string_view set, size_t bucket) const {
    return fmt::format("{}tables/{}/{:02}", prefix_, set, bucket);
  }

  // '0' is the character after '/'.
  EtcdTransaction::Range SetRange(std::string_view set) const {
    return {fmt::format("{}tables/{}/", prefix_, set), fmt::format("{}tables/{}0", prefix_, set)};
  }

  // Whoever may still be writing one of them expects the version that `swap` replaces.
  void DeleteOtherSets(std::string_view set, EtcdTransaction& swap) const {
    const EtcdTransaction::Range kept = SetRange(set);
    swap.deletes = {{prefix_ + "tables/", kept.begin}, {kept.end, prefix_ + "tables0"}};
  }

  absl::StatusOr<bool> Commit(const EtcdTransaction& transaction) {
    HOTROW_ASSIGN_OR_RETURN(const EtcdReply reply, etcd_.Run(transaction));
    if (reply.succeeded) upkeep_.NoteWritten(BytesOfPuts(transaction.puts));
    return reply.succeeded;
  }

  absl::StatusOr<bool> SwapWithNewSet(EtcdTransaction swap, const ClusterMap& next) {
    const std::string set = RandomSetName();
    std::array<std::string, kEtcdBuckets> buckets = EncodeBuckets(next);
    EtcdPuts pending;
    for (size_t i = 0; i < kEtcdBuckets; ++i) {
      pending.push_back({BucketKey(set, i), std::move(buckets[i])});
    }
    while (!pending.empty() && BytesOfPuts(swap.puts) + BytesOfPuts(pending) > kEtcdRequestBytes) {
      // Under the swap's conditions, so that a part that is late leaves nothing behind.
      EtcdTransaction part = {.conditions = swap.conditions, .existing = swap.existing};
      do {
        part.puts.push_back(std::move(pending.back()));
        pending.pop_back();
      } while (!pending.empty() &&
               BytesOfPuts(part.puts) + pending.back().value.size() < kEtcdRequestBytes);
      HOTROW_ASSIGN_OR_RETURN(const bool written, Commit(part));
      if (!written) return false;
      // The rest must not go on in an etcd that has lost this part. Nobody else writes its keys.
      swap.existing.push_back(part.puts[0].key);
    }
    swap.puts.insert(swap.puts.end(), pending.begin(), pending.end());
    swap.puts.push_back({set_key_, set});
    DeleteOtherSets(set, swap);
    return Commit(swap);
  }

  absl::StatusOr<Snapshot> Refresh() {
    Snapshot cached;
    {
      const MutexLock lock(mutex_);
      cached = cached_;
    }
    if (cached.map != nullptr) {
      const EtcdTransaction poll = {.reads = {{version_key_}, {set_key_}}};
      HOTROW_ASSIGN_OR_RETURN(EtcdReply reply, etcd_.Run(poll));
      const EtcdReply::Entry& version = reply.entries[version_key_];
      if (version.value == VersionText(*cached.map) && version.revision == cached.revision &&
          reply.entries[set_key_].value == cached.set) {
        return cached;
      }
    }
    HOTROW_ASSIGN_OR_RETURN(Snapshot fresh, Read(cached));
    const MutexLock lock(mutex_);
    // Another thread may have read the same meanwhile, and handed out its pointers.
    if (cached_.map != cached.map && cached_.revision == fresh.revision &&
        cached_.set == fresh.set) {
      return cached_;
    }
    cached_ = fresh;
    return fresh;
  }

  // The first request shows whether the tables are needed, and where they are. The next reads them
  // together with the rest again, so that a snapshot always comes from one transaction.
  absl::StatusOr<Snapshot> Read(const Snapshot& cached) {
    constexpr int kMostRequests = 4;
    std::optional<std::string> asked_set;
    for (int i = 0; i < kMostRequests; ++i) {
      EtcdTransaction read = {.reads = {{version_key_}, {map_key_}, {set_key_}}};
      if (asked_set) read.reads.push_back(SetRange(*asked_set));
      HOTROW_ASSIGN_OR_RETURN(EtcdReply reply, etcd_.Run(read));
      if (!reply.entries.contains(version_key_)) return Snapshot();

      const absl::StatusOr<MapPtr> head = DecodeMap(reply.entries[map_key_].value);
      if (!head.ok()) return Damaged(head.status());
      ClusterMap map = **head;
      const EtcdReply::Entry& version = reply.entries[version_key_];
      if (version.value != VersionText(map)) return Damaged(Invalid("the versions differ"));
      const std::string& set = reply.entries[set_key_].value;
      if (cached.map != nullptr && cached.set == set && cached.map->id == map.id &&
          cached.map->tables_version == map.tables_version) {
        map.tables = cached.map->tables;
        map.notes = cached.map->notes;
      } else if (asked_set == set) {
        if (const absl::Status status = AddTables(reply, set, map); !status.ok()) {
          return Damaged(status);
        }
      } else {
        asked_set = set;
        continue;
      }
      return Snapshot{std::make_shared<const ClusterMap>(std::move(map)), set, version.revision};
    }
    return Error(absl::StatusCode::kUnavailable, "the tables under {} in etcd keep being replaced",
                 Quote(prefix_));
  }

  absl::Status AddTables(const EtcdReply& reply, std::string_view set, ClusterMap& map) const {
    std::vector<TableInfo> tables;
    std::string notes_text;
    for (size_t i = 0; i < kEtcdBuckets; ++i) {
      const auto found = reply.entries.find(BucketKey(set, i));
      if (found == reply.entries.end()) return Invalid("{} is missing", Quote(BucketKey(set, i)));
      if (i >= kTableBuckets) {
        notes_text += found->second.value;
        continue;
      }
      HOTROW_ASSIGN_OR_RETURN(const std::vector<TableInfo> some, DecodeTables(found->second.value));
      tables.insert(tables.end(), some.begin(), some.end());
    }
    std::sort(tables.begin(), tables.end(),
              [](const TableInfo& a, const TableInfo& b) { return a.name < b.name; });
    map.tables = std::make_shared<std::vector<TableInfo>>(std::move(tables));
    HOTROW_ASSIGN_OR_RETURN(CatalogNotes notes, DecodeNotes(notes_text));
    map.notes = std::make_shared<CatalogNotes>(std::move(notes));
    return ValidateMap(map);
  }

  absl::Status Damaged(const absl::Status& cause) const {
    if (absl::IsFailedPrecondition(cause)) return cause;  // It is only newer.
    return Error(absl::StatusCode::kDataLoss,
                 "the keys under {} in etcd are damaged: {}; delete them and run `hotrow recover`",
                 Quote(prefix_), Message(cause));
  }

  EtcdClient etcd_;
  const std::string prefix_;
  const std::string version_key_ = prefix_ + "version";
  const std::string map_key_ = prefix_ + "map";
  const std::string set_key_ = prefix_ + "table_set";
  EtcdUpkeep upkeep_{etcd_, prefix_ + "probe"};

  Mutex mutex_;
  Snapshot cached_ ABSL_GUARDED_BY(mutex_);  // Used only once etcd confirms it, so it may be old.
};

}  // namespace

std::unique_ptr<MapStore> OpenEtcdMapStore(std::vector<std::string> urls, std::string cluster_name,
                                           EtcdTls tls, EtcdLogin login) {
  return std::make_unique<EtcdMapStore>(std::move(urls), std::move(cluster_name), std::move(tls),
                                        std::move(login));
}

}  // namespace hotrow::cluster
