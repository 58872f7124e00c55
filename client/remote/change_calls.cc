#include "client/remote/change_calls.h"

#include <algorithm>

#include "client/remote/exchange.h"
#include "thrift/conversions.h"

namespace hotrow::internal {
namespace {

absl::StatusOr<ChangePage> CheckedPage(const wire::ChangePage& reply, const ChangePoll& poll) {
  constexpr int32_t kMostShards = 65536;
  HOTROW_ASSIGN_OR_RETURN(const auto cursors, wire::Unpack<FeedCursor>(reply.cursors, "cursors"));
  const auto answers = [](const FeedCursor& got, const FeedCursor& asked) {
    return got.shard == asked.shard && got.state != FeedCursor::State::kUnplaced &&
           got.state <= FeedCursor::State::kElsewhere;
  };
  if (reply.shards < 1 || reply.shards > kMostShards || reply.tables.size() != poll.tables.size() ||
      !std::equal(cursors.begin(), cursors.end(), poll.cursors.begin(), poll.cursors.end(),
                  answers)) {
    return absl::InternalError("malformed reply: it does not answer the poll");
  }
  ChangePage page = {static_cast<uint32_t>(reply.shards), {}, {cursors.begin(), cursors.end()}};
  for (const wire::TableChanges& table : reply.tables) {
    HOTROW_ASSIGN_OR_RETURN(const auto keys, wire::Unpack<Key>(table.keys, "keys"));
    page.tables.push_back({{keys.begin(), keys.end()}, table.dropped});
  }
  return page;
}

}  // namespace

absl::StatusOr<ChangePage> PollNode(Router& router, const ChangePoll& poll, Deadline deadline) {
  const TopologyPtr topology = router.topology();
  const std::vector<uint32_t>& primaries = topology->routes.primaries;
  const bool routed = !poll.cursors.empty() && poll.cursors[0].shard < primaries.size();
  const PoolPtr pool =
      routed ? topology->pools[primaries[poll.cursors[0].shard]] : router.Preferred();

  std::vector<wire::TableRef> tables;
  tables.reserve(poll.tables.size());
  for (const TableInfo& table : poll.tables) tables.push_back(wire::RefTo(table));
  std::string cursors;
  wire::Pack<FeedCursor>(poll.cursors, cursors);
  const auto wait_ms = std::chrono::floor<std::chrono::milliseconds>(poll.wait).count();
  wire::ChangePage reply;
  Exchange exchange(*pool, deadline);
  exchange.Send(
      [&](wire::HotrowClient& client, const wire::Call& call) {
        client.send_pollChanges(call, tables, cursors, static_cast<int32_t>(wait_ms));
      },
      deadline, nullptr);
  exchange.Receive([&](wire::HotrowClient& client) { client.recv_pollChanges(reply); });
  absl::StatusOr<ChangePage> page =
      exchange.status().ok() ? CheckedPage(reply, poll) : exchange.status();

  if (!page.ok() || exchange.server_may_have_restarted()) router.BecomeUnsure();
  if (!page.ok() && !routed) router.PassOver(pool);
  return page;
}

std::vector<std::vector<uint32_t>> ShardsByPrimary(const Routes& routes) {
  std::vector<std::vector<uint32_t>> groups(routes.nodes.size());
  for (uint32_t shard = 0; shard < routes.primaries.size(); ++shard) {
    groups[routes.primaries[shard]].push_back(shard);
  }
  return groups;
}

}  // namespace hotrow::internal
