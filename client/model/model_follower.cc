#include "client/model/model_follower.h"

#include <algorithm>

#include "client/cache/worker_cache.h"
#include "client/model/model_records.h"
#include "common/status.h"
#include "hotrow/store.h"

namespace hotrow {
namespace internal {
namespace {

// For each of the thread's calls, since closing the cache or its store waits for one.
constexpr Seconds kFollowerTimeout{2.0};

}  // namespace

absl::StatusOr<std::shared_ptr<ModelFollower>> ModelFollower::Create(
    std::shared_ptr<Session> session, std::string_view name, ModelCacheOptions options) {
  if (options.cache.size_bytes < 2 * kSmallestCacheBytes) {
    return Invalid("the cache's size is {}, but must be at least {} for a model's two versions",
                   FormatSize(options.cache.size_bytes), FormatSize(2 * kSmallestCacheBytes));
  }
  if (!(options.poll_interval.count() >= 0.001)) {
    return Invalid("poll_interval is {} s, but must be at least 0.001",
                   options.poll_interval.count());
  }
  options.cache.size_bytes /= 2;
  // In a forked child its thread is missing, and its lock may be held for ever.
  const auto destroy = [](ModelFollower* follower) {
    if (follower->CheckProcess().ok()) delete follower;
  };
  std::shared_ptr<ModelFollower> follower(
      new ModelFollower(std::move(session), name, std::move(options)), destroy);
  {
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, follower->session_->Begin({}));
    absl::StatusOr<ModelRecord> record = FindModel(call, name, /*latest=*/false);
    if (absl::IsNotFound(record.status())) record = FindModel(call, name, /*latest=*/true);
    HOTROW_ASSIGN_OR_RETURN(follower->record_, std::move(record));
  }
  HOTROW_ASSIGN_OR_RETURN(ServedModel first, follower->Open(LiveVersionOf(follower->record_), {}));
  // "auto" and "cuda" might mean another device later, or on another thread.
  follower->options_.cache.device = first.cache().stats().device;
  const MutexLock lock(follower->mutex_);
  follower->live_ = first.version();
  follower->live_tables_ = first.tables();
  follower->current_ = std::move(first);
  follower->thread_ = std::thread([self = follower.get()] { self->Follow(); });
  return follower;
}

ModelFollower::~ModelFollower() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  if (thread_.joinable()) thread_.join();
}

absl::Status ModelFollower::CheckProcess() const {
  if (fork_depth_ == ForkDepth()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this model's cache was made before the process forked: make another in the child");
}

bool ModelFollower::IsLive(const ServedModel& served) const {
  return served.version() == live_ &&
         std::ranges::equal(served.tables(), live_tables_, [](const auto& own, const auto& live) {
           return AreOfOneLine(own.second, live.second);
         });
}

bool ModelFollower::HasNext() const { return spare_ && spare_is_warm_ && IsLive(*spare_); }

absl::StatusOr<ServedModel> ModelFollower::Current() {
  HOTROW_RETURN_IF_ERROR(CheckProcess());
  const MutexLock lock(mutex_);
  return *current_;
}

absl::StatusOr<ModelVersion> ModelFollower::AwaitNext(std::optional<Seconds> timeout) {
  HOTROW_RETURN_IF_ERROR(CheckProcess());
  HOTROW_ASSIGN_OR_RETURN(const Deadline deadline,
                          DeadlineAfter(timeout.value_or(session_->timeout())));
  const MutexLock lock(mutex_);
  while (!HasNext()) {
    HOTROW_RETURN_IF_ERROR(session_->Begin({}).status());  // The store may have been closed.
    if (deadline.expired()) {
      return Error(absl::StatusCode::kDeadlineExceeded, "no other version of model {} is ready{}{}",
                   Quote(name_), problem_.empty() ? "" : ": ", problem_);
    }
    changed_.WaitUntil(mutex_, deadline);
  }
  return live_;
}

absl::StatusOr<ServedModel> ModelFollower::Switch(const ModelVersion& next) {
  HOTROW_RETURN_IF_ERROR(CheckProcess());
  const MutexLock lock(mutex_);
  if (current_->version() == next && !(next == live_ && HasNext())) return *current_;
  if (next != live_) {
    return Error(absl::StatusCode::kAborted, "the live version of model {} is {}, and not {}",
                 Quote(name_), live_.number, next.number);
  }
  if (!HasNext()) {
    return Error(absl::StatusCode::kAborted, "version {} of model {} is not warm yet", next.number,
                 Quote(name_));
  }
  current_.swap(spare_);
  return *current_;
}

absl::StatusOr<ModelCacheStatus> ModelFollower::GetStatus() {
  HOTROW_RETURN_IF_ERROR(CheckProcess());
  const MutexLock lock(mutex_);
  return ModelCacheStatus{current_->version().number, live_.number,
                          HasNext() ? std::optional(live_) : std::nullopt, problem_};
}

absl::StatusOr<ModelFollower::TablesByRole> ModelFollower::TablesOf(
    const ModelRecord::Version& version, std::optional<Seconds> timeout) const {
  TablesByRole tables;
  for (const auto& [role, table] : version.tables) {
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_->Begin(timeout));
    HOTROW_ASSIGN_OR_RETURN(tables[role], call.backend().GetTable(table.name, call.deadline()));
    if (tables[role].generation == table.generation) continue;
    return Error(absl::StatusCode::kAborted, "table {} of model {} has just been replaced",
                 Quote(table.name), Quote(name_));
  }
  return tables;
}

absl::StatusOr<ServedModel> ModelFollower::Open(const ModelRecord::Version& version,
                                                std::optional<Seconds> timeout) const {
  auto facts = std::make_shared<ServedModel::Facts>(ServedModel::Facts{PublicFormOf(version)});
  HOTROW_ASSIGN_OR_RETURN(facts->tables, TablesOf(version, timeout));
  HOTROW_ASSIGN_OR_RETURN(auto cache,
                          WorkerCache::CreateNamed(session_, facts->tables, options_.cache));
  return ServedModel(std::move(facts), Cache(std::move(cache)));
}

void ModelFollower::Follow() {
  for (;;) {
    absl::Status status = Poll();
    if (status.ok()) status = Prepare();
    const MutexLock lock(mutex_);
    problem_ = Message(status);
    changed_.NotifyAll();
    while (!stopping_ && changed_.WaitUntil(mutex_, next_poll_)) continue;
    if (stopping_) return;
  }
}

absl::Status ModelFollower::Poll() {
  const absl::StatusOr<Session::Call> call = session_->Begin(kFollowerTimeout);
  absl::StatusOr<ModelRecord> record =
      call.ok() ? FindModel(*call, name_, /*latest=*/false) : call.status();
  next_poll_ = Deadline::After(OnClock(options_.poll_interval));
  HOTROW_RETURN_IF_ERROR(record.status());
  // One node of a cluster may be behind the one that was asked before.
  if (record->revision <= record_.revision) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(TablesByRole tables, TablesOf(LiveVersionOf(*record), kFollowerTimeout));
  record_ = *std::move(record);
  ModelVersion live = PublicFormOf(LiveVersionOf(record_));
  const MutexLock lock(mutex_);
  live_ = std::move(live);
  live_tables_ = std::move(tables);
  return absl::OkStatus();
}

absl::Status ModelFollower::Prepare() {
  bool is_open = false;
  {
    const MutexLock lock(mutex_);
    if (IsLive(*current_) || HasNext()) return absl::OkStatus();
    is_open = spare_ && IsLive(*spare_);
  }
  if (!is_open) {
    HOTROW_RETURN_IF_ERROR(FreeSpare());
    HOTROW_ASSIGN_OR_RETURN(ServedModel next, Open(LiveVersionOf(record_), kFollowerTimeout));
    const MutexLock lock(mutex_);
    spare_ = std::move(next);
    spare_is_warm_ = false;
    problem_.clear();
  }
  return WarmSpare();
}

absl::Status ModelFollower::FreeSpare() {
  std::optional<ServedModel> freed;
  const MutexLock lock(mutex_);
  if (spare_ && spare_->cache_.cache_.use_count() > 1) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the application still holds version {}, whose memory version {} needs",
                 spare_->version().number, live_.number);
  }
  freed.swap(spare_);
  return absl::OkStatus();
}

absl::Status ModelFollower::WarmSpare() {
  mutex_.Lock();
  const ServedModel from = *current_;
  const ServedModel to = *spare_;
  mutex_.Unlock();
  // Warming may take long, and a rollback must not wait for that of the version that it takes back.
  const auto go_on = [&] {
    if (next_poll_.expired()) Poll().IgnoreError();
    const MutexLock lock(mutex_);
    return !stopping_ && IsLive(to);
  };
  const absl::Status status =
      to.cache_.cache_->WarmFrom(*from.cache_.cache_, kFollowerTimeout, go_on);
  if (absl::IsCancelled(status)) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(Annotate(status, fmt::format("warming version {}", to.version().number)));
  const MutexLock lock(mutex_);
  spare_is_warm_ = true;
  return absl::OkStatus();
}

}  // namespace internal

absl::StatusOr<ModelCache> Store::CreateModelCache(std::string_view name,
                                                   const ModelCacheOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(auto follower, internal::ModelFollower::Create(session_, name, options));
  return ModelCache(std::move(follower));
}

absl::StatusOr<ServedModel> ModelCache::Current() const { return follower_->Current(); }

absl::StatusOr<ModelVersion> ModelCache::AwaitNext(const CallOptions& options) const {
  return follower_->AwaitNext(options.timeout);
}

absl::StatusOr<ServedModel> ModelCache::Switch(const ModelVersion& next) const {
  return follower_->Switch(next);
}

absl::StatusOr<ModelCacheStatus> ModelCache::GetStatus() const { return follower_->GetStatus(); }

}  // namespace hotrow
