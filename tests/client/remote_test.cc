// The client, against servers that stall, stop, lose replies or talk nonsense.

#include <atomic>
#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "common/net/listener.h"
#include "tests/client/test_store.h"
#include "tests/support/machine.h"
#include "tests/support/process.h"
#include "tests/support/raw_socket.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {
namespace {

using ::testing::ElementsAre;

constexpr auto kTimedOut = absl::StatusCode::kDeadlineExceeded;
constexpr Seconds kBrief(0.2);

// Stands between one client and a server, and may change each reply or, by clearing it, lose it.
class Proxy {
 public:
  using Tamper = std::function<void(const std::string& request, std::optional<std::string>& reply)>;

  Proxy(uint16_t server_port, Tamper tamper)
      : thread_([this, server_port, tamper = std::move(tamper)] {
          for (;;) {
            UniqueFd fd(accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
            if (!fd.valid()) return;
            Relay(RawSocket(std::move(fd)), RawSocket(server_port), tamper);
          }
        }) {}

  ~Proxy() {
    shutdown(listener_.socket.get(), SHUT_RDWR);
    thread_.join();
  }

  std::string target() const { return "hotrow://" + listener_.address.ToString(); }

 private:
  static void Relay(const RawSocket& client, const RawSocket& server, const Tamper& tamper) {
    while (const std::optional<std::string> request = client.ReceiveFrame()) {
      server.SendFrame(*request);
      std::optional<std::string> reply = server.ReceiveFrame();
      tamper(*request, reply);
      if (!reply) return;
      client.SendFrame(*reply);
    }
  }

  const Listener listener_ = Must(Listener::Open({"127.0.0.1", 0}));
  std::thread thread_;
};

bool IsWrite(const std::string& request) { return request.find("writeRows") != std::string::npos; }

TEST(Retries, AWriteWhoseReplyIsLostIsAppliedOnce) {
  const TempDir directory;
  const auto server = StartServer(directory);
  std::atomic<int> requests = 0;
  const Proxy proxy(server->address().port, [&](const std::string&, auto& reply) {
    if (++requests % 3 != 0) reply.reset();
  });
  const Store store = Must(Store::Open(proxy.target()));
  const Table table = Must(store.CreateTable("t", CounterSpec(1)));
  const Keys keys = Sequence(0, 300);
  for (int i = 0; i < 20; ++i) ASSERT_OK(table.Push(keys, Floats(keys.size(), -1)));
  EXPECT_THAT(Must(table.Lookup(keys)), ::testing::Each(20));
  EXPECT_OK(store.DropTable("t"));
  EXPECT_GT(requests, 60);
}

TEST(Retries, AWriteThatIsNeverAnsweredMayHaveHappened) {
  const StallFreeClock clock;
  const TempDir directory;
  const auto server = StartServer(directory);
  const Proxy proxy(server->address().port, [&](const std::string& request, auto& reply) {
    if (IsWrite(request)) reply.reset();
  });
  const Table table = Must(Must(Store::Open(proxy.target())).CreateTable("t", CounterSpec(1)));
  const absl::Status status = table.Push(Keys{1}, Floats{-1}, {.timeout = Seconds(1)});
  EXPECT_TRUE(Fails(status, kTimedOut, "may have been applied"));
  EXPECT_EQ(OutcomeOf(status), WriteOutcome::kUnknown);
  EXPECT_THAT(Must(table.Lookup(Keys{1})), ElementsAre(1));
}

TEST(Retries, AWriteToAServerThatIsDownCertainlyDidNotHappen) {
  const StallFreeClock clock;
  const TempDir directory;
  auto server = StartServer(directory);
  const std::string target = TargetOf(*server);
  const Table table = Must(Must(Store::Open(target)).CreateTable("t", CounterSpec(1)));
  server.reset();
  const absl::Status status = table.Push(Keys{1}, Floats{-1}, {.timeout = kBrief});
  EXPECT_TRUE(Fails(status, kTimedOut, "Connection refused (nothing was written)"));
  EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
  EXPECT_TRUE(Fails(Store::Open(target), absl::StatusCode::kUnavailable, "cannot connect to"));
  EXPECT_TRUE(Fails(Store::Open(target, {.timeout = kBrief, .wait_for_server = true}), kTimedOut,
                    "cannot connect to"));
}

TEST(Retries, AClientWhoseIdHasExpiredTakesANewOne) {
  const TempDir directory;
  std::atomic<uint64_t> now_ms = 1000;
  const auto server = Must(service::Server::Start(
      {.engine = {.directory = directory.path(), .wall_clock_ms = [&] { return now_ms.load(); }},
       .listen = {"127.0.0.1", 0}}));
  const Table table = Must(Must(Store::Open(TargetOf(*server))).CreateTable("t", CounterSpec(1)));
  for (int i = 0; i < 6; ++i) {
    ASSERT_OK(table.Push(Keys{1}, Floats{-1}));
    now_ms += 2 * engine::kClientLifetime.count();
  }
  EXPECT_THAT(Must(table.Lookup(Keys{1})), ElementsAre(6));
}

TEST(Retries, TheFirstAddressThatAnswersIsUsed) {
  const TempDir directory;
  const auto server = StartServer(directory);
  EXPECT_OK(Store::Open("hotrow://127.0.0.1:" + std::to_string(FreePort()) +
                        ",localhost:" + std::to_string(server->address().port)));
}

TEST(Deadlines, AStoppedServerGivesAnErrorAndThenWorksAgain) {
  const StallFreeClock clock;
  const TempDir directory;
  ServerProcess server(directory.path());
  const Store store = Must(Store::Open(server.target()));
  const Table table = Must(store.CreateTable("t", CounterSpec(64)));
  const Cache cache = Must(table.CreateCache({.device = "cpu"}));
  const Keys many = Sequence(10, 100000);
  Floats rows(many.size() * 64);

  server.process().Stop();
  EXPECT_TRUE(Fails(table.Lookup(Keys{1}, {.timeout = kBrief}), kTimedOut, "did not answer"));
  EXPECT_TRUE(Fails(table.Assign(many, rows, {.timeout = kBrief}), kTimedOut, "did not answer"));
  EXPECT_TRUE(Fails(cache.Lookup(many, rows, {.timeout = kBrief}), kTimedOut, "did not answer"));
  EXPECT_TRUE(Fails(table.Count({.timeout = kBrief}), kTimedOut, "did not answer"));
  EXPECT_TRUE(Fails(store.Flush({.timeout = kBrief}), kTimedOut, "did not answer"));
  EXPECT_TRUE(
      Fails(Store::Open(server.target(), {.timeout = kBrief}), kTimedOut, "did not answer"));
  server.process().Signal(SIGCONT);
  ASSERT_OK(table.Push(Keys{1}, Floats(64, -1)));
  EXPECT_THAT(Must(table.Lookup(Keys{1})), ::testing::Each(1));
}

TEST(Deadlines, MangledRepliesGiveErrorsNotCrashes) {
  const TempDir directory;
  const auto server = StartServer(directory);
  std::atomic<bool> mangling = false;
  std::mt19937 random(12);
  const Proxy proxy(server->address().port, [&](const std::string&, auto& reply) {
    if (!mangling || !reply) return;
    (*reply)[random() % reply->size()] =
        static_cast<char>(random() % 2 == 0 ? random() % 16 : random());
    if (random() % 8 == 0) reply->resize(random() % reply->size());
  });
  const Store store = Must(Store::Open(proxy.target()));
  const Table table = Must(store.CreateTable("t", CounterSpec(1)));
  ASSERT_OK(table.Assign(Keys{1}, Floats{1}));
  mangling = true;
  int errors = 0;
  for (int i = 0; i < 150; ++i) {
    for (const absl::Status& status :
         {table.Lookup(Keys{1, 2}).status(), table.Contains(Keys{1}).status(),
          store.ListTables().status(), store.GetStatus().status(),
          table.Scan([](const ScanBatch&) { return absl::OkStatus(); })}) {
      errors += status.ok() ? 0 : 1;
    }
  }
  EXPECT_GT(errors, 200);
  mangling = false;
  EXPECT_THAT(Must(table.Lookup(Keys{1})), ElementsAre(1));
}

size_t EntriesIn(const std::string& path) {
  return std::distance(std::filesystem::directory_iterator(path), {});
}

TEST(Shutdown, AHundredStopsWithCallsInFlightLoseAndLeakNothing) {
  const TempDir directory;
  auto server = StartServer(directory);
  const uint16_t port = server->address().port;
  const Table table = Must(Must(Store::Open(TargetOf(*server))).CreateTable("t", CounterSpec(1)));
  const size_t descriptors = EntriesIn("/proc/self/fd");
  const size_t threads = EntriesIn("/proc/self/task");
  std::atomic<int> pushes = 0;
  std::atomic<bool> done = false;
  const auto push = [&] {
    while (!done) {
      EXPECT_OK(table.Push(Keys{1}, Floats{-1}));
      ++pushes;
      pushes.notify_all();
    }
  };
  std::thread first(push);
  std::thread second(push);
  for (int i = 0; i < (kSanitized ? 20 : 100); ++i) {
    pushes.wait(pushes);
    EXPECT_OK(server->Stop());
    server = StartServer(directory, port);
  }
  done = true;
  first.join();
  second.join();
  EXPECT_THAT(Must(table.Lookup(Keys{1})), ElementsAre(pushes.load()));
  EXPECT_LT(EntriesIn("/proc/self/fd"), descriptors + 19);  // RocksDB has a few more files now.
  EXPECT_LT(EntriesIn("/proc/self/task"), threads + 8);
}

TEST(Staleness, AnotherClientsWriteShowsWithinTheBound) {
  const TempDir directory;
  const auto server = StartServer(directory);
  const Table writer = Must(Must(Store::Open(TargetOf(*server))).CreateTable("t", CounterSpec(1)));
  const Store reader = Must(Store::Open(TargetOf(*server)));
  const Cache brief = Must(reader.CreateCache({"t"}, {.device = "cpu", .max_staleness = kBrief}));
  Floats row(1);
  ASSERT_OK(brief.Lookup(Keys{1}, row));
  ASSERT_OK(writer.Assign(Keys{1}, Floats{5}));
  std::this_thread::sleep_for(kBrief);
  ASSERT_OK(brief.Lookup(Keys{1}, row));
  EXPECT_EQ(row[0], 5);
}

}  // namespace
}  // namespace hotrow::test
