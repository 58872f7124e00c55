#include "client/train/key_routes.h"

namespace hotrow::internal {

void AppendRuns(std::span<const uint32_t> table_ends, std::span<const uint32_t> widths,
                float* start, std::vector<PackedRun>& runs) {
  LayOutShare(table_ends, widths, [&](uint32_t table, uint32_t begin, uint32_t end, size_t at) {
    runs.push_back({end - begin, widths[table], start + at});
  });
}

KeyRoutes::KeyRoutes(KeysByOwner sorted, uint32_t ranks)
    : keys_(std::move(sorted.keys)),
      table_ends_(std::move(sorted.ends)),
      tables_(table_ends_.size() / ranks) {
  for (uint32_t rank = 0, first = 0; rank < ranks; ++rank) {
    firsts_.push_back(first);
    for (uint32_t& end : std::span(table_ends_).subspan(rank * tables_, tables_)) end -= first;
    first += TableEndsOf(rank).back();
  }
}

std::vector<PackedRun> KeyRoutes::Runs(std::span<float* const> starts,
                                       std::span<const uint32_t> widths) const {
  std::vector<PackedRun> runs;
  for (uint32_t rank = 0; rank < starts.size(); ++rank) {
    AppendRuns(TableEndsOf(rank), widths, starts[rank], runs);
  }
  return runs;
}

}  // namespace hotrow::internal
