// How the engine's parts are put together, and taken apart.

#include <algorithm>

#include "common/logging.h"
#include "common/status.h"
#include "server/engine/directory_engine.h"
#include "server/engine/store_directory.h"

namespace hotrow::engine {
namespace {

absl::Status AcceptLossOfWrites(const EngineOptions& options, const std::string& loss) {
  if (!options.accept_loss) {
    return Error(absl::StatusCode::kDataLoss,
                 "{}. Restore the directory from a copy; or, to give up the writes from there on, "
                 "run `hotrow recover --accept-loss --store {}` or open it once with accept_loss",
                 loss, Quote(options.directory));
  }
  HOTROW_RETURN_IF_ERROR(options.accept_loss());
  LogWarning(loss + (options.in_cluster ? ". This node must catch up before it can serve"
                                        : ". The store goes on from there"));
  return absl::OkStatus();
}

}  // namespace

DirectoryEngine::DirectoryEngine(EngineOptions options)
    : options_(std::move(options)),
      plan_(options_.memory_bytes, options_.in_cluster),
      pool_(options_.threads != 0 ? options_.threads : AvailableCores()) {}

DirectoryEngine::~DirectoryEngine() {
  janitor_.reset();
  expirer_.reset();
  reclaimer_.reset();
  write_back_.reset();
  housekeeper_.reset();
  if (host_tier_ != nullptr) host_tier_->Abandon();
}

size_t DirectoryEngine::WriteBackFiles() const {
  const size_t worthwhile = std::max<size_t>(1, plan_.write_buffer_bytes / (4 * kMiB));
  return std::min({std::clamp<size_t>(pool_.width() / 2, 2, 4), worthwhile, size_t{shards_}});
}

absl::Status DirectoryEngine::Start() {
  const storage::Directory directory(options_.file_system, options_.directory);
  HOTROW_RETURN_IF_ERROR(directory.Create());
  HOTROW_ASSIGN_OR_RETURN(lock_, storage::DirectoryLock::Acquire(directory));
  HOTROW_ASSIGN_OR_RETURN(const storage::Catalog catalog, ReadOrCreateCatalog(directory, options_));
  HOTROW_ASSIGN_OR_RETURN(const bool is_node, directory.Has(kNodeNote));
  if (is_node && !options_.in_cluster) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "directory {} belongs to a node of a cluster, and holds only its part of the "
                 "rows: serve it with --etcd, --cluster and --node",
                 Quote(directory.path()));
  }
  shards_ = catalog.shards;
  for (uint32_t shard = 0; shard < shards_; ++shard) all_shards_.push_back(storage::Shard{shard});
  epoch_ = catalog.epoch + 1;

  HOTROW_ASSIGN_OR_RETURN(ssd_, storage::RowStore::Open(directory.Child(kRowsDirectory), catalog,
                                                        {.memory_bytes = options_.memory_bytes,
                                                         .files_per_ingest = WriteBackFiles(),
                                                         .direct_io = options_.direct_io,
                                                         .io_uring = options_.io_uring,
                                                         .scrub = options_.in_cluster}));
  log_ = std::make_unique<storage::Log>(
      directory.Child(kLogDirectory), options_.durability == Durability::kSync, *options_.boot_id);
  HOTROW_ASSIGN_OR_RETURN(host_tier_, RowCache::Create(plan_.HostTierBytes({})));
  HOTROW_ASSIGN_OR_RETURN(
      tables_, TableRegistry::Open(directory, catalog, *host_tier_, ssd_->dropped_tables()));
  HOTROW_ASSIGN_OR_RETURN(auto first, WriteBuffer::Create(plan_.write_buffer_bytes, shards_));
  HOTROW_ASSIGN_OR_RETURN(auto second, WriteBuffer::Create(plan_.write_buffer_bytes, shards_));
  tiers_ = std::make_unique<Tiers>(*host_tier_, *ssd_, pool_, std::move(first), std::move(second));
  housekeeper_ = std::make_unique<Housekeeper>(plan_, *host_tier_, *tiers_, *ssd_);
  write_back_ = std::make_unique<WriteBack>(*tiers_, *ssd_, *log_);
  committer_ = std::make_unique<Committer>(plan_, options_.durability, *tables_, *tiers_, *log_,
                                           *write_back_, *housekeeper_);

  HOTROW_RETURN_IF_ERROR(committer_->Recover(
      *ssd_, shards_, /*is_new=*/catalog.epoch == 0,
      [&](const std::string& loss) { return AcceptLossOfWrites(options_, loss); }));
  HOTROW_RETURN_IF_ERROR(tables_->RaiseEpoch());
  // Their last rows may have been lost, and no other copy has them.
  HOTROW_RETURN_IF_ERROR(tables_->Edit([&](const CatalogDraft& stored) {
    return !is_node && !std::exchange(stored.notes.stages, {}).empty();
  }));
  if (options_.in_cluster) committer_->StartHistory();
  lease_timers_ = std::make_unique<LeaseTimers>(committer_->replicas(), options_.steady_clock_ms);
  queue_ = std::make_unique<WriteQueue>(*committer_, *tiers_, pool_, *lease_timers_,
                                        storage::Epoch{epoch_}, options_.wall_clock_ms);
  reclaimer_ = std::make_unique<Reclaimer>(*ssd_);
  for (const storage::Shard shard : all_shards_) {
    if (!options_.embedded) lease_timers_->NoteServing(shard);
    if (is_node && committer_->replicas()[IndexOf(shard)].state().is_vacant())
      reclaimer_->Wake(shard);
  }
  replicas_ = MakeEngineReplicas(Parts());
  checkpoints_ = std::make_unique<checkpoint::CheckpointService>(*this, *this);
  if (options_.checkpoint_directory != directory.PathOf(kCheckpointDirectory)) {
    const storage::Directory chosen(options_.file_system, options_.checkpoint_directory);
    HOTROW_RETURN_IF_ERROR(Annotate(chosen.Create(), "the checkpoint directory"));
  } else if (options_.embedded) {
    checkpoints_->RemoveAllDrafts();
  }
  if (!options_.in_cluster) {
    StartExpirer({[this] { return std::vector<bool>(shards_, true); },
                  [this](PreparedWrite sweep, Deadline deadline) {
                    return queue_->Write(sweep, deadline);
                  }});
    janitor_ = std::make_unique<Janitor>(Janitor::Chores{
        [this] { return tables_->notes(); }, [this](CatalogEdit edit) { return EditCatalog(edit); },
        [this] { checkpoints_->Tidy(); }});
  }
  return absl::OkStatus();
}

EngineParts DirectoryEngine::Parts() {
  return {storage::Directory(options_.file_system, options_.directory),
          *tables_,
          *ssd_,
          *log_,
          *tiers_,
          pool_,
          *committer_,
          *lease_timers_,
          *queue_,
          *reclaimer_,
          plan_.step_bytes,
          options_.wall_clock_ms,
          [this](Deadline deadline) { return Flush(deadline); },
          [this](auto shards, Deadline deadline) { return StatusOf(shards, deadline); }};
}

}  // namespace hotrow::engine
