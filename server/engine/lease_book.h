#ifndef HOTROW_SERVER_ENGINE_LEASE_BOOK_H_
#define HOTROW_SERVER_ENGINE_LEASE_BOOK_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/storage/log_record.h"

namespace hotrow::engine {

// One shard's write leases, and the last few that were lost. It is a part of the shard's ledger,
// and knows no time. No two leases that are held share a table. It never changes.
class LeaseBook {
 public:
  using Ptr = std::shared_ptr<const LeaseBook>;

  static constexpr size_t kMostHeld = 256;
  // Those of a lease that has lapsed may have been dropped since.
  static constexpr size_t kMostTables = 2 * size_t{kMaxTables};
  static constexpr size_t kMostLost = 16;

  // Null if the bytes do not begin with one.
  static Ptr Decode(Decoder& decoder);
  void Encode(std::string& bytes) const;

  // The book after a lease has been taken or lost.
  Ptr With(const storage::LeasePtr& lease) const;

  const std::vector<storage::LeasePtr>& held() const { return held_; }
  size_t memory_bytes() const;
  uint64_t highest_token() const;

  // Each is null if there is none.
  const storage::LoggedLease* FindHeld(uint64_t token) const;
  const storage::LoggedLease* FindLost(uint64_t token) const;
  const storage::LoggedLease* HolderOf(uint64_t generation) const;

  // Whether the token may be that of a lost lease which has been forgotten.
  bool MayHaveForgotten(uint64_t token) const { return token <= forgotten_through_; }

  // Why the token, which is not held, is of no use.
  absl::Status Loss(uint64_t token) const;

 private:
  uint64_t forgotten_through_ = 0;
  std::vector<storage::LeasePtr> held_;
  std::vector<storage::LeasePtr> lost_;  // The oldest first.
};

bool Covers(const storage::LoggedLease& lease, uint64_t generation);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_LEASE_BOOK_H_
