#include "server/engine/meeting_room.h"

#include <thread>

#include "tests/server/engine_fixture.h"
#include "tests/support/leased_job.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {
namespace {

using MeetingState = MeetingAnswer::State;

// A rank of two, whose questions the test puts in order.
struct Asker {
  absl::StatusOr<MeetingAnswer> Ask(engine::MeetingRoom& room) {
    absl::StatusOr<MeetingAnswer> answer = room.Ask(question, InAMinute());
    if (answer.ok() && answer->roll_call != 0) question.roll_call = answer->roll_call;
    return answer;
  }

  MeetingQuestion question;
};

Asker AskerOf(uint32_t rank, std::string_view payload) {
  return {{"job", rank, 2, RandomTicket(), payload}};
}

absl::StatusOr<Payloads> AskUntilOver(engine::MeetingRoom& room, Asker& last, Asker& other) {
  for (const Deadline deadline = InAMinute(); !deadline.expired();) {
    other.Ask(room).IgnoreError();
    const absl::StatusOr<MeetingAnswer> answer = last.Ask(room);
    if (!answer.ok()) return answer.status();
    if (answer->state == MeetingState::kMet) return *answer->payloads;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return absl::DeadlineExceededError("they never met");
}

TEST(MeetingRoom, ARankThatDiedIsNotCountedInTheNextAttempt) {
  engine::MeetingRoom room(kMiB);
  ASSERT_OK(AskerOf(0, "dead").Ask(room));
  Asker second = AskerOf(1, "b");
  for (int i = 0; i < 5; ++i) EXPECT_EQ(Must(second.Ask(room)).state, MeetingState::kGathering);
  Asker first = AskerOf(0, "a");
  EXPECT_EQ(Must(AskUntilOver(room, first, second)), Payloads({"a", "b"}));
}

TEST(MeetingRoom, ARetryGetsTheSameAnswerAfterTheNextMeetingHasBegun) {
  engine::MeetingRoom room(kMiB);
  Asker first = AskerOf(0, "a");
  Asker second = AskerOf(1, "b");
  ASSERT_OK(AskUntilOver(room, first, second));
  EXPECT_EQ(Must(AskerOf(0, "next").Ask(room)).state, MeetingState::kGathering);
  for (Asker* const asker : {&second, &second, &first}) {
    EXPECT_EQ(*Must(asker->Ask(room)).payloads, Payloads({"a", "b"}));
  }
}

TEST(MeetingRoom, ARankWhoseAnswerWasLostWithTheServerIsNotMixedIntoTheNextMeeting) {
  Asker fast = AskerOf(0, "a");
  Asker slow = AskerOf(1, "b");
  engine::MeetingRoom lost(kMiB);
  ASSERT_OK(AskUntilOver(lost, fast, slow));
  Asker next = AskerOf(0, "next");
  next.question.earlier_roll_call = fast.question.roll_call;
  engine::MeetingRoom restarted(kMiB);
  EXPECT_TRUE(Fails(AskUntilOver(restarted, slow, next), absl::StatusCode::kAborted,
                    "rank 1 missed the end"));
}

TEST(MeetingRoom, TakesNoMoreRanksThanItsShareOfTheBudgetHolds) {
  const StallFreeClock clock;
  const std::string payload(kMaxMeetingPayloadBytes, 'x');
  for (const auto& [budget, share] : {std::pair(kMiB, 2 * kMiB), std::pair(256 * kMiB, 4 * kMiB),
                                      std::pair(4 * kGiB, 32 * kMiB)}) {
    const TempDir directory;
    CounterStore store(directory.path());
    store.options.memory_bytes = budget;
    store.Open();
    size_t listed = 0;
    for (int i = 0; i < 200; ++i) {
      const std::string name = std::to_string(i);
      const MeetingAnswer answer =
          Must(store.engine->AskMeeting({name, 0, 2, RandomTicket(), payload}, InAMinute()));
      listed += answer.state == MeetingState::kGathering ? 1 : 0;
    }
    EXPECT_EQ(listed, share / payload.size() - 1) << budget;
  }
}

}  // namespace
}  // namespace hotrow::test
