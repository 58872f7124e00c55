#ifndef HOTROW_CLIENT_FOLLOWED_TABLE_H_
#define HOTROW_CLIENT_FOLLOWED_TABLE_H_

#include <atomic>
#include <memory>
#include <type_traits>

#include "client/session.h"
#include "common/status_macros.h"

namespace hotrow::internal {

// A table, and in turn each that takes its place with rows of the same kind, as by a restore.
// Thread-safe, and without a lock, so that it works after a fork.
class FollowedTable {
 public:
  explicit FollowedTable(TableInfo info) : first_{std::move(info)} {}
  ~FollowedTable();
  FollowedTable(const FollowedTable&) = delete;
  FollowedTable& operator=(const FollowedTable&) = delete;

  // The references stay valid for as long as this does.
  const TableInfo& first() const { return first_.info; }
  const TableInfo& now() const { return latest_.load(std::memory_order_acquire)->info; }

  // Whether `named`, which has this table's name now, has taken the place of now().
  bool IsSucceededBy(const TableInfo& named) const;
  // Makes it now(), if so.
  void Adopt(const TableInfo& named);

  // For when the store has said that `gone`, which came from now(), is no more. Returns whether
  // now() is another.
  absl::StatusOr<bool> MoveOn(const TableInfo& gone, const Session::Call& call);

  // Returns what `attempt` does with the table, and repeats it if that has been replaced.
  template <typename Attempt>
  std::invoke_result_t<Attempt, const TableInfo&> With(const Session::Call& call, Attempt attempt) {
    for (;;) {
      const TableInfo& table = now();
      auto result = attempt(table);
      if (!IsGone(result)) return result;
      HOTROW_ASSIGN_OR_RETURN(const bool moved, MoveOn(table, call));
      if (!moved) return result;
    }
  }

 private:
  struct Link {
    TableInfo info;
    const Link* earlier = nullptr;
  };

  static bool Succeeds(const TableInfo& named, const Link* latest);
  static bool IsGone(const absl::Status& status) { return absl::IsNotFound(status); }
  template <typename T>
  static bool IsGone(const absl::StatusOr<T>& result) {
    return IsGone(result.status());
  }

  const Link first_;
  std::atomic<const Link*> latest_{&first_};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_FOLLOWED_TABLE_H_
