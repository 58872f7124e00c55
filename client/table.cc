#include "hotrow/table.h"

#include <algorithm>

#include "client/cache/worker_cache.h"
#include "client/followed_table.h"
#include "client/session.h"
#include "client/table_writes.h"
#include "common/status.h"
#include "common/write_checks.h"

namespace hotrow {
namespace {

// Turns `count` rows as the store gives them into fp32 values and, for full rows, their state.
void Unpack(const TableSpec& spec, Columns columns, size_t count, const float* stored, float* rows,
            float* state) {
  if (columns == Columns::kValues) {
    UnpackRows(spec.dtype, spec.dim, count, stored, rows);
    return;
  }
  const size_t state_dim = spec.state_dim();
  const size_t row_floats = FullRowFloats(spec);
  for (size_t i = 0; i < count; ++i, stored += row_floats) {
    UnpackRows(spec.dtype, spec.dim, 1, stored, rows + i * spec.dim);
    std::copy_n(stored + ValueWords(spec), state_dim, state + i * state_dim);
  }
}

absl::Status ReadOnePart(const internal::Session::Call& call, const ReadPart& part) {
  return call.backend().Read({&part, 1}, call.deadline());
}

// Reads a piece at a time, so that a large call is not held twice.
absl::Status ReadAndUnpack(const internal::Session::Call& call, const TableInfo& table,
                           Columns columns, std::span<const Key> keys, float* rows, float* state) {
  constexpr size_t kRequestsPerPiece = 4;  // Enough for a store to spread over its threads.
  const TableSpec& spec = table.spec;
  const size_t floats = FloatsOf(columns, spec);
  const size_t state_dim = columns == Columns::kFullRow ? spec.state_dim() : 0;
  const size_t step = std::min(keys.size(), kRequestsPerPiece * KeysPerRequest(floats));
  const auto stored = std::make_unique_for_overwrite<float[]>(step * floats);
  size_t begin = 0;
  do {
    const auto some = keys.subspan(begin, std::min(keys.size() - begin, step));
    HOTROW_RETURN_IF_ERROR(ReadOnePart(call, {&table, columns, some, stored.get()}));
    Unpack(spec, columns, some.size(), stored.get(), rows + begin * spec.dim,
           state + begin * state_dim);
    begin += some.size();
  } while (begin < keys.size());
  return absl::OkStatus();
}

}  // namespace

Table::Table(std::shared_ptr<internal::Session> session, TableInfo info)
    : session_(std::move(session)),
      table_(std::make_shared<internal::FollowedTable>(std::move(info))),
      info_(&table_->first()) {}

absl::Status Table::Lookup(std::span<const Key> keys, std::span<float> rows,
                           const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  HOTROW_RETURN_IF_ERROR(CheckShape(*info_, "rows", dim(), keys.size(), rows.size()));
  return table_->With(call, [&](const TableInfo& table) {
    if (table.spec.dtype != Dtype::kFp32) {
      return ReadAndUnpack(call, table, Columns::kValues, keys, rows.data(), nullptr);
    }
    return ReadOnePart(call, {&table, Columns::kValues, keys, rows.data()});
  });
}

absl::StatusOr<std::vector<float>> Table::Lookup(std::span<const Key> keys,
                                                 const CallOptions& options) const {
  std::vector<float> rows(keys.size() * dim());
  HOTROW_RETURN_IF_ERROR(Lookup(keys, rows, options));
  return rows;
}

absl::Status Table::LookupWithState(std::span<const Key> keys, std::span<float> rows,
                                    std::span<float> state, const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  HOTROW_RETURN_IF_ERROR(CheckShape(*info_, "rows", dim(), keys.size(), rows.size()));
  HOTROW_RETURN_IF_ERROR(CheckShape(*info_, "states", state_dim(), keys.size(), state.size()));
  return table_->With(call, [&](const TableInfo& table) {
    return ReadAndUnpack(call, table, Columns::kFullRow, keys, rows.data(), state.data());
  });
}

absl::StatusOr<std::vector<uint8_t>> Table::Contains(std::span<const Key> keys,
                                                     const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  std::vector<uint8_t> found(keys.size());
  HOTROW_RETURN_IF_ERROR(table_->With(call, [&](const TableInfo& table) {
    return ReadOnePart(call, {&table, Columns::kNone, keys, nullptr, found.data()});
  }));
  return found;
}

absl::Status Table::Assign(std::span<const Key> keys, std::span<const float> rows,
                           const CallOptions& options) const {
  return WriteTable(*session_, *table_, {info_, WriteOp::kAssign, keys, rows}, {}, options.timeout);
}

absl::Status Table::AssignWithState(std::span<const Key> keys, std::span<const float> rows,
                                    std::span<const float> state,
                                    const CallOptions& options) const {
  return WriteTable(*session_, *table_, {info_, WriteOp::kAssignFullRow, keys, rows}, state,
                    options.timeout);
}

absl::Status Table::Push(std::span<const Key> keys, std::span<const float> gradients,
                         const PushOptions& options) const {
  return WriteTable(*session_, *table_, {info_, WriteOp::kPush, keys, gradients, options.lr}, {},
                    options.timeout);
}

absl::Status Table::Erase(std::span<const Key> keys, const CallOptions& options) const {
  return WriteTable(*session_, *table_, {info_, WriteOp::kErase, keys}, {}, options.timeout);
}

absl::StatusOr<uint64_t> Table::Count(const CallOptions& options) const {
  HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
  return table_->With(
      call, [&](const TableInfo& table) { return call.backend().Count(table, call.deadline()); });
}

absl::Status Table::Scan(const std::function<absl::Status(const ScanBatch&)>& visit,
                         const ScanOptions& options) const {
  // No call is open during a visit, which may then use or close the store as it likes.
  for (ScanCursor cursor;;) {
    HOTROW_ASSIGN_OR_RETURN(const bool more, ScanNext(cursor, options));
    if (!more) return absl::OkStatus();
    HOTROW_RETURN_IF_ERROR(visit({cursor.keys, cursor.rows, cursor.state}));
  }
}

absl::StatusOr<bool> Table::ScanNext(ScanCursor& cursor, const ScanOptions& options) const {
  const Columns columns = options.state ? Columns::kFullRow : Columns::kValues;
  while (cursor.position) {
    HOTROW_ASSIGN_OR_RETURN(const auto call, session_->Begin(options.timeout));
    const TableInfo* scanned = cursor.table.get();
    const auto read = [&](const TableInfo& table) {
      scanned = &table;
      return call.backend().Scan(table, columns, *cursor.position, call.deadline());
    };
    HOTROW_ASSIGN_OR_RETURN(ScanPage page, scanned ? read(*scanned) : table_->With(call, read));
    if (!cursor.table) cursor.table = {table_, scanned};
    cursor.position = page.next_hash;
    if (page.keys.empty()) continue;
    cursor.keys = std::move(page.keys);
    const size_t count = cursor.keys.size();
    cursor.state.resize(options.state ? count * state_dim() : 0);
    if (options.state || info_->spec.dtype != Dtype::kFp32) {
      cursor.rows.resize(count * dim());
      Unpack(info_->spec, columns, count, page.rows.data(), cursor.rows.data(),
             cursor.state.data());
    } else {
      cursor.rows = std::move(page.rows);
    }
    return true;
  }
  return false;
}

absl::StatusOr<Cache> Table::CreateCache(const CacheOptions& options) const {
  HOTROW_RETURN_IF_ERROR(Lookup({}, std::span<float>()));  // The table must still be there.
  HOTROW_ASSIGN_OR_RETURN(auto cache,
                          internal::WorkerCache::Create(session_, {table_->now()}, options));
  return Cache(std::move(cache));
}

}  // namespace hotrow
