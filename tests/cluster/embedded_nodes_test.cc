// Whole nodes in one process, where sanitizers see them.

#include "tests/cluster/embedded_nodes.h"

#include <thrift/protocol/TBinaryProtocol.h>
#include <thrift/transport/TBufferTransports.h>

#include "common/codec.h"
#include "server/cluster/map_json.h"
#include "server/service/peer_conversions.h"
#include "server/storage/log_record.h"
#include "tests/cluster/cluster_checks.h"
#include "tests/cluster/counting_load.h"
#include "tests/support/raw_socket.h"
#include "thrift/conversions.h"
#include "wire/Peer.h"

namespace hotrow::test {
namespace {

namespace peer = wire::peer;
using apache::thrift::protocol::TBinaryProtocol;
using apache::thrift::transport::TMemoryBuffer;

std::string FrameOf(const peer::Request& request) {
  const auto buffer = std::make_shared<TMemoryBuffer>();
  peer::PeerClient(std::make_shared<TBinaryProtocol>(buffer)).send_peerCall(request);
  return buffer->getBufferAsString();
}

absl::StatusOr<cluster::Reply> AnswerToFrame(const Address& node, const std::string& frame) {
  const RawSocket socket(node.port);
  socket.SendFrame(frame);
  const std::string answer = socket.ReceiveFrame().value_or("");
  const auto buffer = std::make_shared<TMemoryBuffer>();
  buffer->write(reinterpret_cast<const uint8_t*>(answer.data()), answer.size());
  try {
    peer::Reply reply;
    peer::PeerClient(std::make_shared<TBinaryProtocol>(buffer)).recv_peerCall(reply);
    return service::FromWire(reply);
  } catch (const wire::Failure& failure) {
    return wire::FromWire(failure);
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  }
}

// Messages from the primary of shard 0 to its backup, each right but for one thing.
class PeerMessages {
 public:
  explicit PeerMessages(const EmbeddedNodes& nodes)
      : map_(nodes.LoadMap()),
        record_{.epoch = map_->shards[0].epoch},
        backup_(Must(Address::Parse(map_->nodes.at(map_->shards[0].members[1].node).address))) {
    const cluster::Reply reply = Must(AnswerToFrame(backup_, FrameOf(With(cluster::Survey{}))));
    last_ = std::get<cluster::SurveyReply>(reply.body).replicas[0].last;
  }

  void SendBadHeads() const {
    peer::Request request = With(cluster::Survey{});
    request.protocol = -1;
    ExpectRefusal(request, "protocol version");
    request = With(cluster::Survey{});
    request.sender.cluster_id ^= 2;
    ExpectRefusal(request, "this is node");
    request = With(cluster::Survey{});
    request.to = "nobody";
    ExpectRefusal(request, "this is node");
    request = With(cluster::Survey{});
    request.__isset.survey = false;
    ExpectRefusal(request, "kind of request");

    const std::string frame = FrameOf(WithEntry("writes"));
    for (size_t size = 1; size < frame.size(); size += 23) {
      EXPECT_FALSE(AnswerToFrame(backup_, frame.substr(0, size)).ok());
    }
  }

  void SendBadHeartbeats() const {
    peer::Request request = With(cluster::Heartbeat{{kNoSuchShard}});
    const cluster::Reply reply = Must(AnswerToFrame(backup_, FrameOf(request)));
    EXPECT_EQ(std::get<cluster::HeartbeatReply>(reply.body).granted, std::vector<uint8_t>{0});
    request.heartbeat.leases.pop_back();
    ExpectRefusal(request, "malformed");
    request = With(cluster::Heartbeat{});
    for (const std::string& text : {std::string("{}"), std::string(100'000, '[')}) {
      request.heartbeat.map_json = text;
      ExpectRefusal(request, "map");
    }

    // It has no way to say so, but must not take this map.
    auto shorter = std::make_shared<cluster::ClusterMap>(*map_);
    shorter->version += 1000;
    shorter->shards.resize(shorter->settings.shards = 1);
    const auto answer = AnswerToFrame(backup_, FrameOf(With(cluster::Heartbeat{{}, shorter})));
    EXPECT_LT(Must(answer).from.map_version, shorter->version);
  }

  void SendBadEntries() const {
    peer::Request request = WithEntry("");
    request.entries.push_back(request.entries[0]);
    ExpectRefusal(request, "malformed");
    request.entries[1].record = BytesOf(kNoSuchShard);
    ExpectRefusal(request, "malformed");
    request.entries[1].record = "short";
    ExpectRefusal(request, "malformed");
    for (const char filler : {'\1', '\xff'}) {
      ExpectRefusal(WithEntry(std::string(200, filler)), "malformed");
    }

    const std::vector<Key> keys = {0};
    const std::vector<float> narrow_row = {1};
    std::string writes;
    storage::AppendWrite({.parts = {{map_->tables->at(0).generation, 1, keys, narrow_row}}},
                         writes);
    ExpectRefusal(WithEntry(writes), "malformed");
  }

  void SendBadCopiesAndDigests() const {
    peer::Request request = With(cluster::Copy{.record = record_});
    for (const int kind : {-1, 5}) {
      request.copy.kind = static_cast<int8_t>(kind);
      ExpectRefusal(request, "malformed");
    }
    ExpectRefusal(With(cluster::Copy{.record = kNoSuchShard}), "shard");
    ExpectRefusal(With(cluster::Copy{record_, cluster::Copy::Kind::kErase, 1, 1000}), "shard 0");
    ExpectRefusal(With(cluster::Digest{kNoSuchShard}), "shard");
    ExpectRefusal(With(cluster::Digest{record_, {}}), "shard 0");
    request = With(cluster::Digest{record_, last_});
    request.digest.cursor = "short";
    ExpectRefusal(request, "malformed");
  }

 private:
  static constexpr cluster::ShardEpoch kNoSuchShard = {.shard = cluster::Shard{UINT32_MAX}};

  peer::Request With(decltype(cluster::Request::body) body) const {
    const std::vector<cluster::Member>& members = map_->shards[0].members;
    return service::ToWire(
        {{map_->id, members[0], map_->version}, members[1].node, std::move(body)});
  }

  peer::Request WithEntry(std::string writes) const {
    const cluster::Position next = {record_.epoch, Next(last_.sequence)};
    return With(cluster::Append{{{record_, last_, next, storage::Share(std::move(writes))}}});
  }

  void ExpectRefusal(const peer::Request& request, const std::string& text) const {
    const absl::Status status = AnswerToFrame(backup_, FrameOf(request)).status();
    EXPECT_FALSE(status.ok() || absl::IsUnknown(status)) << status << ", wanted: " << text;
    EXPECT_THAT(status.ToString(), ::testing::HasSubstr(text));
  }

  const cluster::MapPtr map_;
  const cluster::ShardEpoch record_;
  const Address backup_;
  cluster::Position last_;
};

TEST(EmbeddedNodes, CountRightlyWhileOneRestartsAndAnotherJoins) {
  EmbeddedNodes nodes(2);
  const Store store = OpenPatiently(nodes.target());
  AwaitRest(store);
  CountingLoad load(nodes.target(), 4000, /*seed=*/1);
  load.AwaitProgress();

  ASSERT_OK(nodes.Stop(0));
  load.AwaitProgress();
  nodes.Start(0);
  nodes.Start(2);
  EXPECT_GT(Must(Must(store.GetCluster()).Rebalance()).replicas_copied, 0U);
  ExpectReplicasAgree(store);
  load.Finish();
}

TEST(EmbeddedNodes, RefuseMalformedMessagesAndAreNoneTheWorse) {
  const EmbeddedNodes nodes(2);
  const Store store = OpenPatiently(nodes.target());
  const Table table = Must(store.CreateTable("t", {.dim = 2}));
  const std::vector<Key> keys = FirstKeys(100);
  std::vector<float> rows(2 * keys.size(), 1);
  AwaitRest(store);
  ASSERT_OK(table.Assign(keys, rows));

  const PeerMessages messages(nodes);
  messages.SendBadHeads();
  messages.SendBadHeartbeats();
  messages.SendBadEntries();
  messages.SendBadCopiesAndDigests();

  EXPECT_EQ(Must(table.Lookup(keys)), rows);
  rows.assign(rows.size(), 2);
  ASSERT_OK(table.Assign(keys, rows));
  EXPECT_EQ(Must(table.Lookup(keys)), rows);
  ExpectReplicasAgree(store);
}

}  // namespace
}  // namespace hotrow::test
