#include "server/cluster/moves.h"

#include <algorithm>

#include "server/cluster/decisions.h"

namespace hotrow::cluster {
namespace {

bool SameNodes(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return std::is_permutation(a.begin(), a.end(), b.begin(), b.end());
}

std::vector<std::string> MemberNames(const ShardRecord& record) {
  std::vector<std::string> names;
  for (const Member& member : record.members) names.push_back(member.node);
  return names;
}

bool Receives(const ShardMove& move, const std::string& node) {
  return std::ranges::count(move.to, node) != 0 && std::ranges::count(move.from, node) == 0;
}

bool Copies(const ShardMove& move) {
  return std::ranges::any_of(move.to,
                             [&](const std::string& node) { return Receives(move, node); });
}

}  // namespace

const Finding* StuckCopies::Stopping(const ShardMove& move) const {
  if (const auto sender = by_shard.find(move.shard); move.started && sender != by_shard.end()) {
    return &sender->second;
  }
  for (const auto& [node, finding] : by_receiver) {
    if (Receives(move, node)) return &finding;
  }
  return nullptr;
}

std::vector<ShardMove> MovesTowards(const Layout& layout, const ClusterMap& map) {
  std::vector<ShardMove> moves;
  for (uint32_t shard = 0; shard < layout.size(); ++shard) {
    const ShardRecord& record = map.shards[shard];
    const bool started =
        SameNodes(layout[shard], record.target) && layout[shard][0] == record.target[0];
    if (!started || !IsInPlace(record))
      moves.push_back({shard, MemberNames(record), layout[shard], started});
  }
  return moves;
}

bool StartMoves(std::vector<ShardMove>& moves, const StuckCopies& stuck, uint64_t bytes_per_s,
                ClusterMap& map) {
  const auto at_once = static_cast<ptrdiff_t>(bytes_per_s != 0 ? 1 : 2 * map.nodes.size());
  const auto can_copy = [&](const ShardMove& m) {
    return Copies(m) && stuck.Stopping(m) == nullptr;
  };
  ptrdiff_t running =
      std::ranges::count_if(moves, [&](const auto& m) { return m.started && can_copy(m); });
  const bool copies_left =
      std::ranges::any_of(moves, [&](const auto& m) { return !m.started && can_copy(m); });
  bool edited = false;
  for (ShardMove& move : moves) {
    ShardRecord& record = map.shards[move.shard];
    if (move.started) {
      // Running the command again changes the pace of a move, but not that of a repair.
      if (!Copies(move) || record.members.size() < map.settings.replicas) continue;
    } else if (Copies(move)) {
      if (!can_copy(move) || running >= at_once) continue;
      ++running;
    } else if (copies_left) {
      continue;
    }
    const ShardRecord before = record;
    record.target = move.to;
    record.copy_bytes_per_s = Copies(move) ? bytes_per_s : 0;
    move.started = true;
    edited |= record != before;
  }
  return edited;
}

}  // namespace hotrow::cluster
