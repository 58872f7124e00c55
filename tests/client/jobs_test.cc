// What training jobs ask of a directory and of a lone server: meetings, and leases as users see
// them.

#include <thread>

#include "client/embedded.h"
#include "client/remote/remote_backend.h"
#include "tests/client/test_store.h"
#include "tests/support/leased_job.h"
#include "tests/support/process.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {
namespace {

std::unique_ptr<Backend> BackendAt(const std::string& address) {
  return Must(internal::OpenRemote(address, {}, InAMinute()));
}

class Meetings : public ::testing::TestWithParam<std::string> {
 protected:
  Meetings() {
    if (GetParam() == "Remote") {
      server_ = Must(
          service::Server::Start({.engine = {.directory = directory_.path(), .memory_bytes = kGiB},
                                  .listen = {"127.0.0.1", 0}}));
    }
    backend_ = server_ ? BackendAt(server_->address().ToString())
                       : Must(internal::OpenEmbedded(directory_.path(), {.memory_bytes = kGiB}));
  }

  std::vector<absl::StatusOr<Payloads>> MeetAll(const std::vector<Meeting>& meetings,
                                                Deadline deadline = InAMinute()) {
    std::vector<std::future<absl::StatusOr<Payloads>>> futures(meetings.size());
    for (size_t i = 0; i < meetings.size(); ++i)
      futures[i] = Attend(*backend_, meetings[i], deadline);
    std::vector<absl::StatusOr<Payloads>> results(meetings.size());
    for (size_t i = 0; i < meetings.size(); ++i) results[i] = futures[i].get();
    return results;
  }

  static std::vector<Meeting> Everyone(uint32_t ranks, size_t payload_bytes) {
    std::vector<Meeting> meetings(ranks);
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      meetings[rank] = {"job", rank, ranks, std::string(payload_bytes, static_cast<char>(rank))};
    }
    return meetings;
  }

  const StallFreeClock stall_free_clock_;
  const TempDir directory_;
  std::unique_ptr<service::Server> server_;
  std::unique_ptr<Backend> backend_;
};
HOTROW_ON_EITHER_STORE(Meetings);

TEST_P(Meetings, InARowUnderOneNameStayApart) {
  constexpr uint32_t kRanks = 5;
  std::vector<std::jthread> threads;
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    threads.emplace_back([&, rank] {
      for (uint32_t round = 0; round < 50; ++round) {
        Payloads all(kRanks);
        for (uint32_t other = 1; other < kRanks; ++other)
          all[other] = std::to_string(round * kRanks + other);
        ASSERT_EQ(
            backend_->Meet({"job", rank, kRanks, all[rank]}, InAMinute()).value_or(Payloads()),
            all);
      }
    });
  }
}

// More than a frame holds, and more ranks than a server runs calls of one kind at once.
TEST_P(Meetings, TakeLargePayloadsAndManyRanks) {
  for (const auto& meetings :
       {Everyone(21, kMaxMeetingPayloadBytes), Everyone(100, 0), Everyone(1, 3)}) {
    Payloads all;
    for (const Meeting& meeting : meetings) all.push_back(meeting.payload);
    for (const auto& result : MeetAll(meetings)) EXPECT_TRUE(Must(result) == all);
  }
}

TEST_P(Meetings, EveryRankHearsOfAConflictAndTheNameCanBeUsedAgain) {
  for (const auto& result : MeetAll({{"job", 0, 2}, {"job", 1, 3}, {"job", 2, 3}})) {
    EXPECT_TRUE(Fails(result, absl::StatusCode::kInvalidArgument, "has a world size of"));
  }
  for (const auto& result : MeetAll({{"job", 0, 3}, {"job", 1, 3}, {"job", 1, 3}})) {
    EXPECT_TRUE(
        Fails(result, absl::StatusCode::kFailedPrecondition, "two live processes claim rank 1"));
  }
  EXPECT_TRUE(Fails(backend_->Meet({"job", 2, 3}, Deadline::After(std::chrono::milliseconds(500))),
                    absl::StatusCode::kDeadlineExceeded, "HOTROW_JOB"));
  for (const auto& result : MeetAll(Everyone(33, kMaxMeetingPayloadBytes))) {
    EXPECT_TRUE(Fails(result, absl::StatusCode::kResourceExhausted, "more than 8"));
  }
  for (const auto& result : MeetAll(Everyone(3, 1))) EXPECT_OK(result);
}

TEST_P(Meetings, TheDeadlineNamesTheRanksThatNeverCame) {
  const Deadline soon = Deadline::After(std::chrono::seconds(1));
  for (const auto& result : MeetAll({{"job", 0, 6, "old"}, {"job", 2, 6, "old"}}, soon)) {
    EXPECT_TRUE(Fails(result, absl::StatusCode::kDeadlineExceeded, "ranks 1, 3-5 of 6 never came"));
  }
  for (const auto& result : MeetAll(Everyone(6, 0))) EXPECT_EQ(Must(result), Payloads(6));
}

TEST_P(Meetings, BadInputIsRefused) {
  const auto refused = [&](const Meeting& meeting, const std::string& text) {
    return Fails(backend_->Meet(meeting, InAMinute()), absl::StatusCode::kInvalidArgument, text);
  };
  EXPECT_TRUE(refused({"", 0, 1}, "name of a meeting"));
  EXPECT_TRUE(refused({"job", 2, 2}, "rank 2 is not below"));
  EXPECT_TRUE(refused({"job", 0, 1025}, "not 1025"));
  EXPECT_TRUE(refused({"job", 0, 1, std::string(kMaxMeetingPayloadBytes + 1, 'x')}, "may bring"));
  EXPECT_EQ(backend_->ServerHost(), server_ ? "127.0.0.1" : "");
}

TEST(Jobs, AMeetingAndALeaseRideOutAKillOfTheServer) {
  const StallFreeClock clock;
  const TempDir directory;
  ServerProcess server(directory.path(), {"--memory", "8MiB"});
  const Store store = Must(Store::Open(server.target()));
  const Table table = Must(store.CreateTable("t", CounterSpec(1)));
  const std::unique_ptr<Backend> backend = BackendAt(server.address());
  LeasedJob job = {"job", {table.info()}};
  auto first = Attend(*backend, {"job", 0, 2, "a"});
  ASSERT_OK(job.Take(*backend));
  server.Kill();
  server.Start();
  EXPECT_EQ(Must(backend->Meet({"job", 1, 2, "b"}, InAMinute())), Payloads({"a", "b"}));
  EXPECT_EQ(Must(first.get()), Payloads({"a", "b"}));
  EXPECT_TRUE(Fenced(table.Push(Keys{1}, Floats{1}), "(nothing was written)"));
  EXPECT_OK(job.Renew(*backend));
  EXPECT_OK(job.Write(*backend, Sequence(0, 100)));
}

TEST(Jobs, LeasesAreListedAndBrokenByTableOrByJob) {
  const TempDir directory;
  const auto server = StartServer(directory);
  const Store store = Must(Store::Open(TargetOf(*server)));
  const auto create = [&](const char* name) {
    return Must(store.CreateTable(name, {.dim = 1})).info();
  };
  const std::unique_ptr<Backend> backend = BackendAt(server->address().ToString());
  LeasedJob second = {"b", {create("z"), create("y")}};
  LeasedJob first = {"a", {create("x")}};
  ASSERT_OK(second.Take(*backend));
  ASSERT_OK(first.Take(*backend));
  const std::vector<LeaseInfo> leases = Must(store.ListLeases());
  ASSERT_EQ(leases.size(), 2U);
  EXPECT_EQ(leases[1].tables, std::vector<std::string>({"y", "z"}));
  EXPECT_EQ(leases[1].holder, "host:1");
  EXPECT_GT(leases[1].remaining, leases[1].duration / 2);
  EXPECT_TRUE(Fenced(store.DropTable("y"), "job \"b\""));

  EXPECT_EQ(Must(store.BreakLease({.table = "z"})).at(0).job, "b");
  EXPECT_TRUE(Fenced(second.Renew(*backend), "it was broken"));
  EXPECT_OK(store.DropTable("y"));
  EXPECT_OK(first.Renew(*backend));
  EXPECT_EQ(Must(store.BreakLease({.job = "a"})).at(0).token, first.token);
  EXPECT_TRUE(
      Fails(store.BreakLease({.job = "a"}), absl::StatusCode::kNotFound, "has no write lease"));
  EXPECT_TRUE(Fails(store.BreakLease({.table = "y"}), absl::StatusCode::kNotFound, "no table"));
  EXPECT_TRUE(Fails(store.BreakLease({"x", "a"}), absl::StatusCode::kInvalidArgument, "either"));
}

}  // namespace
}  // namespace hotrow::test
