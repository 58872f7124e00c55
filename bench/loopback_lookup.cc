// Lookups from a server on this machine, without a worker cache.

#include <fmt/core.h>
#include <hiredis/hiredis.h>

#include <cstring>
#include <iostream>
#include <memory>
#include <thread>

#include "bench/benchmarks.h"
#include "bench/gather.h"
#include "bench/loopback_pair.h"
#include "bench/serving.h"
#include "bench/workload.h"
#include "common/endpoint.h"
#include "common/mapped_memory.h"
#include "common/net/listener.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

// A Redis or Valkey server without persistence, and one hiredis connection to it.
class RespPeer {
 public:
  RespPeer(const std::string& program, const std::string& directory)
      : port_(test::FreePort()),
        server_({program, "--bind", "127.0.0.1", "--port", std::to_string(port_), "--save", "",
                 "--appendonly", "no", "--dir", directory}) {
    while (context_ == nullptr || context_->err != 0) {
      if (!server_.Running()) throw std::runtime_error(program + " stopped: " + server_.out());
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      context_.reset(redisConnect("127.0.0.1", port_));
    }
    context_->reader->maxbuf = 0;  // Keeps the reply buffer from one call to the next.
  }

  void Write(std::span<const Key> keys, std::span<const float> rows) {
    Begin("MSET");
    for (size_t i = 0; i < keys.size(); ++i) {
      Add(&keys[i], sizeof(Key));
      Add(&rows[i * kDim], kRowBytes);
    }
    Send();
  }

  void Lookup(std::span<const Key> keys, std::span<float> rows) {
    Begin("MGET");
    for (const Key& key : keys) Add(&key, sizeof key);
    const Reply reply = Send();
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i >= reply->elements || reply->element[i]->len != kRowBytes) {
        throw std::runtime_error("MGET lacks a row");
      }
      memcpy(&rows[i * kDim], reply->element[i]->str, kRowBytes);
    }
  }

 private:
  using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

  void Begin(std::string_view command) {
    arguments_.clear();
    lengths_.clear();
    Add(command.data(), command.size());
  }

  void Add(const void* data, size_t bytes) {
    arguments_.push_back(static_cast<const char*>(data));
    lengths_.push_back(bytes);
  }

  Reply Send() {
    void* const raw = redisCommandArgv(context_.get(), static_cast<int>(arguments_.size()),
                                       arguments_.data(), lengths_.data());
    Reply reply(static_cast<redisReply*>(raw), freeReplyObject);
    if (reply == nullptr) throw std::runtime_error(context_->errstr);
    if (reply->type == REDIS_REPLY_ERROR) throw std::runtime_error(reply->str);
    return reply;
  }

  const uint16_t port_;
  test::Process server_;
  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
  std::vector<const char*> arguments_;
  std::vector<size_t> lengths_;
};

// No index and no protocol: a thread that answers keys with rows from known positions, over one
// blocking TCP connection.
class BareTcp {
 public:
  BareTcp(size_t rows, size_t batch) : rows_(Checked(MappedMemory::Create(rows * kRowBytes))) {
    auto* const stored = reinterpret_cast<float*>(rows_.data());
    for (size_t row = 0; row < rows; ++row) MakeRow(KeyOfRow(row), 0, stored + row * kDim);
    thread_ = std::thread([this, stored, batch] {
      std::vector<Key> keys(batch);
      std::vector<float> reply(batch * kDim);
      while (recv(ends_.server.get(), keys.data(), batch * sizeof(Key), MSG_WAITALL) > 0) {
        GatherRows(stored, kDim, keys, reply);
        send(ends_.server.get(), reply.data(), batch * kRowBytes, MSG_NOSIGNAL);
      }
    });
  }
  ~BareTcp() {
    shutdown(ends_.client.get(), SHUT_RDWR);
    thread_.join();
  }

  void Lookup(std::span<const Key> keys, std::span<float> rows) const {
    send(ends_.client.get(), keys.data(), keys.size_bytes(), MSG_NOSIGNAL);
    recv(ends_.client.get(), rows.data(), rows.size_bytes(), MSG_WAITALL);
  }

 private:
  const MappedMemory rows_;
  const LoopbackPair ends_;
  std::thread thread_;
};

// "7.0.15", or nothing if the program is not installed.
std::optional<std::string> VersionOf(const std::string& program) {
  try {
    test::Process process({program, "--version"});
    process.Wait();
    const std::string text = process.out();
    const size_t at = text.find("v=") + 2;
    return text.substr(at, text.find(' ', at) - at);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace

Results LoopbackLookup(size_t shrink) {
  const size_t rows = 2'000'000 / shrink;
  const test::TempDir directory;
  test::ServerProcess server(directory / "hotrow", {"--memory", "1GiB"});
  const Store store = Checked(Store::Open(server.target()));
  const Table table = Checked(store.CreateTable("t", {.dim = kDim}));
  LoadRows(rows, Assigner(table));
  Check(store.Flush());
  WaitUntilIdle(store);

  std::vector<Comparison> comparisons;
  std::vector<LookupFn> contenders = {Reader(table)};
  for (const auto& [name, program] :
       {std::pair("Redis", "redis-server"), std::pair("Valkey", "valkey-server")}) {
    const std::optional<std::string> version = VersionOf(program);
    if (!version) {
      std::cerr << program << " is not installed, and is left out\n";
      continue;
    }
    const auto peer = std::make_shared<RespPeer>(program, directory.path());
    LoadRows(rows, [&](auto keys, auto values) { peer->Write(keys, values); });
    contenders.emplace_back([peer](auto keys, auto out) { peer->Lookup(keys, out); });
    comparisons.push_back({.work = "loopback lookup",
                           .peer = fmt::format("{} {} MGET", name, *version),
                           .target_ratio = 10});
  }

  constexpr size_t kBatch = 1024;
  const BareTcp bare(rows, kBatch);
  contenders.emplace_back([&](auto keys, auto out) { bare.Lookup(keys, out); });
  comparisons.push_back({.work = "loopback lookup",
                         .peer = "bare blocking TCP, known positions",
                         .target_ratio = 0.7});

  std::vector<std::vector<double>> calls;
  const std::vector<double> rates = RaceLookups(
      {.rows = rows, .batch = kBatch, .round = Seconds(1.0) / shrink, .calls = &calls}, contenders);
  for (size_t i = 0; i < comparisons.size(); ++i) {
    comparisons[i].hotrow_keys_per_s = rates[0];
    comparisons[i].peer_keys_per_s = rates[i + 1];
  }
  Results results = {comparisons};
  for (size_t i = 0; i + 1 < comparisons.size(); ++i) {
    const double ours = Percentile(calls[0], 99);
    const double theirs = Percentile(calls[i + 1], 99);
    results.measurements.push_back({"loopback lookup: p99 over that of " + comparisons[i].peer,
                                    ours / theirs, 0.2,
                                    fmt::format("{:.0f} and {:.0f} us", ours * 1e6, theirs * 1e6)});
  }
  return results;
}

}  // namespace hotrow::bench
