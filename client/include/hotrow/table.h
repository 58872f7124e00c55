#ifndef HOTROW_TABLE_H_
#define HOTROW_TABLE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/cache.h"
#include "hotrow/call_options.h"
#include "hotrow/key.h"
#include "hotrow/table_spec.h"

namespace hotrow {

namespace internal {
class FollowedTable;
class Session;
}  // namespace internal

struct PushOptions {
  std::optional<double> lr;        // For this push only. Unset: the table's.
  std::optional<Seconds> timeout;  // Unset: the store's.
};

struct ScanOptions {
  bool state = false;              // Whether batches carry the optimizer state.
  std::optional<Seconds> timeout;  // For each batch. Unset: the store's.
};

// Valid only during the call that receives it.
struct ScanBatch {
  std::span<const Key> keys;
  std::span<const float> rows;
  std::span<const float> state;
};

// A scan that its caller drives. See Table::ScanNext.
struct ScanCursor {
  // The last batch, which the caller may move away.
  std::vector<Key> keys;
  std::vector<float> rows;
  std::vector<float> state;

  std::optional<uint64_t> position = 0;    // Unset at the end.
  std::shared_ptr<const TableInfo> table;  // The generation that the scan began on.
};

// One embedding table of a Store.
//
// `rows` and `gradients` hold dim() floats per key, and `state` holds state_dim(), row after row,
// whatever the table's dtype. A call may have any number of keys. Each row is read and written
// atomically; a call as a whole is not. A write with a NaN, an infinity or a value that the dtype
// cannot hold is refused before anything is applied, and OutcomeOf tells whether a failed write may
// have happened.
//
// A cheap handle: copies refer to the same table. Thread-safe. After a restore or a replacing
// import the handle goes on with the new rows, if their dim, dtype and optimizer are the same. A
// call that overlaps the switch works on the old rows or on the new ones alone. Calls fail once the
// table has been dropped, even if another has taken its name.
class Table {
 public:
  const std::string& name() const { return info_->name; }
  uint32_t dim() const { return info_->spec.dim; }
  uint32_t state_dim() const { return info_->spec.state_dim(); }
  // As of when this handle was made. Pushes always use the table's current learning rate.
  const TableInfo& info() const { return *info_; }

  // An unknown key gives its initial row and is not stored.
  absl::Status Lookup(std::span<const Key> keys, std::span<float> rows,
                      const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<float>> Lookup(std::span<const Key> keys,
                                            const CallOptions& options = {}) const;
  absl::Status LookupWithState(std::span<const Key> keys, std::span<float> rows,
                               std::span<float> state, const CallOptions& options = {}) const;

  // 1 for each key that is stored, 0 for the others.
  absl::StatusOr<std::vector<uint8_t>> Contains(std::span<const Key> keys,
                                                const CallOptions& options = {}) const;

  // Sets the rows, and keeps their optimizer state. Of duplicate keys the last wins.
  absl::Status Assign(std::span<const Key> keys, std::span<const float> rows,
                      const CallOptions& options = {}) const;
  absl::Status AssignWithState(std::span<const Key> keys, std::span<const float> rows,
                               std::span<const float> state, const CallOptions& options = {}) const;

  // Sums the gradients of duplicate keys, in order, then takes one optimizer step per row.
  absl::Status Push(std::span<const Key> keys, std::span<const float> gradients,
                    const PushOptions& options = {}) const;

  // Removes the rows with their state. Unknown keys are ignored.
  absl::Status Erase(std::span<const Key> keys, const CallOptions& options = {}) const;

  // Exact. It reads the whole table; Store::GetStatus has a quick estimate.
  absl::StatusOr<uint64_t> Count(const CallOptions& options = {}) const;

  // Hands every row to `visit`, in batches and in no useful order, and stops at its first error.
  // A row that exists throughout is visited exactly once, whatever is written meanwhile. If the
  // table is replaced meanwhile, it fails with NotFound.
  absl::Status Scan(const std::function<absl::Status(const ScanBatch&)>& visit,
                    const ScanOptions& options = {}) const;

  // Puts the next batch of such a scan in `cursor`, or returns false if there is none. A call that
  // fails can be repeated.
  absl::StatusOr<bool> ScanNext(ScanCursor& cursor, const ScanOptions& options = {}) const;

  absl::StatusOr<Cache> CreateCache(const CacheOptions& options = {}) const;

 private:
  friend class Store;
  Table(std::shared_ptr<internal::Session> session, TableInfo info);

  std::shared_ptr<internal::Session> session_;
  std::shared_ptr<internal::FollowedTable> table_;
  const TableInfo* info_;  // Its first.
};

}  // namespace hotrow

#endif  // HOTROW_TABLE_H_
