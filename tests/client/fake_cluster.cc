#include "tests/client/fake_cluster.h"

#include <sys/socket.h>

#include <atomic>
#include <list>
#include <map>
#include <set>
#include <thread>
#include <tuple>

#include "common/key_hash.h"
#include "common/mutex.h"
#include "common/net/listener.h"
#include "thrift/cluster_conversions.h"
#include "thrift/conversions.h"
#include "thrift/framed_socket.h"
#include "wire/Hotrow.h"

namespace hotrow::test {
namespace {

uint32_t FakeShardOf(Key key) { return ShardOfHash(HashKey(key), FakeCluster::kShards); }

void ThrowUnlessOk(const absl::Status& status) {
  if (!status.ok()) throw wire::ToWire(status);
}

}  // namespace

// All of it is under `mutex`.
struct FakeCluster::State {
  Mutex mutex;
  CondVar script_replaced;
  Script script;
  uint64_t scripts = 0;
  bool clustered = false;
  Routes routes = {.cluster_id = 1, .version = 1};
  std::map<size_t, Routes> frozen_routes;
  std::map<size_t, int64_t> oldest_id;
  std::vector<ShardMove> moves;
  StoreStatus status;
  Recovery recovery;
  std::map<std::pair<size_t, std::string>, int> calls;

  int64_t ids = 0;
  std::set<std::tuple<int64_t, int64_t, uint32_t>> applied;  // Client, sequence and shard.
  std::map<Key, std::array<float, 2>> rows;
};

class FakeCluster::Node final : public wire::HotrowNull {
 public:
  Node(State& state, size_t index)
      : state_(state), index_(index), acceptor_([this] { AcceptAll(); }) {}

  ~Node() override {
    Kill();
    for (std::thread& thread : threads_) thread.join();
  }

  std::string address() const { return listener_.address.ToString(); }

  int connections() const {
    const MutexLock lock(state_.mutex);
    return static_cast<int>(sockets_.size());
  }

  void HangUp() const {
    const MutexLock lock(state_.mutex);
    for (const int fd : sockets_) shutdown(fd, SHUT_RDWR);
  }

  void Kill() {
    shutdown(listener_.socket.get(), SHUT_RDWR);
    if (acceptor_.joinable()) acceptor_.join();
    HangUp();
  }

  void hello(wire::Welcome& reply, const wire::Call& /*call*/) override {
    Answer("hello", [&] {
      reply.clustered = state_.clustered;
      reply.client.nonce = ++state_.ids;
      reply.client.issued_ms = state_.oldest_id[index_];
      reply.client_lifetime_ms = 3600000;
    });
  }

  void getTable(wire::Table& reply, const wire::Call& /*call*/, const std::string& name) override {
    const TableSpec spec = {.dim = 2, .init = Init::kZeros, .optimizer = Optimizer::kSgd, .lr = 1};
    Answer("getTable", [&] { reply = wire::ToWire(TableInfo{name, 1, spec}); });
  }

  void getRoutes(wire::Routes& reply, const wire::Call& /*call*/) override {
    Answer("getRoutes", [&] {
      if (!state_.clustered) ThrowUnlessOk(absl::FailedPreconditionError("a lone server"));
      const bool frozen = state_.frozen_routes.contains(index_);
      reply = wire::ToWire(frozen ? state_.frozen_routes[index_] : state_.routes);
    });
  }

  void readRows(std::vector<wire::ReadResult>& reply, const wire::Call& /*call*/,
                const std::vector<wire::ReadPart>& parts) override {
    Answer("readRows", [&] {
      for (const wire::ReadPart& part : parts) {
        wire::ReadResult& result = reply.emplace_back();
        for (const Key key : OwnKeys(part.keys)) {
          const bool found = state_.rows.contains(key);
          if (part.want_found) result.found += static_cast<char>(found);
          const std::array<float, 2> row = found ? state_.rows[key] : std::array<float, 2>();
          if (part.columns != 0)
            result.rows.append(reinterpret_cast<const char*>(&row), sizeof row);
        }
      }
    });
  }

  void writeRows(const wire::Call& /*call*/, const wire::RequestId& id,
                 const std::vector<wire::WritePart>& parts) override {
    Answer("writeRows", [&] {
      const std::span<const Key> keys = OwnKeys(parts.at(0).keys);
      if (id.client.issued_ms < state_.oldest_id[index_]) {
        ThrowUnlessOk(absl::AbortedError("the client's id has expired"));
      }
      const std::span<const float> values = *wire::Unpack<float>(parts[0].rows, "rows");
      const auto op = static_cast<WriteOp>(parts[0].op);
      const auto applied_before = state_.applied;
      for (size_t i = 0; i < keys.size(); ++i) {
        const std::tuple request(id.client.nonce, id.sequence, FakeShardOf(keys[i]));
        if (applied_before.contains(request)) continue;
        state_.applied.insert(request);
        if (op == WriteOp::kErase) {
          state_.rows.erase(keys[i]);
          continue;
        }
        for (size_t column = 0; column < 2; ++column) {
          float& value = state_.rows[keys[i]][column];
          value = op == WriteOp::kPush ? value - values[2 * i + column] : values[2 * i + column];
        }
      }
    });
  }

  void scanRows(wire::ScanPage& reply, const wire::Call& /*call*/, const wire::TableRef& /*table*/,
                int8_t /*columns*/, int64_t first_hash) override {
    Answer("scanRows", [&] {
      const uint32_t shard = ShardOfHash(first_hash, kShards);
      RequirePrimary(shard);
      for (const auto& [key, row] : state_.rows) {
        if (FakeShardOf(key) != shard) continue;
        reply.keys.append(reinterpret_cast<const char*>(&key), sizeof key);
        reply.rows.append(reinterpret_cast<const char*>(&row), sizeof row);
      }
      if (shard + 1 < kShards) reply.__set_next_hash(FirstHashOfShard(shard + 1, kShards));
    });
  }

  int64_t countRows(const wire::Call& /*call*/, const wire::TableRef& /*table*/) override {
    int64_t count = 0;
    Answer("countRows", [&] {
      for (uint32_t shard = 0; shard < kShards; ++shard) {
        if (state_.routes.primaries[shard] == index_) count += RowsIn(shard);
      }
    });
    return count;
  }

  int64_t countShards(const wire::Call& /*call*/, const wire::TableRef& /*table*/,
                      const std::string& shards) override {
    int64_t count = 0;
    const std::span<const uint32_t> numbers = wire::ShardsFromWire(shards).value();
    Answer("countShards", [&] {
      for (const uint32_t shard : numbers) count += RowsIn(shard);
    });
    return count;
  }

  void flushRows(const wire::Call& /*call*/) override {
    Answer("flushRows", [] {});
  }

  void getStatus(wire::StoreStatus& reply, const wire::Call& /*call*/) override {
    Answer("getStatus", [&] { reply = wire::ToWire(state_.status); });
  }

  void recover(wire::Recovery& reply, const wire::Call& /*call*/, bool /*accept_loss*/,
               bool /*dry_run*/) override {
    Answer("recover", [&] { reply = wire::ToWire(state_.recovery); });
  }

  void rebalance(std::vector<wire::ShardMove>& reply, const wire::Call& /*call*/,
                 const wire::RebalanceStep& step) override {
    Answer("rebalance", [&] {
      if (!step.dry_run && !state_.moves.empty()) state_.moves.front().started = true;
      reply = wire::ToWire(state_.moves);
      if (!step.dry_run && !state_.moves.empty()) state_.moves.erase(state_.moves.begin());
    });
  }

  void setDraining(const wire::Call& /*call*/, const std::string& /*node*/,
                   bool /*draining*/) override {
    Answer("setDraining", [] {});
  }

  void removeNode(const wire::Call& /*call*/, const std::string& /*node*/) override {
    Answer("removeNode", [] {});
  }

  // A shard has two stretches. Shard 2 has one copy, and that of shard 5 on "n9" differs.
  void verifyShard(wire::VerifiedStretch& reply, const wire::Call& /*call*/, int32_t shard,
                   const std::string& resume_at) override {
    Answer("verifyShard", [&] {
      RequirePrimary(shard);
      VerifiedStretch stretch = {.rows = 10, .copies = shard == 2 ? 1U : 2U};
      if (resume_at.empty()) stretch.next = "half";
      if (!resume_at.empty() && shard == 5) stretch.mismatches.push_back({5, "n2", "n9", "t"});
      reply = wire::ToWire(stretch);
    });
  }

 private:
  void Answer(const std::string& method, absl::FunctionRef<void()> act) {
    const MutexLock lock(state_.mutex);
    ++state_.calls[{index_, method}];
    const Fault fault = state_.script ? state_.script(index_, method) : Fault();
    for (const uint64_t script = state_.scripts; fault.stalls && state_.scripts == script;) {
      state_.script_replaced.Wait(state_.mutex);
    }
    if (fault.error.ok() || fault.acts) act();
    ThrowUnlessOk(fault.error);
  }

  void RequirePrimary(uint32_t shard) const {
    if (state_.routes.primaries[shard] == index_) return;
    ThrowUnlessOk(absl::UnavailableError("not the primary"));
  }

  std::span<const Key> OwnKeys(const std::string& bytes) const {
    const std::span<const Key> keys = *wire::Unpack<Key>(bytes, "keys");
    for (const Key key : keys) RequirePrimary(FakeShardOf(key));
    return keys;
  }

  int64_t RowsIn(uint32_t shard) const {
    RequirePrimary(shard);
    return std::count_if(state_.rows.begin(), state_.rows.end(),
                         [&](const auto& row) { return FakeShardOf(row.first) == shard; });
  }

  void AcceptAll() {
    for (;;) {
      UniqueFd fd(accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!fd.valid()) return;
      const MutexLock lock(state_.mutex);
      sockets_.insert(fd.get());
      threads_.emplace_back([this, channel = wire::Channel(std::move(fd))] {
        Serve(channel);
        const MutexLock ending(state_.mutex);
        sockets_.erase(channel.socket->fd());
      });
    }
  }

  void Serve(const wire::Channel& channel) {
    wire::HotrowProcessor processor(std::shared_ptr<Node>(this, [](Node*) {}));
    channel.socket->set_deadline(Deadline::After(std::chrono::minutes(5)));
    try {
      while (channel.socket->AwaitFrame()) {
        channel.BeginFrame();
        processor.process(channel.protocol, channel.protocol, nullptr);
      }
    } catch (const apache::thrift::TException&) {
      return;  // The client has given up.
    }
  }

  State& state_;
  const size_t index_;
  const Listener listener_ = Listener::Open({"127.0.0.1", 0}).value();
  std::set<int> sockets_;  // Under the state's mutex.
  std::list<std::thread> threads_;
  std::thread acceptor_;
};

FakeCluster::FakeCluster(size_t nodes, bool clustered) : state_(std::make_unique<State>()) {
  const MutexLock lock(state_->mutex);
  state_->clustered = clustered;
  for (size_t i = 0; i < nodes; ++i) {
    nodes_.push_back(std::make_unique<Node>(*state_, i));
    state_->routes.nodes.push_back({"n" + std::to_string(i), address(i), /*holds_shards=*/true});
  }
  for (uint32_t shard = 0; shard < kShards; ++shard) {
    state_->routes.primaries.push_back(clustered ? shard % nodes : 0);
  }
}

FakeCluster::~FakeCluster() { SetScript(nullptr); }

std::string FakeCluster::address(size_t node) const { return nodes_[node]->address(); }

void FakeCluster::SetScript(Script script) {
  const MutexLock lock(state_->mutex);
  state_->script = std::move(script);
  ++state_->scripts;
  state_->script_replaced.NotifyAll();
}

void FakeCluster::ChangeRoutes(const std::function<void(Routes&)>& change) {
  const MutexLock lock(state_->mutex);
  state_->clustered = true;
  ++state_->routes.version;
  change(state_->routes);
}

void FakeCluster::MoveShards(size_t from, size_t to) {
  ChangeRoutes([&](Routes& routes) {
    std::replace(routes.primaries.begin(), routes.primaries.end(), from, to);
    routes.nodes[from].holds_shards = false;
    routes.nodes[to].holds_shards = true;
  });
}

void FakeCluster::FreezeRoutes(size_t node) {
  const MutexLock lock(state_->mutex);
  state_->frozen_routes[node] = state_->routes;
}

void FakeCluster::ExpireIds(size_t node) {
  const MutexLock lock(state_->mutex);
  state_->oldest_id[node] = state_->ids + 1;
}

void FakeCluster::PlanMoves(std::vector<ShardMove> moves) {
  const MutexLock lock(state_->mutex);
  state_->moves = std::move(moves);
}

void FakeCluster::SetAnswers(StoreStatus status, Recovery recovery) {
  const MutexLock lock(state_->mutex);
  state_->status = std::move(status);
  state_->recovery = std::move(recovery);
}

void FakeCluster::HangUp(size_t node) { nodes_[node]->HangUp(); }
void FakeCluster::Kill(size_t node) { nodes_[node]->Kill(); }

int FakeCluster::Calls(size_t node, std::string_view method) const {
  const MutexLock lock(state_->mutex);
  return state_->calls[{node, std::string(method)}];
}

int FakeCluster::Connections(size_t node) const { return nodes_[node]->connections(); }

}  // namespace hotrow::test
