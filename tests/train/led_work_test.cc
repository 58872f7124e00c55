#include "client/train/led_work.h"

#include <thread>

#include "client/embedded.h"
#include "client/train/job_setup.h"
#include "tests/support/stall_free_clock.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

TEST(LedWorkTest, ItOutlastsTheTimeOutAndAnyRankCanEndIt) {
  const StallFreeClock clock;
  constexpr auto kTimeout = std::chrono::seconds(2);
  const TempDir directory;
  internal::Session session(Must(internal::OpenEmbedded(directory.path(), {})), false, Seconds(60));
  const auto call = Must(session.Begin({}));
  ASSERT_OK(call.backend().CreateTable("t", CounterSpec(1), call.deadline()));
  const auto endless = [](const OnCheckpointProgress& report) -> absl::StatusOr<CheckpointInfo> {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      if (absl::Status status = report({0.5, 7}); !status.ok()) return status;
    }
  };
  OnEachRank(3, [&](uint32_t rank) {
    const internal::JobSetup job =
        Must(internal::SetUpJob(session, {"t"}, {.device = "cpu", .rank = rank, .world_size = 3}));
    const Deadline enough = Deadline::After(kTimeout + std::chrono::milliseconds(500));
    const auto report = [&](const CheckpointProgress& progress) {
      const bool stops = rank == 2 && progress.rows == 7 && enough.expired();
      return stops ? absl::CancelledError("enough") : absl::OkStatus();
    };
    EXPECT_TRUE(Fails(internal::ShareLedWork(*job.group, 1, endless, report, nullptr, kTimeout),
                      absl::StatusCode::kCancelled, "rank 2: enough"));
    EXPECT_OK(job.group->Settle(absl::OkStatus(), {nullptr, call.deadline()}));
  });
}

}  // namespace
}  // namespace hotrow::test
