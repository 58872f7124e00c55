#include "server/checkpoint/checkpoint_service.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "common/give_way.h"
#include "common/key_hash.h"
#include "common/status.h"
#include "server/checkpoint/default_place.h"
#include "server/checkpoint/piece_files.h"
#include "server/checkpoint/piece_saver.h"
#include "server/engine/table_changes.h"
#include "server/engine/timed_rows.h"

namespace hotrow::checkpoint {

CheckpointService::CheckpointService(engine::Engine& served, engine::LocalEngine& local,
                                     std::function<absl::Status(CheckpointSite&)> describe_node)
    : served_(served),
      local_(local),
      describe_node_(std::move(describe_node)),
      directory_({local.options().file_system, local.options().checkpoint_directory}) {
  SettleDefaultPlace(local.options(), /*create=*/false);
}

// A copy of a data directory has the same file, but under another inode, and so is another store.
absl::StatusOr<uint64_t> CheckpointService::StoreId(bool create) {
  constexpr std::string_view kStoreIdFile = "ID";
  if (CheckpointSite site; describe_node_) {
    HOTROW_RETURN_IF_ERROR(describe_node_(site));
    return site.cluster_id;
  }
  const storage::Directory data(local_.options().file_system, local_.options().directory);
  const MutexLock lock(setup_mutex_);
  HOTROW_ASSIGN_OR_RETURN(const bool present, data.Has(kStoreIdFile));
  if (!present && !create) return 0;
  if (!present)
    HOTROW_RETURN_IF_ERROR(data.ReplaceChecked(kStoreIdFile, std::to_string(RandomTicket())));
  HOTROW_ASSIGN_OR_RETURN(const std::string text, data.Read(kStoreIdFile));
  const std::string path = data.PathOf(kStoreIdFile);
  if (struct stat facts = {}; stat(path.c_str(), &facts) == 0) {
    return storage::Checksum(fmt::format("{} {}", text, facts.st_ino));
  }
  const int cause = errno;
  return Error(absl::StatusCode::kInternal, "cannot look at {}: {}", Quote(path), ErrnoText(cause));
}

absl::StatusOr<std::vector<CheckpointSite>> CheckpointService::SurveySites(uint64_t draft,
                                                                           Deadline /*deadline*/) {
  const uint32_t shards = local_.replicas().shards();
  CheckpointSite site = {.path = directory_.path(),
                         .sees_draft = directory_.FindDraft(draft).ok(),
                         .shards = shards,
                         .shards_held = shards,
                         .clock_ms = local_.options().wall_clock_ms()};
  HOTROW_ASSIGN_OR_RETURN(site.directory_id, directory_.ReadId());
  const engine::EngineOptions& options = local_.options();
  HOTROW_RETURN_IF_ERROR(storage::FromRocks(
      options.file_system->GetFreeSpace(options.directory, {}, &site.free_bytes, nullptr),
      "cannot tell the free space"));
  if (describe_node_) HOTROW_RETURN_IF_ERROR(describe_node_(site));
  return std::vector{std::move(site)};
}

absl::StatusOr<std::vector<ListedCheckpoint>> CheckpointService::ListCheckpoints(
    std::string_view after, CheckpointCaller caller, Deadline /*deadline*/) {
  HOTROW_ASSIGN_OR_RETURN(const uint64_t store_id, StoreId(/*create=*/false));
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> names, directory_.List(after));
  std::vector<ListedCheckpoint> listed;
  listed.reserve(names.size());
  for (const std::string& name : names)
    listed.push_back({name, directory_.IsOwn(name, store_id, caller)});
  return listed;
}

absl::StatusOr<std::string> CheckpointService::ReadManifestPage(std::string_view name,
                                                                uint32_t page,
                                                                Deadline /*deadline*/) {
  return directory_.ReadManifestPage(name, page);
}

absl::Status CheckpointService::ChangeCheckpoint(const CheckpointChange& change,
                                                 Deadline deadline) {
  const bool begins = change.kind == CheckpointChange::Kind::kBegin;
  if (begins) {
    const MutexLock lock(setup_mutex_);
    SettleDefaultPlace(local_.options(), /*create=*/true);
  }
  HOTROW_ASSIGN_OR_RETURN(const uint64_t store_id, StoreId(/*create=*/begins));
  return directory_.Change(change, store_id, deadline);
}

absl::StatusOr<SavedPiece> CheckpointService::SavePiece(const SaveStep& step, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const TableInfo table, served_.Resolve(step.table));
  HOTROW_ASSIGN_OR_RETURN(const storage::Directory draft, directory_.FindDraft(step.draft));
  const absl::StatusOr<storage::Directory> earlier = directory_.FindCheckpoint(step.earlier);
  return SaveRows(served_, table, step.piece, earlier.ok() ? &*earlier : nullptr, draft, deadline);
}

absl::StatusOr<LoadedRows> CheckpointService::LoadPiece(const LoadStep& step, Deadline deadline) {
  constexpr uint32_t kWidestRow = 4 * kMaxDim;
  const Deadline wrap_up = Deadline::After(deadline.remaining() / 2);
  if (step.row_floats == 0 || step.row_floats > kWidestRow) {
    return Invalid("no row has {} floats", step.row_floats);
  }
  const bool restores = step.table.generation != 0;
  HOTROW_ASSIGN_OR_RETURN(const storage::Directory folder,
                          directory_.FindCheckpoint(step.checkpoint));
  const size_t batch =
      std::max<size_t>(1, engine::MemoryPlan(local_.options().memory_bytes).step_bytes /
                              BytesPerKey(step.row_floats));
  std::vector<Key> keys;
  std::vector<float> rows(restores ? batch * step.row_floats : 0);
  std::vector<storage::WriteTime> times;
  const size_t row_bytes = step.row_floats * sizeof(float);
  LoadedRows loaded = {.last_hash = step.piece.last_hash};
  PieceReader reader(folder, step.piece, SavedFloats(step.piece, step.row_floats));
  if (absl::Status opened = reader.Next(); !opened.ok()) {
    // Files that are missing are no damage if the checkpoint has just been deleted.
    HOTROW_RETURN_IF_ERROR(directory_.FindCheckpoint(step.checkpoint).status());
    return opened;
  }
  while (!reader.done()) {
    const uint64_t now_ms = local_.options().wall_clock_ms();
    times.clear();
    for (keys.clear(); !reader.done() && keys.size() < batch;) {
      if (restores) memcpy(&rows[keys.size() * step.row_floats], reader.row(), row_bytes);
      if (step.piece.clock_ms != 0) {
        storage::WriteTime saved = 0;
        memcpy(&saved, static_cast<const char*>(reader.row()) + row_bytes, sizeof saved);
        times.push_back(engine::KeepingAge(saved, step.piece.clock_ms, now_ms));
      }
      keys.push_back(UnhashKey(reader.hash()));
      HOTROW_RETURN_IF_ERROR(reader.Next());
    }
    GiveWay();
    if (restores) {
      HOTROW_RETURN_IF_ERROR(
          WriteStaged({.table = &step.table,
                       .op = WriteOp::kAssignFullRow,
                       .keys = keys,
                       .rows = std::span(rows).first(keys.size() * step.row_floats),
                       .times = times},
                      deadline));
    }
    loaded.rows += keys.size();
    if (!reader.done() && wrap_up.expired()) {
      loaded.last_hash = reader.hash() - 1;
      break;
    }
  }
  return loaded;
}

absl::StatusOr<ComparedRows> CheckpointService::ComparePiece(const LoadStep& step,
                                                             Deadline deadline) {
  const Deadline wrap_up = Deadline::After(deadline.remaining() / 2);
  HOTROW_ASSIGN_OR_RETURN(const TableInfo table, served_.Resolve(step.table));
  HOTROW_ASSIGN_OR_RETURN(const storage::Directory folder,
                          directory_.FindCheckpoint(step.checkpoint));
  const uint32_t row_floats = FullRowFloats(table.spec);
  PieceReader saved(folder, step.piece, SavedFloats(step.piece, row_floats));
  HOTROW_RETURN_IF_ERROR(saved.Next());
  LoadedRows equal;
  for (uint64_t from = step.piece.first_hash;; from = equal.last_hash + 1) {
    HOTROW_ASSIGN_OR_RETURN(const ScanPage page,
                            served_.Scan(table, Columns::kFullRow, from, deadline));
    equal.last_hash =
        std::min(step.piece.last_hash, page.next_hash ? *page.next_hash - 1 : UINT64_MAX);
    for (size_t i = 0; i < page.keys.size() && HashKey(page.keys[i]) <= equal.last_hash; ++i) {
      if (saved.done() || saved.hash() != HashKey(page.keys[i]) ||
          memcmp(saved.row(), &page.rows[i * row_floats], row_floats * sizeof(float)) != 0) {
        return ComparedRows{.differs = true};
      }
      ++equal.rows;
      HOTROW_RETURN_IF_ERROR(saved.Next());
    }
    if (!saved.done() && saved.hash() <= equal.last_hash) return ComparedRows{.differs = true};
    if (equal.last_hash == step.piece.last_hash || wrap_up.expired()) return ComparedRows{equal};
    GiveWay();
  }
}

// The write has no id. An attempt that its client has given up must stop once the table is in use.
absl::Status CheckpointService::WriteStaged(const WritePart& part, Deadline deadline) {
  const TableInfo& table = *part.table;
  HOTROW_RETURN_IF_ERROR(served_.Resolve(table).status());
  const std::shared_ptr<const CatalogNotes> notes = local_.replicas().catalog_notes();
  const bool is_staged = std::ranges::any_of(notes->stages, [&](const Stage& stage) {
    return std::ranges::count(stage.tables, table.generation, &TableInfo::generation) != 0;
  });
  if (!is_staged) return engine::DroppedTableError(table.name, /*created_anew=*/false);
  return served_.Write({&part, 1}, deadline);
}

void CheckpointService::Tidy() {
  if (!next_tidy_.expired()) return;
  const uint64_t now_s = local_.options().wall_clock_ms() / 1000;
  const uint64_t lifetime_s = CheckpointDirectory::kDraftLifetime.count();
  if (directory_.Tidy(now_s - std::min(now_s, lifetime_s),
                      Deadline::After(std::chrono::milliseconds(250)))) {
    next_tidy_ = Deadline::After(std::chrono::seconds(5));
  }
}

void CheckpointService::RemoveAllDrafts() {
  directory_.Tidy(UINT64_MAX, Deadline::After(std::chrono::seconds(1)));
}

}  // namespace hotrow::checkpoint
