#include "server/cluster/etcd_map_store.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <latch>
#include <thread>

#include "common/deadline.h"
#include "server/cluster/etcd_client.h"
#include "server/cluster/map_json.h"
#include "tests/cluster/sample_map.h"
#include "tests/support/etcd_process.h"
#include "tests/support/stall_free_clock.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::cluster {
namespace {

using std::chrono::milliseconds;
using test::Fails;
using test::Must;
using test::SampleMap;

ClusterMap Successor(ClusterMap map) {
  ++map.version;
  map.shards[0].epoch = Next(map.shards[0].epoch);
  return map;
}

ClusterMap WithTables(const ClusterMap& map, std::vector<TableInfo> tables) {
  ClusterMap next = Successor(map);
  next.tables = std::make_shared<std::vector<TableInfo>>(std::move(tables));
  next.tables_version = next.version;
  return next;
}

// A loopback port that is ours, and refuses connections.
class DeadEndpoint {
 public:
  DeadEndpoint() {
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    EXPECT_TRUE(bind(fd_.get(), generic, length) == 0 &&
                getsockname(fd_.get(), generic, &length) == 0);
    url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  }
  const std::string& url() const { return url_; }

 private:
  const UniqueFd fd_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string url_;
};

class EtcdMapStoreTest : public ::testing::Test {
 protected:
  std::unique_ptr<MapStore> Open() { return OpenEtcdMapStore({etcd_.url()}, "c"); }

  // Whether a newcomer, and the store that has seen earlier maps, both read `map`.
  bool Stored(const ClusterMap& map) {
    const std::string text = EncodeMap(map);
    const auto reads = [&](MapStore& store) {
      const MapPtr read = Must(store.Load());
      return read != nullptr && EncodeMap(*read) == text;
    };
    return reads(*Open()) && reads(*store_);
  }

  EtcdReply TableKeys() {
    return Must(client_.Run({.reads = {{"/hotrow/c/tables/", "/hotrow/c/tables0"}}}));
  }

  size_t TableKeysJustWritten() {
    const EtcdReply reply = TableKeys();
    return std::count_if(reply.entries.begin(), reply.entries.end(),
                         [&](const auto& pair) { return pair.second.revision == reply.revision; });
  }

  test::TempDir dir_;
  test::EtcdProcess etcd_{dir_ / "etcd"};
  EtcdClient client_{{etcd_.url()}};
  const std::unique_ptr<MapStore> store_ = Open();
  const ClusterMap first_ = SampleMap(1, 4, 100);
};

TEST_F(EtcdMapStoreTest, SwapsOnlyFromTheStoredVersion) {
  const ClusterMap second = Successor(first_);
  const ClusterMap stranger = SampleMap(2, 4, 0);
  EXPECT_EQ(Must(store_->Load()), nullptr);
  EXPECT_FALSE(Must(store_->Swap(&first_, second)));
  EXPECT_TRUE(Must(store_->Swap(nullptr, first_)));
  EXPECT_FALSE(Must(store_->Swap(nullptr, stranger)));
  EXPECT_FALSE(Must(store_->Swap(&stranger, Successor(stranger))));
  EXPECT_TRUE(Stored(first_));
  EXPECT_TRUE(Must(Open()->Swap(&first_, second)));
  EXPECT_FALSE(Must(store_->Swap(&first_, WithTables(first_, {}))));
  EXPECT_TRUE(Stored(second));
  EXPECT_EQ(Must(OpenEtcdMapStore({etcd_.url() + "/"}, "cc")->Load()), nullptr);
}

TEST_F(EtcdMapStoreTest, ReadsAndWritesOnlyTheTablesThatChanged) {
  ASSERT_TRUE(Must(store_->Swap(nullptr, first_)));
  const MapPtr loaded = Must(store_->Load());
  EXPECT_EQ(Must(store_->Load()), loaded);

  const ClusterMap second = Successor(first_);
  ASSERT_TRUE(Must(Open()->Swap(&first_, second)));
  EXPECT_EQ(TableKeysJustWritten(), 0);
  EXPECT_EQ(Must(store_->Load())->tables, loaded->tables);

  const ClusterMap third = WithTables(second, {first_.tables->begin() + 1, first_.tables->end()});
  ASSERT_TRUE(Must(Open()->Swap(&second, third)));
  EXPECT_EQ(TableKeysJustWritten(), 1);
  EXPECT_TRUE(Stored(third));
}

TEST_F(EtcdMapStoreTest, StoresNoMapThatOthersWouldMisread) {
  constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;
  ASSERT_TRUE(Must(store_->Swap(nullptr, first_)));
  EXPECT_TRUE(Fails(store_->Swap(&first_, first_), kInvalid, "version"));
  ClusterMap next = WithTables(first_, {});
  next.tables_version = first_.tables_version;
  EXPECT_TRUE(Fails(store_->Swap(&first_, next), kInvalid, "tables"));
  next = Successor(first_);
  next.nodes.erase("a");
  EXPECT_TRUE(Fails(store_->Swap(&first_, next), kInvalid, "unknown node"));
  EXPECT_TRUE(Stored(first_));
}

TEST_F(EtcdMapStoreTest, LosesNoneOfManyRacingSwaps) {
  constexpr uint64_t kThreads = 4;
  constexpr uint64_t kSwapsEach = 8;
  const ClusterMap empty = SampleMap(1, 4, 0);
  ASSERT_TRUE(Must(store_->Swap(nullptr, empty)));
  const auto add_tables = [&](MapStore& store) {
    for (uint64_t won = 0; won < kSwapsEach;) {
      const MapPtr map = Must(store.Load());
      const auto count = static_cast<ptrdiff_t>(map->tables->size());
      ASSERT_EQ(count, map->version - empty.version);
      const auto tables = first_.tables->begin();
      won += Must(store.Swap(map.get(), WithTables(*map, {tables, tables + count + 1})));
    }
  };
  {
    std::vector<std::jthread> threads;
    for (uint64_t i = 0; i < kThreads / 2; ++i) {
      threads.emplace_back([&] { add_tables(*store_); });
      threads.emplace_back([&] { add_tables(*Open()); });
    }
  }
  EXPECT_EQ(Must(store_->Load())->tables->size(), kThreads * kSwapsEach);
}

TEST_F(EtcdMapStoreTest, CreatesTheLargestMapWholeOrNotAtAll) {
  // What an earlier cluster of this name left behind.
  ASSERT_TRUE(Must(store_->Swap(nullptr, first_)));
  ASSERT_OK(store_->Load());
  ASSERT_OK(client_.Run({.deletes = {{"/hotrow/c/version"}}}));

  const ClusterMap maps[] = {SampleMap(2, 4096, kMaxTables), SampleMap(3, 4096, kMaxTables)};
  ASSERT_GT(EncodeMap(maps[0]).size(), 3 << 19);
  bool won[2] = {};
  std::atomic<int> finished = 0;
  std::latch start(2);
  MapPtr seen;
  {
    const auto create = [&](int i) {
      start.arrive_and_wait();
      won[i] = Must(Open()->Swap(nullptr, maps[i]));
      ++finished;
    };
    const std::jthread one(create, 0);
    const std::jthread other(create, 1);
    for (bool last = false; seen == nullptr && !last;) {
      last = finished == 2;
      seen = Must(store_->Load());
    }
  }
  ASSERT_NE(won[0], won[1]);
  const ClusterMap& winner = maps[won[0] ? 0 : 1];
  EXPECT_TRUE(seen != nullptr && EncodeMap(*seen) == EncodeMap(winner));
  EXPECT_EQ(TableKeys().entries.size(), 72);

  const ClusterMap all_changed = WithTables(winner, *maps[won[0] ? 1 : 0].tables);
  ASSERT_TRUE(Must(store_->Swap(&winner, all_changed)));
  EXPECT_TRUE(Stored(all_changed));
  EXPECT_EQ(TableKeys().entries.size(), 72);
}

TEST_F(EtcdMapStoreTest, StagesEveryTableBesideAllTheModels) {
  ClusterMap before = SampleMap(1, 4096, kMaxTables);
  CatalogNotes notes;
  notes.models.push_back(
      {.name = "m",
       .live = 1,
       .versions = {{.number = 1, .metadata = {{"text", std::string(500'000, 'x')}}}}});
  before.notes = std::make_shared<CatalogNotes>(notes);
  ASSERT_TRUE(Must(store_->Swap(nullptr, before)));

  notes.stages.push_back({.id = 1, .lifetime = milliseconds(1000), .tables = *before.tables});
  for (TableInfo& table : notes.stages[0].tables) table.generation += kMaxTables;
  ClusterMap staged = WithTables(before, *before.tables);
  staged.notes = std::make_shared<CatalogNotes>(notes);
  ASSERT_TRUE(Must(store_->Swap(&before, staged)));
  EXPECT_TRUE(Stored(staged));

  ClusterMap restored = WithTables(staged, notes.stages[0].tables);
  restored.notes = before.notes;
  ASSERT_TRUE(Must(store_->Swap(&staged, restored)));
  EXPECT_TRUE(Stored(restored));
}

TEST_F(EtcdMapStoreTest, CarriesOnAfterARestartAndNoticesLostData) {
  ASSERT_TRUE(Must(store_->Swap(nullptr, first_)));
  ASSERT_TRUE(Stored(first_));
  etcd_.Kill();
  EXPECT_TRUE(Fails(store_->Load(), absl::StatusCode::kUnavailable, etcd_.url()));
  etcd_.Start();
  EXPECT_TRUE(Stored(first_));

  etcd_.Wipe();
  etcd_.Start();
  EXPECT_EQ(Must(Open()->Load()), nullptr);
  EXPECT_FALSE(Must(Open()->Swap(&first_, Successor(first_))));
  const ClusterMap same_version = SampleMap(first_.id, 4, 1);
  EXPECT_TRUE(Must(Open()->Swap(nullptr, same_version)));
  EXPECT_TRUE(Stored(same_version));
}

TEST_F(EtcdMapStoreTest, ReportsKeysThatWereTamperedWith) {
  ASSERT_TRUE(Must(store_->Swap(nullptr, first_)));
  ASSERT_OK(client_.Run({.deletes = {{TableKeys().entries.begin()->first}}}));
  EXPECT_TRUE(Fails(store_->Load(), absl::StatusCode::kDataLoss, "is missing"));
  ASSERT_OK(client_.Run({.puts = {{"/hotrow/c/map", "{"}}}));
  EXPECT_TRUE(Fails(store_->Load(), absl::StatusCode::kDataLoss, "/hotrow/c/"));
}

TEST_F(EtcdMapStoreTest, PassesOverADeadEndpointAndIgnoresProxies) {
  const DeadEndpoint dead;
  setenv("http_proxy", dead.url().c_str(), 1);
  const auto open = [&] { return OpenEtcdMapStore({dead.url(), etcd_.url()}, "c"); };
  EXPECT_TRUE(Must(open()->Swap(nullptr, first_)));
  // The first try was never sent, so the refusal is certain.
  EXPECT_FALSE(Must(open()->Swap(nullptr, first_)));
  unsetenv("http_proxy");

  etcd_.Kill();
  const absl::Status status = open()->Load().status();
  EXPECT_TRUE(Fails(status, absl::StatusCode::kUnavailable, dead.url()));
  EXPECT_TRUE(Fails(status, absl::StatusCode::kUnavailable, etcd_.url()));
}

TEST_F(EtcdMapStoreTest, PassesOverAStoppedEndpointButDoubtsWhatItWasSent) {
  const test::StallFreeClock clock;
  ASSERT_TRUE(Must(store_->Swap(nullptr, first_)));
  test::EtcdProcess stopped(dir_ / "stopped");
  stopped.process().Stop();
  const std::jthread alone([&] {
    const Deadline deadline = Deadline::After(milliseconds(4000));
    EXPECT_TRUE(Fails(OpenEtcdMapStore({stopped.url()}, "c")->Load(),
                      absl::StatusCode::kUnavailable, "timed out"));
    EXPECT_FALSE(deadline.expired());
  });

  const auto store = OpenEtcdMapStore({stopped.url(), etcd_.url()}, "c");
  EXPECT_TRUE(Fails(store->Swap(nullptr, first_), absl::StatusCode::kUnavailable, "may have made"));
  // It has stayed with the endpoint that works, or this would be in doubt too.
  EXPECT_FALSE(Must(store->Swap(nullptr, first_)));
}

TEST(EtcdClientTest, QuotesWhatEtcdSaysOfAFullQuota) {
  const test::TempDir dir;
  const test::EtcdProcess etcd(dir.path(), "", {"--quota-backend-bytes=100000"});
  EXPECT_TRUE(Fails(EtcdClient({etcd.url()}).Run({.puts = {{"key", std::string(200'000, 'x')}}}),
                    absl::StatusCode::kUnavailable, "database space exceeded"));
}

TEST(EtcdClientTest, SaysWhenAnEndpointIsNotEtcd) {
  const test::TempDir dir;
  const test::EtcdProcess etcd(dir.path());
  const absl::Status status =
      EtcdClient({"file://" + dir.path(), etcd.url() + "/elsewhere"}).Run({}).status();
  EXPECT_TRUE(Fails(status, absl::StatusCode::kUnavailable, "not an http or https URL"));
  EXPECT_TRUE(Fails(status, absl::StatusCode::kUnavailable, "HTTP 404"));
}

}  // namespace
}  // namespace hotrow::cluster
