#include <atomic>
#include <cfloat>
#include <cmath>
#include <map>
#include <random>
#include <thread>

#include "common/row_ops.h"
#include "server/engine/engine.h"
#include "tests/client/test_store.h"
#include "tests/support/raw_socket.h"

namespace hotrow::test {
namespace {

constexpr std::array<Dtype, 3> kCompactDtypes = {Dtype::kFp16, Dtype::kBf16, Dtype::kInt8};
constexpr auto kRefused = absl::StatusCode::kInvalidArgument;

std::string NameFor(const TableSpec& spec) {
  std::string name = "t";
  for (const SpecField& field : DescribeSpec(spec)) {
    if (field.name == "dim" || !field.is_number) name += "-" + field.value;
  }
  return name;
}

Floats NormalFloats(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Floats RoundedTo(Dtype dtype, uint32_t dim, Floats rows) {
  const size_t count = rows.size() / dim;
  Floats packed(count * row_codec::PackedWords(dtype, dim));
  PackRows(dtype, dim, count, rows.data(), packed.data());
  UnpackRows(dtype, dim, count, packed.data(), rows.data());
  return rows;
}

// For keys that count from 0.
std::pair<Floats, Floats> ScannedInKeyOrder(const Table& table, size_t keys, bool with_state) {
  const size_t dim = table.dim();
  const size_t state_dim = with_state ? table.state_dim() : 0;
  Floats rows(keys * dim);
  Floats state(keys * state_dim);
  const auto visit = [&](const ScanBatch& batch) {
    EXPECT_EQ(batch.state.size(), batch.keys.size() * state_dim);
    for (size_t i = 0; i < batch.keys.size(); ++i) {
      std::copy_n(&batch.rows[i * dim], dim, &rows.at(batch.keys[i] * dim));
      std::copy_n(batch.state.data() + i * state_dim, state_dim,
                  state.data() + batch.keys[i] * state_dim);
    }
    return absl::OkStatus();
  };
  EXPECT_OK(table.Scan(visit, {.state = with_state}));
  return {rows, state};
}

class Dtypes : public OnEitherStore {
 protected:
  Table TableOf(const TableSpec& spec) { return Must(store_.CreateTable(NameFor(spec), spec)); }
};
HOTROW_ON_EITHER_STORE(Dtypes);

TEST_P(Dtypes, RowsAreRoundedOnceAndSurviveARestart) {
  std::vector<TableSpec> specs;
  for (const Dtype dtype : kCompactDtypes) {
    for (const uint32_t dim : {1U, 6U, kMaxDim - 1}) specs.push_back({dim, dtype});
  }
  const Keys keys = Sequence(0, 20);
  for (const bool restarted : {false, true}) {
    if (restarted) Reopen();
    for (const TableSpec& spec : specs) {
      SCOPED_TRACE(NameFor(spec));
      const Table table = TableOf(spec);
      const Floats rows = NormalFloats(keys.size() * spec.dim, spec.dim);
      const Floats rounded = RoundedTo(spec.dtype, spec.dim, rows);
      ASSERT_OK(restarted ? absl::OkStatus() : table.Assign(keys, rows));
      ASSERT_EQ(Must(table.Lookup(keys)), rounded);
      ASSERT_OK(table.Assign(keys, rounded));
      ASSERT_EQ(ScannedInKeyOrder(table, keys.size(), restarted).first, rounded);
    }
  }
}

TEST_P(Dtypes, AnUnknownKeyHasTheInitialRowOfFp32Rounded) {
  const Keys keys = {1, 2, 1};
  const Floats exact = Must(TableOf({.dim = 9, .init = Init::kNormal, .seed = 0}).Lookup(keys));
  for (const Dtype dtype : kCompactDtypes) {
    const Table table = TableOf({.dim = 9, .dtype = dtype, .init = Init::kNormal, .seed = 0});
    EXPECT_EQ(Must(table.Lookup(keys)), RoundedTo(dtype, 9, exact));
    EXPECT_EQ(Must(table.Count()), 0U);
    EXPECT_OK(table.Lookup({}));
    EXPECT_OK(table.Assign({}, {}));
  }
}

TEST_P(Dtypes, ACallMaySpanManyRequestsAndRepeatKeys) {
  const Table table = TableOf({.dim = 2047, .dtype = Dtype::kBf16, .optimizer = Optimizer::kSgd});
  Keys keys = Sequence(0, 2200);
  keys.back() = keys[keys.size() - 2];
  Floats rows(keys.size() * table.dim());
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<float>(i % 101);
  ASSERT_OK(table.Assign(keys, rows));
  ASSERT_OK(table.Push(keys, Floats(rows.size(), -1), {.lr = 1}));
  for (float& value : rows) value += 1;
  const size_t last = rows.size() - table.dim();
  for (size_t i = last; i < rows.size(); ++i) rows[i - table.dim()] = rows[i] += 1;
  EXPECT_TRUE(Must(table.Lookup(keys)) == rows);
}

TEST_P(Dtypes, TrainingIsTheSameWhateverBecomesOfTheRowsBetweenSteps) {
  const Keys keys = Sequence(0, 10);
  for (const Optimizer optimizer : {Optimizer::kSgd, Optimizer::kAdagrad, Optimizer::kAdam}) {
    const Dtype dtype = optimizer == Optimizer::kAdagrad ? Dtype::kBf16 : Dtype::kFp16;
    const TableSpec spec = {.dim = 5, .dtype = dtype, .seed = 3, .optimizer = optimizer};
    const size_t stride = FullRowFloats(spec);
    Floats model(keys.size() * stride);
    for (const Key key : keys) {
      InitValues(spec, key, &model[key * stride]);
      InitState(spec, &model[key * stride + ValueWords(spec)]);
    }
    for (uint32_t step = 0; step < 6; ++step) {
      if (step == 3) Reopen();
      const Floats gradients = NormalFloats(keys.size() * spec.dim, step);
      ASSERT_OK(TableOf(spec).Push(keys, gradients));
      ASSERT_FALSE(StepFullRows(spec, spec.lr, keys, gradients.data(), model.data()));
    }
    Floats rows(keys.size() * spec.dim);
    Floats state;
    for (const Key key : keys) {
      const float* const row = &model[key * stride];
      UnpackRows(dtype, spec.dim, 1, row, &rows[key * spec.dim]);
      state.insert(state.end(), row + ValueWords(spec), row + stride - 1);
    }
    const Table table = TableOf(spec);
    EXPECT_EQ(ScannedInKeyOrder(table, keys.size(), true), std::pair(rows, state));

    // The state is fp32 and stays through an assign, and can be set.
    ASSERT_OK(table.Assign(keys, Floats(rows.size(), 0.5F)));
    Floats read_rows(rows.size());
    Floats read_state(state.size());
    ASSERT_OK(table.LookupWithState(keys, read_rows, read_state));
    EXPECT_THAT(read_rows, ::testing::Each(0.5F));
    EXPECT_EQ(read_state, state);
    state.assign(state.size(), 0.1F);
    ASSERT_OK(table.AssignWithState(keys, rows, state));
    EXPECT_EQ(ScannedInKeyOrder(table, keys.size(), true), std::pair(rows, state));
  }
}

TEST_P(Dtypes, AValueThatDoesNotFitIsRefusedAndNothingIsApplied) {
  const Keys keys = {7, 8};
  const std::map<Dtype, Floats> too_large = {{Dtype::kFp16, {1, 2, 3, 70000}},
                                             {Dtype::kBf16, {1, 2, 3, -FLT_MAX}},
                                             {Dtype::kInt8, {1, 2, -3e38F, 3e38F}}};
  for (const auto& [dtype, rows] : too_large) {
    const Table table = TableOf({.dim = 2, .dtype = dtype});
    const absl::Status status = table.Assign(keys, rows);
    EXPECT_TRUE(Fails(status, kRefused, "key 8"));
    EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
    EXPECT_TRUE(Fails(table.AssignWithState(keys, rows, {}), kRefused, "in column 1"));
    EXPECT_TRUE(Fails(table.Assign(keys, Floats{1, NAN, 3, 4}), kRefused, "key 7 has NaN"));
    EXPECT_TRUE(Fails(table.Assign(keys, Floats{1, 2}), kRefused, "has dim 2"));
    EXPECT_EQ(Must(table.Count()), 0U);
  }

  TableSpec spec = CounterSpec(2);
  spec.dtype = Dtype::kFp16;
  const Table sgd = TableOf(spec);
  EXPECT_TRUE(Fails(sgd.Push(keys, too_large.at(Dtype::kFp16)), kRefused, "key 8"));
  EXPECT_EQ(Must(sgd.Count()), 0U);
  spec.optimizer = Optimizer::kAdagrad;  // Here it is the state that overflows.
  EXPECT_TRUE(Fails(TableOf(spec).Push(keys, Floats{1, 2, 3, 1e30F}), kRefused, "key 8"));
}

TEST_P(Dtypes, ASpecThatTheDtypeCannotServeIsRefused) {
  const TableSpec trained = {.dim = 2, .dtype = Dtype::kInt8, .optimizer = Optimizer::kSgd};
  EXPECT_TRUE(Fails(store_.CreateTable("t", trained), kRefused, "int8 takes no optimizer"));
  const TableSpec wide = {.dim = 2, .dtype = Dtype::kFp16, .init_scale = 1e5};
  EXPECT_TRUE(Fails(store_.CreateTable("t", wide), kRefused, "init_scale"));
  ASSERT_OK(store_.CreateTable("t", {.dim = 2, .dtype = Dtype::kFp16}));
  EXPECT_TRUE(Fails(store_.CreateTable("t", {.dim = 2, .dtype = Dtype::kBf16}),
                    absl::StatusCode::kAlreadyExists, "dtype fp16, not bf16"));
}

TEST(PackedWrites, AreCheckedByTheEngineAndReplayedAfterACrash) {
  const TempDir directory;
  const Deadline deadline = Deadline::After(std::chrono::minutes(1));
  auto engine = Must(engine::Engine::Open({.directory = directory.path(), .memory_bytes = kMiB}));
  const TableSpec spec = {.dim = 2, .dtype = Dtype::kFp16, .optimizer = Optimizer::kAdagrad};
  const TableInfo table = Must(engine->CreateTable("t", spec, deadline));
  const Keys keys = {9};
  const auto write = [&](WriteOp op, const Floats& row) {
    const WritePart part = {&table, op, keys, row};
    return engine->Write({&part, 1}, deadline);
  };
  const auto one_and_two = std::bit_cast<float>(0x40003c00);
  const auto infinity_and_two = std::bit_cast<float>(0x40007c00);
  EXPECT_TRUE(Fails(write(WriteOp::kAssign, {infinity_and_two}), kRefused, "key 9"));
  EXPECT_TRUE(Fails(write(WriteOp::kAssignFullRow, {one_and_two, 0, NAN, 0}), kRefused, "key 9"));
  EXPECT_TRUE(Fails(write(WriteOp::kAssignFullRow, {one_and_two, 0, -1, 0}), kRefused, "key 9"));
  ASSERT_OK(write(WriteOp::kAssign, {one_and_two}));
  engine.reset();
  const Store store = Must(Store::Open(directory.path(), {.memory_bytes = kMiB}));
  EXPECT_EQ(Must(Must(store.GetTable("t")).Lookup(keys)), (Floats{1, 2}));
}

// Passes calls on to a server, and counts their bytes. Its clients must hang up before it goes.
class CountingRelay {
 public:
  explicit CountingRelay(uint16_t server_port) {
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(listener_.get(), generic, size) != 0 || listen(listener_.get(), 8) != 0 ||
        getsockname(listener_.get(), generic, &size) != 0) {
      throw std::runtime_error("cannot listen");
    }
    port_ = ntohs(address.sin_port);
    acceptor_ = std::jthread([this, server_port] {
      std::vector<std::jthread> connections;
      for (int fd = 0; (fd = accept(listener_.get(), nullptr, nullptr)) >= 0;) {
        connections.emplace_back(
            [this, fd, server_port] { Relay(RawSocket(UniqueFd(fd)), RawSocket(server_port)); });
      }
    });
  }
  ~CountingRelay() { shutdown(listener_.get(), SHUT_RDWR); }

  std::string target() const { return "hotrow://127.0.0.1:" + std::to_string(port_); }
  uint64_t TakeBytes() { return bytes_.exchange(0); }

 private:
  void Relay(const RawSocket& client, const RawSocket& server) {
    while (const std::optional<std::string> request = client.ReceiveFrame()) {
      server.SendFrame(*request);
      const std::string reply = server.ReceiveFrame().value_or("");
      bytes_ += request->size() + reply.size();
      client.SendFrame(reply);
    }
  }

  const UniqueFd listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  uint16_t port_ = 0;
  std::atomic<uint64_t> bytes_{0};
  std::jthread acceptor_;
};

// What 4,096 rows of dim 256 take, by place.
std::map<std::string, double> BytesTakenBy(Dtype dtype) {
  const TempDir directory;
  const auto server = Must(
      service::Server::Start({.engine = {.directory = directory.path(), .memory_bytes = 256 * kMiB},
                              .listen = {"127.0.0.1", 0}}));
  CountingRelay relay(server->address().port);
  const Store store = Must(Store::Open(relay.target()));
  const Table table = Must(store.CreateTable("t", {.dim = 256, .dtype = dtype}));
  const Keys keys = Sequence(0, 4096);
  std::map<std::string, uint64_t> bytes;
  EXPECT_OK(table.Assign(keys, NormalFloats(keys.size() * table.dim(), 1)));
  bytes["assign"] = relay.TakeBytes();
  EXPECT_OK(table.Lookup(keys));
  bytes["lookup"] = relay.TakeBytes();
  ScannedInKeyOrder(table, keys.size(), false);
  bytes["scan"] = relay.TakeBytes();
  const StoreStatus status = Must(store.GetStatus());
  EXPECT_EQ(status.host_tier_rows, keys.size());
  bytes["host tier"] = status.host_tier_bytes;
  bytes["write buffer"] = status.write_buffer_bytes;
  bytes["log"] = status.log_bytes;
  EXPECT_OK(store.Flush());
  bytes["SSD"] = Must(store.GetStatus()).ssd_bytes;
  return {bytes.begin(), bytes.end()};
}

TEST(CompactRows, SaveTheirBytesInMemoryOnDiskAndOnTheWire) {
  const std::map<std::string, double> whole = BytesTakenBy(Dtype::kFp32);
  for (const Dtype dtype : kCompactDtypes) {
    const double saved = 4096.0 * sizeof(float) * (256 - row_codec::PackedWords(dtype, 256));
    for (const auto& [place, bytes] : BytesTakenBy(dtype)) {
      EXPECT_GT(whole.at(place) - bytes, 0.9 * saved) << place;
    }
  }
}

}  // namespace
}  // namespace hotrow::test
