#include "client/train/led_work.h"

#include <bit>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "client/checkpoint/manifest.h"
#include "client/train/messages.h"
#include "common/mutex.h"

namespace hotrow::internal {
namespace {

// Between the leader's two threads.
class WorkNews {
 public:
  absl::Status Tell(const CheckpointProgress& progress) {
    const MutexLock lock(mutex_);
    progress_ = progress;
    return objection_;
  }
  void Object(const absl::Status& why) {
    const MutexLock lock(mutex_);
    objection_.Update(why);
  }
  CheckpointProgress progress() {
    const MutexLock lock(mutex_);
    return progress_;
  }

 private:
  Mutex mutex_;
  CheckpointProgress progress_ ABSL_GUARDED_BY(mutex_);
  absl::Status objection_ ABSL_GUARDED_BY(mutex_);
};

// What the leader adds to its message: the progress, and the result if there is one.
void AppendWorkNews(WorkNews& news, std::future<absl::StatusOr<CheckpointInfo>>& running,
                    Deadline::Clock::duration wait, std::string& out) {
  const bool ended = running.wait_for(wait) == std::future_status::ready;
  const CheckpointProgress progress = news.progress();
  out += BytesOf(std::bit_cast<uint64_t>(progress.fraction));
  out += BytesOf(progress.rows);
  if (!ended) return;
  const absl::StatusOr<CheckpointInfo> result = running.get();
  AppendStatus(result.status(), out);
  if (result.ok()) AppendSummary(*result, out);
}

}  // namespace

absl::StatusOr<CheckpointInfo> ShareLedWork(RankGroup& group, uint32_t leader, LedWork work,
                                            const OnCheckpointProgress& report, StreamHandle stream,
                                            Deadline::Clock::duration timeout) {
  if (group.size() == 1) return work(report);
  const auto wait =
      std::min<Deadline::Clock::duration>(std::chrono::milliseconds(100), timeout / 4);
  WorkNews news;
  std::future<absl::StatusOr<CheckpointInfo>> running;
  if (group.rank() == leader) {
    running = std::async(std::launch::async, [&] {
      return work([&](const CheckpointProgress& progress) { return news.Tell(progress); });
    });
  }
  const absl::Cleanup cancel = [&] { news.Object(absl::CancelledError()); };
  for (absl::Status objection;;) {
    std::vector<std::string> out(group.size());
    AppendStatus(objection, out[0]);
    if (group.rank() == leader) AppendWorkNews(news, running, wait, out[0]);
    std::fill(out.begin() + 1, out.end(), out[0]);
    HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> messages,
                            group.Exchange(std::move(out), {stream, Deadline::After(timeout)}));
    std::vector<Decoder> in(messages.begin(), messages.end());
    absl::Status status;
    for (uint32_t rank = 0; rank < group.size(); ++rank) {
      if (!ReadStatus(in[rank], status)) return group.BreakOn(Garbled(rank));
      news.Object(OfRank(rank, group.size(), status));
    }
    Decoder& led = in[leader];
    CheckpointProgress progress;
    if (!led.Read(progress.fraction) || !led.Read(progress.rows)) {
      return group.BreakOn(Garbled(leader));
    }
    if (report && objection.ok()) objection = report(progress);
    if (led.done()) continue;
    CheckpointInfo info;
    if (!ReadStatus(led, status) || (status.ok() && !ReadSummary(led, info))) {
      return group.BreakOn(Garbled(leader));
    }
    if (!status.ok()) return status;
    return info;
  }
}

}  // namespace hotrow::internal
