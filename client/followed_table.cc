#include "client/followed_table.h"

#include "common/catalog.h"

namespace hotrow::internal {

FollowedTable::~FollowedTable() {
  for (const Link* link = latest_; link != &first_;) delete std::exchange(link, link->earlier);
}

// A node that is behind may give one that has been left already.
bool FollowedTable::Succeeds(const TableInfo& named, const Link* latest) {
  for (const Link* link = latest; link != nullptr; link = link->earlier) {
    if (link->info.generation == named.generation) return false;
  }
  return AreOfOneLine(named, latest->info);
}

bool FollowedTable::IsSucceededBy(const TableInfo& named) const { return Succeeds(named, latest_); }

void FollowedTable::Adopt(const TableInfo& named) {
  auto next = std::make_unique<Link>(Link{named, latest_});
  while (Succeeds(named, next->earlier)) {
    const Link* expected = next->earlier;
    if (latest_.compare_exchange_strong(expected, next.get())) {
      [[maybe_unused]] const Link* const owned_by_latest = next.release();
      return;
    }
    next->earlier = expected;
  }
}

absl::StatusOr<bool> FollowedTable::MoveOn(const TableInfo& gone, const Session::Call& call) {
  if (&now() != &gone) return true;
  const absl::StatusOr<TableInfo> named = call.backend().GetTable(gone.name, call.deadline());
  if (!named.ok() && !absl::IsNotFound(named.status())) return named.status();
  if (named.ok()) Adopt(*named);
  return &now() != &gone;
}

}  // namespace hotrow::internal
