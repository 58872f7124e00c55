// A server with more calls than it can run. A test keeps it busy by holding turns itself.

#include <sys/socket.h>

#include <future>
#include <list>
#include <thread>

#include "common/endpoint.h"
#include "common/key_hash.h"
#include "common/net/listener.h"
#include "hotrow/hotrow.h"
#include "server/service/connection.h"
#include "tests/server/engine_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/raw_socket.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {
namespace {

using service::Work;
using service::WorkQueue;
using Ticket = WorkQueue::Ticket;

OverloadCounts CountsOf(const WorkQueue& queue) {
  OverloadCounts counts;
  queue.AddCountsTo(counts);
  return counts;
}

void AwaitCount(const WorkQueue& queue, uint64_t OverloadCounts::*count, uint64_t least) {
  AwaitTrue("a count of the queue", [&] { return CountsOf(queue).*count >= least; });
}

Ticket TurnIn(WorkQueue& queue, Work work) {
  Ticket ticket = Must(queue.Join(work));
  if (!ticket.AwaitTurn(Soon())) throw std::runtime_error("the turn never came");
  return ticket;
}

// Runs `call` on a thread, and returns once it waits for its turn.
template <typename Call>
auto Enqueue(const WorkQueue& queue, Call call) {
  const uint64_t before = CountsOf(queue).waiting;
  auto result = std::async(std::launch::async, std::move(call));
  AwaitCount(queue, &OverloadCounts::waiting, before + 1);
  return result;
}

std::future<Ticket> EnqueueFor(WorkQueue& queue, Work work) {
  return Enqueue(queue, [&queue, work] { return TurnIn(queue, work); });
}

TEST(WorkQueues, CallsStartInOrderAndAFullLineRefusesOnlyItsKind) {
  WorkQueue queue({.max_lookups = 1, .max_waiting = 2});
  std::optional<Ticket> running = TurnIn(queue, Work::kLookup);
  std::future<Ticket> first = EnqueueFor(queue, Work::kLookup);
  std::future<Ticket> second = EnqueueFor(queue, Work::kLookup);
  const absl::Status refusal = queue.Join(Work::kLookup).status();
  EXPECT_TRUE(Fails(refusal, absl::StatusCode::kUnavailable, "queue of lookups is full"));
  EXPECT_TRUE(wire::IsOverloaded(refusal));
  EXPECT_OK(queue.Join(Work::kWrite));

  running.reset();
  running.emplace(first.get());
  EXPECT_EQ(CountsOf(queue).waiting, 1);
  EXPECT_OK(queue.Join(Work::kLookup));
  running.reset();
  second.get();
  EXPECT_EQ(CountsOf(queue).refused, 1);
}

TEST(WorkQueues, BulkWorkGivesWayToLookupsButIsNotStarved) {
  for (const Work bulk : {Work::kWrite, Work::kScan}) {
    WorkQueue queue({.max_lookups = 1, .max_writes = 2});
    std::optional<Ticket> lookup = TurnIn(queue, Work::kLookup);
    std::future<Ticket> next_lookup = EnqueueFor(queue, Work::kLookup);

    // One runs at a time, though there are turns for two.
    std::optional<Ticket> running = TurnIn(queue, bulk);
    std::future<Ticket> second = EnqueueFor(queue, bulk);
    std::future<Ticket> third = EnqueueFor(queue, bulk);
    running.reset();
    running.emplace(second.get());
    EXPECT_EQ(CountsOf(queue).waiting, 2);

    lookup.reset();
    EXPECT_EQ(CountsOf(queue).waiting, 0);
  }
}

void ShrinkBuffer(int socket, int which) {
  const int bytes = 2048;
  EXPECT_EQ(setsockopt(socket, SOL_SOCKET, which, &bytes, sizeof bytes), 0);
}

// Waits for a reply to begin, and reads none of it.
size_t SizeOfUnreadReply(const wire::Channel& channel) {
  uint32_t size = 0;
  AwaitTrue("a reply", [&] {
    return recv(channel.socket->fd(), &size, sizeof size, MSG_PEEK | MSG_DONTWAIT) == sizeof size;
  });
  return ntohl(size);
}

// A server whose gates the test can reach. Each line has room for one call to wait.
class Overload : public ::testing::Test {
 protected:
  ~Overload() override {
    EXPECT_OK(store_.Close());
    shutdown(listener_.socket.get(), SHUT_RDWR);
    acceptor_.join();
  }

  void AcceptAll() {
    std::list<wire::Channel> channels;
    std::list<std::jthread> threads;
    const std::atomic<bool> stopping = false;
    for (;;) {
      UniqueFd fd(accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!fd.valid()) break;
      threads.emplace_back([&, channel = &channels.emplace_back(std::move(fd))] {
        service::ServeConnection(*channel, {*engine_, nullptr, gates_, stopping});
      });
    }
    for (const wire::Channel& channel : channels) shutdown(channel.socket->fd(), SHUT_RDWR);
  }

  // Takes every turn and every place of a line.
  std::vector<Ticket> Fill(Work work) {
    std::vector<Ticket> tickets;
    tickets.push_back(TurnIn(queue_, work));
    if (work == Work::kScan) tickets.push_back(TurnIn(queue_, work));
    tickets.push_back(Must(queue_.Join(work)));
    return tickets;
  }

  absl::Status AddOne(std::optional<Seconds> timeout = {}) const {
    return table_.Push(keys_, std::vector<float>(keys_.size(), -1), {.timeout = timeout});
  }

  void ExpectAllAre(float count) const {
    EXPECT_THAT(Must(table_.Lookup(keys_)), ::testing::Each(count));
  }

  // The server's own word on one attempt at a write. It is awaited for longer than `timeout_ms`.
  absl::Status AddOneOnce(int32_t timeout_ms) const {
    const wire::Channel channel(Must(ConnectTo(listener_.address, Soon())));
    channel.socket->set_deadline(Soon());
    wire::HotrowClient client(channel.protocol);
    wire::Call call;
    call.protocol = wire::kProtocolVersion;
    call.timeout_ms = timeout_ms;
    wire::WritePart part;
    part.table = wire::RefTo(Must(engine_->GetTable("t", Soon())));
    part.op = static_cast<int8_t>(WriteOp::kPush);
    wire::Pack<Key>(keys_, part.keys);
    wire::Pack<float>(std::vector<float>(keys_.size(), -1), part.rows);
    client.send_writeRows(call, {}, {part});
    channel.BeginFrame();
    try {
      client.recv_writeRows();
      return absl::OkStatus();
    } catch (const wire::Failure& failure) {
      return wire::FromWire(failure);
    }
  }

  std::string CursorsNow() const {
    std::vector<FeedCursor> start(engine::kDefaultShards);
    for (uint32_t shard = 0; shard < start.size(); ++shard) start[shard].shard = shard;
    const ChangePoll poll = {{Must(engine_->GetTable("t", Soon()))}, start};
    std::string cursors;
    wire::Pack<FeedCursor>(Must(engine_->PollChanges(poll, Soon())).cursors, cursors);
    return cursors;
  }

  // On a new connection, whose socket takes in little that is not read.
  wire::Channel SendPoll(const std::string& cursors) const {
    UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address = {AF_INET, htons(listener_.address.port), {htonl(INADDR_LOOPBACK)}};
    ShrinkBuffer(fd.get(), SO_RCVBUF);
    EXPECT_EQ(connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    wire::Channel channel(std::move(fd));
    channel.socket->set_deadline(Soon());
    wire::Call call;
    call.protocol = wire::kProtocolVersion;
    call.timeout_ms = 60000;
    wire::HotrowClient(channel.protocol)
        .send_pollChanges(call, {wire::RefTo(Must(engine_->GetTable("t", Soon())))}, cursors, 0);
    return channel;
  }

  const StallFreeClock stall_free_clock_;
  const TempDir directory_;
  const std::unique_ptr<engine::Engine> engine_ =
      Must(engine::Engine::Open({.directory = directory_.path(), .memory_bytes = 8 * kMiB}));
  service::Gates gates_{0, {.max_lookups = 1, .max_writes = 1, .max_waiting = 1}};
  WorkQueue& queue_ = gates_.queue;
  const Listener listener_ = Must(Listener::Open({"127.0.0.1", 0}));
  std::thread acceptor_{[this] { AcceptAll(); }};
  Store store_ = Must(Store::Open("hotrow://" + listener_.address.ToString()));
  const Table table_ = Must(store_.CreateTable(
      "t", {.dim = 1, .init = Init::kZeros, .optimizer = Optimizer::kSgd, .lr = 1}));
  const std::vector<Key> keys_ = KeyRange(0, 5000);  // Enough to need memory at every gate.
};

TEST_F(Overload, ARefusedWriteDidNotHappenAndItsRetryHappensOnce) {
  std::vector<Ticket> full = Fill(Work::kWrite);
  const absl::Status refusal = AddOneOnce(60000);
  EXPECT_TRUE(Fails(refusal, absl::StatusCode::kUnavailable, "queue of writes is full"));
  EXPECT_EQ(OutcomeOf(refusal), WriteOutcome::kNotApplied);
  ExpectAllAre(0);

  std::future<absl::Status> write = std::async(std::launch::async, [&] { return AddOne(); });
  AwaitCount(queue_, &OverloadCounts::refused, 4);
  full.clear();
  EXPECT_OK(write.get());
  ExpectAllAre(1);
  EXPECT_GE(Must(store_.GetStatus()).overload.refused, 4);
}

TEST_F(Overload, AClientThatIsRefusedUntilItsDeadlineSaysSoAndHasBackedOff) {
  const std::vector<Ticket> full = Fill(Work::kWrite);
  const absl::Status status = AddOne(Seconds(0.5));
  EXPECT_TRUE(Fails(status, absl::StatusCode::kDeadlineExceeded, "the server is overloaded"));
  EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
  EXPECT_LT(CountsOf(queue_).refused, 20);
}

TEST_F(Overload, ACallWhoseDeadlinePassesInTheQueueIsNotRun) {
  {
    const Ticket running = TurnIn(queue_, Work::kWrite);
    const absl::Status status = AddOneOnce(20);
    EXPECT_TRUE(Fails(status, absl::StatusCode::kDeadlineExceeded, "busy with other calls"));
    EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
  }
  ExpectAllAre(0);
  EXPECT_EQ(Must(store_.GetStatus()).overload.dropped, 1);
  EXPECT_EQ(Fill(Work::kWrite).size(), 2) << "it has given its place back";
}

TEST_F(Overload, ADeadlineCountsWhileTheFrameWaitsForMemory) {
  std::optional<service::MemoryGate::Pass> all = gates_.frames.Enter(kGiB, Soon());
  std::optional<Ticket> other_place = Must(queue_.Join(Work::kWrite));
  // Of two writes one finds the line full, which shows that the other has arrived.
  auto first = std::async(std::launch::async, [&] { return AddOneOnce(10); });
  auto second = std::async(std::launch::async, [&] { return AddOneOnce(10); });
  AwaitCount(queue_, &OverloadCounts::refused, 1);
  Deadline::After(std::chrono::milliseconds(11)).Sleep();
  other_place.reset();
  all.reset();
  EXPECT_FALSE(first.get().ok());
  EXPECT_FALSE(second.get().ok());
  EXPECT_EQ(CountsOf(queue_).dropped, 1);
  ExpectAllAre(0);
}

TEST_F(Overload, LookupsPassWritesAndScansThatWait) {
  std::optional<Ticket> writing = TurnIn(queue_, Work::kWrite);
  std::vector<Ticket> scanning = Fill(Work::kScan);
  scanning.pop_back();
  auto write = Enqueue(queue_, [&] { return AddOne(); });
  auto count = Enqueue(queue_, [&] { return table_.Count(); });
  ExpectAllAre(0);
  EXPECT_EQ(Must(store_.GetStatus()).overload.waiting, 2);
  writing.reset();
  EXPECT_OK(write.get());
  scanning.clear();
  EXPECT_EQ(Must(count.get()), keys_.size());
}

TEST_F(Overload, HundredsOfSubscribersAndOtherNodesAreAnsweredWhileEveryLineIsFull) {
  const std::string cursors = CursorsNow();
  ASSERT_OK(AddOne());

  const std::array full = {Fill(Work::kWrite), Fill(Work::kScan), Fill(Work::kLookup)};
  const std::array memory = {gates_.frames.Enter(kGiB, Soon()), gates_.scans.Enter(kGiB, Soon()),
                             gates_.reads.Enter(kGiB, Soon()), gates_.writes.Enter(kGiB, Soon()),
                             gates_.change_pages.Enter(kGiB, Soon())};
  std::list<wire::Channel> subscribers;
  while (subscribers.size() < 300) subscribers.push_back(SendPoll(cursors));
  for (const wire::Channel& channel : subscribers) {
    wire::ChangePage page;
    channel.BeginFrame();
    wire::HotrowClient(channel.protocol).recv_pollChanges(page);
    ASSERT_FALSE(page.tables.at(0).keys.empty());
  }

  const RawSocket peer(listener_.address.port);
  peer.SendFrame(RawSocket::BigEndian(0x80010001) + RawSocket::BigEndian(8) + "peerCall" +
                 RawSocket::BigEndian(0) + '\0');
  EXPECT_THAT(peer.ReceiveFrame().value_or(""), ::testing::HasSubstr("not in a cluster"));
  EXPECT_EQ(CountsOf(queue_).refused, 0);
}

TEST_F(Overload, SubscribersThatNeverReadHoldUpNoWriterAndHoldBoundedMemory) {
  ShrinkBuffer(listener_.socket.get(), SO_SNDBUF);  // Connections inherit it.
  const std::string before_small_writes = CursorsNow();
  const std::vector<Key> many = KeyRange(5000, 40000);
  ASSERT_OK(table_.Erase(many));
  // These keys are all in one shard, so that no small page can hold their entry.
  const std::string before_large_write = CursorsNow();
  std::vector<Key> crowded = KeyRange(50000, 4000 * engine::kDefaultShards);
  std::erase_if(crowded, [](Key key) { return ShardOfHash(HashKey(key), engine::kDefaultShards); });
  ASSERT_OK(table_.Erase(crowded));

  // The first takes all the memory for large pages, and the server is stuck in sending to each.
  std::list<wire::Channel> subscribers;
  subscribers.push_back(SendPoll(before_small_writes));
  ASSERT_GT(SizeOfUnreadReply(subscribers.back()), many.size() * sizeof(Key));
  while (subscribers.size() < 50) {
    subscribers.push_back(SendPoll(before_small_writes));
    const size_t bytes = SizeOfUnreadReply(subscribers.back());
    ASSERT_GT(bytes, 12 * kKiB) << "more than the sockets take";
    ASSERT_LT(bytes, 24 * kKiB);
  }
  // And these wait for that memory.
  while (subscribers.size() < 100) subscribers.push_back(SendPoll(before_large_write));

  for (int round = 0; round < 20; ++round) ASSERT_OK(AddOne());
  ASSERT_OK(store_.Flush());
  ExpectAllAre(20);
  const OverloadCounts counts = CountsOf(queue_);
  EXPECT_EQ(counts.waiting + counts.refused + counts.dropped, 0);
  EXPECT_FALSE(gates_.change_pages.Enter(kMiB, Deadline::After({})))
      << "the writes did not need the server to give up on a subscriber";
}

TEST_F(Overload, ACallIsQueuedByItsMethodHoweverItsBytesArrive) {
  const std::vector<Ticket> full = Fill(Work::kLookup);
  const std::string body = RawSocket::BigEndian(0x80010001) + RawSocket::BigEndian(8) + "readRows" +
                           RawSocket::BigEndian(0) + '\0';
  const RawSocket socket(listener_.address.port);
  for (const char byte : RawSocket::BigEndian(body.size()) + body) {
    socket.Send({byte});
    ASSERT_OK(store_.GetTable("t"));  // A round trip, to let the server take each byte alone.
  }
  EXPECT_THAT(socket.ReceiveFrame().value_or(""), ::testing::HasSubstr("queue of lookups is full"));
}

}  // namespace
}  // namespace hotrow::test
