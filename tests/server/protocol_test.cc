// The server, as seen by a stock Thrift client and by peers that break the rules.

#include <thrift/protocol/TBinaryProtocol.h>
#include <thrift/transport/TBufferTransports.h>
#include <thrift/transport/TSocket.h>

#include <cmath>
#include <random>
#include <thread>

#include "server/service/server.h"
#include "tests/server/engine_fixture.h"
#include "tests/support/machine.h"
#include "tests/support/raw_socket.h"
#include "thrift/conversions.h"
#include "wire/Hotrow.h"

namespace hotrow::test {
namespace {

namespace transport = apache::thrift::transport;
using apache::thrift::protocol::TBinaryProtocol;

class Protocol : public ::testing::Test {
 protected:
  explicit Protocol(const service::WorkLimits& work = {.max_silence = std::chrono::hours(1)})
      : server_(Must(service::Server::Start(
            {.engine = {.directory = directory_.path(), .memory_bytes = kMiB},
             .listen = {"127.0.0.1", 0},
             .max_connections = 40,
             .work = work}))) {
    call_.protocol = 1;
    call_.timeout_ms = 60000;
    auto framed = std::make_shared<transport::TFramedTransport>(
        std::make_shared<transport::TSocket>("127.0.0.1", port()));
    framed->open();
    client_.emplace(std::make_shared<TBinaryProtocol>(framed));

    wire::Table table;
    client_->createTable(table, call_, "t", {{"dim", "2"}, {"init", "zeros"}});
    write_.table.generation = read_.table.generation = table.generation;
    wire::Pack<Key>(std::vector<Key>{5}, write_.keys);
    wire::Pack<float>(std::vector<float>{1, 2}, write_.rows);
    client_->writeRows(call_, {}, {write_});
    read_.keys = write_.keys;
    read_.columns = 1;
  }

  // Whatever a test has sent, the server is still up and the row is still there.
  void TearDown() override {
    std::vector<wire::ReadResult> results;
    client_->readRows(results, call_, {read_});
    EXPECT_EQ(results.at(0).rows, write_.rows);
  }

  uint16_t port() const { return server_->address().port; }

  static absl::Status FailureOf(const std::function<void()>& call) {
    try {
      call();
      return absl::OkStatus();
    } catch (const wire::Failure& failure) {
      return wire::FromWire(failure);
    }
  }

  absl::Status WriteChanged(const std::function<void(wire::WritePart&)>& change) {
    wire::WritePart part = write_;
    change(part);
    return FailureOf([&] { client_->writeRows(call_, {}, {part}); });
  }

  // What the server answers to these bytes.
  std::string AnswerTo(const std::string& bytes) const {
    const RawSocket socket(port());
    socket.Send(bytes);
    return socket.ReceiveFrame().value_or("no answer");
  }

  static std::string Framed(const std::string& body) {
    return RawSocket::BigEndian(body.size()) + body;
  }

  static std::string CallOf(const std::string& method) {
    return RawSocket::BigEndian(0x80010001) + Framed(method) + RawSocket::BigEndian(0);
  }

  const TempDir directory_;
  const std::unique_ptr<service::Server> server_;
  std::optional<wire::HotrowClient> client_;
  wire::Call call_;
  wire::WritePart write_;
  wire::ReadPart read_;
};

TEST_F(Protocol, AnotherVersionIsRefusedByName) {
  wire::Call newer = call_;
  newer.protocol = 2;
  wire::Welcome welcome;
  EXPECT_TRUE(Fails(FailureOf([&] { client_->hello(welcome, newer); }),
                    absl::StatusCode::kFailedPrecondition, "protocol version 2"));
}

TEST_F(Protocol, TheServerChecksWritesItself) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  using Part = wire::WritePart;
  EXPECT_TRUE(Fails(WriteChanged([](Part& p) { p.rows.resize(4); }), kInvalid, "has dim 2"));
  EXPECT_TRUE(Fails(WriteChanged([](Part& p) { p.rows.resize(7); }), kInvalid, "multiple of 4"));
  EXPECT_TRUE(Fails(WriteChanged([](Part& p) { p.keys.resize(9); }), kInvalid, "multiple of 8"));
  EXPECT_TRUE(Fails(WriteChanged([](Part& p) { p.op = 9; }), kInvalid, "not a kind of write"));
  EXPECT_TRUE(Fails(WriteChanged([](Part& p) {
                      wire::Pack<float>(std::vector{0.0F, NAN}, p.rows);
                    }),
                    kInvalid, "key 5 has NaN"));
  EXPECT_TRUE(
      Fails(WriteChanged([](Part& p) { p.keys.resize(2 * kMiB); }), kInvalid, "limit of 4 MiB"));
  EXPECT_TRUE(Fails(WriteChanged([](Part& p) { p.table.generation = 3; }),
                    absl::StatusCode::kNotFound, "dropped"));
  EXPECT_TRUE(Fails(FailureOf([&] {
                      client_->writeRows(call_, {}, {write_, write_});
                    }),
                    kInvalid, "twice"));
}

TEST_F(Protocol, ASmallRequestCannotAskForAHugeReply) {
  wire::Table wide;
  client_->createTable(wide, call_, "wide", {{"dim", "16384"}});
  wire::ReadPart part = read_;
  part.table.generation = wide.generation;
  part.keys.resize(8 * 100000);
  std::vector<wire::ReadResult> results;
  EXPECT_TRUE(Fails(FailureOf([&] { client_->readRows(results, call_, {part}); }),
                    absl::StatusCode::kInvalidArgument, "limit of 4 MiB"));
}

TEST_F(Protocol, BadFramesAreAnsweredWithTheirCause) {
  using ::testing::HasSubstr;
  EXPECT_THAT(AnswerTo(RawSocket::BigEndian(100 << 20)), HasSubstr("over the limit of 5 MiB"));
  EXPECT_THAT(AnswerTo("GET / HTTP/1.1\r\n\r\n"), HasSubstr("speaking hotrow's protocol?"));
  EXPECT_THAT(AnswerTo(Framed("")), HasSubstr("ends within its message"));
  EXPECT_THAT(AnswerTo(Framed("some text")), HasSubstr("malformed request"));
  EXPECT_THAT(AnswerTo(Framed(CallOf("hello") + '\0' + "more")), HasSubstr("goes on after"));
  EXPECT_THAT(AnswerTo(Framed(CallOf("dance") + '\0')), HasSubstr("Invalid method name"));
}

TEST_F(Protocol, DeclaredLengthsDoNotAllocate) {
  using std::string_literals::operator""s;
  const size_t peak_before = ProcBytes("/proc/self/status", "VmHWM");
  const std::string huge = RawSocket::BigEndian(90'000'000);
  for (const std::string& body :
       {CallOf("getTable") + "\x0b\0\2"s + huge, CallOf("readRows") + "\x0f\0\2\x0c"s + huge,
        CallOf("createTable") + "\x0d\0\3\x0b\x0b"s + huge}) {
    EXPECT_THAT(AnswerTo(Framed(body)), ::testing::HasSubstr("malformed request"));
  }
  std::string nested = CallOf("hello");
  for (int depth = 0; depth < 100000; ++depth) nested += "\x0c\0\x63"s;
  EXPECT_THAT(AnswerTo(Framed(nested)), ::testing::HasSubstr("malformed request"));
  EXPECT_LT(ProcBytes("/proc/self/status", "VmHWM"), peak_before + 40 * kMiB);
}

TEST_F(Protocol, EveryMutatedRequestGetsAnAnswer) {
  const auto buffer = std::make_shared<transport::TMemoryBuffer>();
  wire::HotrowClient recorder(std::make_shared<TBinaryProtocol>(buffer));
  std::vector<std::string> requests;
  const auto keep = [&] {
    requests.push_back(buffer->getBufferAsString());
    buffer->resetBuffer();
  };
  wire::WritePart write = write_;
  wire::Pack<Key>(std::vector<Key>{0x0102030405060708}, write.keys);  // No mutation makes it key 5.
  recorder.send_writeRows(call_, {}, {write});
  keep();
  recorder.send_readRows(call_, {read_, read_});
  keep();
  recorder.send_scanRows(call_, read_.table, 2, 0);
  keep();
  recorder.send_alterTable(call_, read_.table, {{"lr", "0.5"}});
  keep();

  std::mt19937 random(11);
  for (int i = 0; i < 1500; ++i) {
    std::string body = requests[random() % requests.size()];
    body[random() % body.size()] = static_cast<char>(random() % 3 == 0 ? random() % 16 : random());
    if (random() % 8 == 0) body.resize(random() % body.size());
    ASSERT_NE(AnswerTo(Framed(body)), "no answer") << "mutation " << i;
  }
}

TEST_F(Protocol, LargeWritesThatStallDoNotHoldUpALargeRead) {
  std::vector<RawSocket> stalled;
  for (int i = 0; i < 6; ++i) {
    stalled.emplace_back(port()).Send(RawSocket::BigEndian(2 * kMiB) + CallOf("writeRows"));
    AnswerTo(Framed(""));  // A round trip, to let the server take them in order.
  }
  wire::ReadPart part = read_;
  part.keys.resize(8 * 8192);
  std::vector<wire::ReadResult> results;
  client_->readRows(results, call_, {part});
  // Had the read waited its turn, it would have come through only when one of them was hung up on.
  for (const RawSocket& socket : stalled) EXPECT_FALSE(socket.HungUp());
}

class ImpatientProtocol : public Protocol {
 protected:
  ImpatientProtocol() : Protocol({.max_silence = std::chrono::milliseconds(200)}) {}
};

// Two fill the gate. At 10 s for each two, the write would be turned away after 30 s.
TEST_F(ImpatientProtocol, LargeWritesThatStallGiveWayToAnother) {
  std::vector<RawSocket> stalled;
  for (int i = 0; i < 20; ++i) {
    stalled.emplace_back(port()).Send(RawSocket::BigEndian(2 * kMiB) + CallOf("writeRows"));
    AnswerTo(Framed(""));
  }
  EXPECT_OK(WriteChanged([](wire::WritePart& part) {
    wire::Pack<Key>(KeyRange(100, 30'000), part.keys);
    part.rows.assign(part.keys.size(), '\0');
  }));
  EXPECT_TRUE(stalled[0].HungUp());
}

TEST_F(ImpatientProtocol, AClientThatIsInNobodysWayMayPause) {
  const std::string frame = Framed(CallOf("listTables") + '\0');
  const RawSocket slow(port());
  slow.Send(frame.substr(0, frame.size() - 1));
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  slow.Send(frame.substr(frame.size() - 1));
  EXPECT_TRUE(slow.ReceiveFrame());
}

TEST_F(Protocol, StalledClientsHoldUpNobodyAndTooManyAreTold) {
  std::vector<RawSocket> stalled;
  for (int i = 0; i < 39; ++i) stalled.emplace_back(port()).Send(RawSocket::BigEndian(100) + "abc");
  EXPECT_THAT(RawSocket(port()).ReceiveFrame().value_or(""),
              ::testing::HasSubstr("limit of 40 connections"));
  TearDown();
}

}  // namespace
}  // namespace hotrow::test
