#include "client/cache/subscription.h"

#include <algorithm>

#include "client/remote/retries.h"
#include "common/give_way.h"

namespace hotrow::internal {
namespace {

// What a node gets to answer in, beyond a poll's wait.
constexpr auto kPollGrace = std::chrono::milliseconds(500);

// A lookup that has missed waits while the cache takes in changes, so those come in pieces. They
// are few, since each costs a round trip.
std::vector<ChangePage> PiecesOf(const ChangePage& page) {
  constexpr size_t kFewestKeys = 256;
  constexpr size_t kMostPieces = 4;
  size_t keys = 0;
  for (const ChangePage::Table& table : page.tables) keys += table.keys.size();
  std::vector<ChangePage> pieces(std::clamp<size_t>(keys / kFewestKeys, 1, kMostPieces));
  for (const ChangePage::Table& table : page.tables) {
    const auto start_of = [&](size_t piece) {
      return table.keys.begin() + static_cast<ptrdiff_t>(table.keys.size() * piece / pieces.size());
    };
    for (size_t i = 0; i < pieces.size(); ++i) {
      pieces[i].tables.push_back({{start_of(i), start_of(i + 1)}, table.dropped});
    }
  }
  return pieces;
}

}  // namespace

Subscription::Subscription(Session& session, std::vector<TableInfo> tables,
                           Deadline::Clock::duration wait, Freshness& freshness, Apply apply)
    : session_(session),
      tables_(std::move(tables)),
      wait_(wait),
      freshness_(freshness),
      apply_(std::move(apply)) {
  const MutexLock lock(mutex_);
  threads_.emplace_back([this] { Follow(0); });
  const Deadline patience = Deadline::After(std::chrono::seconds(2));
  const auto is_unplaced = [](const Followed& shard) {
    return shard.cursor.state == FeedCursor::State::kUnplaced;
  };
  while (!has_failed_ &&
         (shards_.empty() || std::any_of(shards_.begin(), shards_.end(), is_unplaced)) &&
         started_.WaitUntil(mutex_, patience)) {
  }
  // Stamps are whole milliseconds, and rows with that of the start are not vouched for.
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

Subscription::~Subscription() {
  std::vector<std::thread> threads;
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
    threads.swap(threads_);
  }
  for (std::thread& thread : threads) thread.join();
}

void Subscription::Follow(size_t group) {
  // Under a steady stream of writes, a poll gathers this much of it at least.
  constexpr Deadline::Clock::duration kShortestPause = std::chrono::milliseconds(1);
  constexpr Deadline::Clock::duration kLongestPause = std::chrono::milliseconds(100);
  Deadline::Clock::duration pause = kShortestPause;
  const MutexLock lock(mutex_);
  for (size_t round = 0; !stopping_; ++round) {
    std::vector<FeedCursor> cursors;
    // A full page leaves out the last shards, so each takes its turn at being first.
    for (size_t i = 0; group < groups_.size() && i < groups_[group].size(); ++i) {
      Followed& shard = shards_[groups_[group][(round + i) % groups_[group].size()]];
      if (!std::exchange(shard.polled, true)) cursors.push_back(shard.cursor);
    }
    bool well = !groups_.empty();
    if (!cursors.empty()) {
      mutex_.Unlock();
      well = Poll(cursors);
      mutex_.Lock();
    }
    for (const FeedCursor& cursor : cursors) shards_[cursor.shard] = {cursor};
    if (!well && Regroup()) continue;
    has_failed_ |= !well;
    started_.NotifyAll();
    pause = well && !cursors.empty() ? kShortestPause : std::min({2 * pause, kLongestPause, wait_});
    if (!stopping_) changed_.WaitUntil(mutex_, Deadline::After(Jittered(pause)));
  }
}

bool Subscription::Regroup() {
  if (stopping_) return false;
  mutex_.Unlock();
  auto groups = [&]() -> absl::StatusOr<std::vector<std::vector<uint32_t>>> {
    const absl::StatusOr<Session::Call> call = session_.Begin(kPollGrace);
    if (!call.ok()) return call.status();
    return call->backend().ShardsByNode(call->deadline());
  }();
  mutex_.Lock();
  if (!groups.ok() || stopping_ || *groups == groups_) return false;
  uint32_t shards = 0;
  for (const std::vector<uint32_t>& group : *groups) shards += group.size();
  if (shards_.empty()) {
    for (uint32_t shard = 0; shard < shards; ++shard) shards_.push_back({{shard}});
    freshness_.SetShards(shards);
  }
  if (shards != shards_.size()) return false;  // Another store, which has none of these tables.
  groups_ = *std::move(groups);
  while (threads_.size() < groups_.size()) {
    threads_.emplace_back([this, group = threads_.size()] { Follow(group); });
  }
  changed_.NotifyAll();
  return true;
}

bool Subscription::Poll(std::vector<FeedCursor>& cursors) {
  const absl::StatusOr<Session::Call> call = session_.Begin(wait_ + kPollGrace);
  if (!call.ok()) return false;
  const auto sent = static_cast<Freshness::Stamp>(freshness_.NowMs());
  const absl::StatusOr<ChangePage> page =
      call->backend().PollChanges({tables_, cursors, wait_}, call->deadline());
  for (const FeedCursor& cursor : cursors) freshness_.SetDown(cursor.shard, !page.ok());
  if (!page.ok() || page->shards != freshness_.shards()) return false;
  for (const ChangePage& piece : PiecesOf(*page)) {
    GiveWay();
    apply_(piece, *call);
  }
  bool all_served = true;
  for (size_t i = 0; i < cursors.size(); ++i) {
    const FeedCursor& cursor = page->cursors[i];
    all_served &= cursor.state != FeedCursor::State::kElsewhere;
    if (cursor.state == FeedCursor::State::kElsewhere) continue;
    if (cursor.state == FeedCursor::State::kRestarted) freshness_.Restart(cursor.shard);
    if (cursor.state != FeedCursor::State::kBehind) freshness_.Confirm(cursor.shard, sent);
    cursors[i] = cursor;
  }
  return all_served;
}

}  // namespace hotrow::internal
