#include "client/train/cached_rows.h"

#include <algorithm>

#include "common/status.h"

namespace hotrow::internal {
namespace {

// Hands the victims of one admission to the writer.
class Evictions final : public WriteBack {
 public:
  Evictions(RowWriter& writer, uint64_t lease, Deadline deadline)
      : writer_(writer), lease_(lease), deadline_(deadline) {}

  absl::Status Add(const RowRef& row) override {
    IndexEarlierRows();
    while (!writer_.Add(row)) {
      HOTROW_RETURN_IF_ERROR(writer_.Ship(lease_));
      HOTROW_RETURN_IF_ERROR(writer_.Open(deadline_));
    }
    return absl::OkStatus();
  }

  absl::Status Ship() override { return writer_.Ship(lease_); }

  // The victims are not among the admission's missing rows, and so need not be indexed.
  void IndexEarlierRows() {
    if (!std::exchange(indexed_, true)) writer_.IndexUnacknowledged();
  }

 private:
  RowWriter& writer_;
  const uint64_t lease_;
  const Deadline deadline_;
  bool indexed_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CachedRows>> CachedRows::Create(Session& session, RowCache& cache,
                                                               std::span<const TableInfo> tables,
                                                               uint64_t budget_bytes) {
  std::unique_ptr<CachedRows> rows(new CachedRows(session, cache, tables, budget_bytes));
  HOTROW_ASSIGN_OR_RETURN(rows->filled_, cache.device().NewMarker());
  return rows;
}

CachedRows::CachedRows(Session& session, RowCache& cache, std::span<const TableInfo> tables,
                       uint64_t budget_bytes)
    : cache_(cache),
      tables_(tables),
      reader_(session, cache, tables),
      writer_(session, cache, tables,
              std::clamp<uint64_t>(budget_bytes / 64 / kRequestBytes, 12, 256)) {}

void CachedRows::AddStats(TrainerStats& stats) const {
  stats.hits = hits_;
  stats.misses = misses_;
  stats.written_rows = writer_.written_rows();
  cache_.AddStats(stats);
}

absl::Status CachedRows::Admit(Claims claims, Deadline deadline) {
  size_t keys = 0;
  for (const std::shared_ptr<Claim>& claim : claims) {
    const absl::StatusOr<Distinct> found = claim->find_keys(deadline);
    cache_.Unpin(claim);  // It is held, with no rows, if its keys came too late the last time.
    claim->status = found.status();
    claim->keys = found.value_or(Distinct{});
    keys += claim->keys.keys.size();
  }
  std::vector<RowRef> added;
  Evictions evictions(writer_, lease_, deadline);
  absl::Status status = cache_.Admit(claims, evictions, added);
  if (status.ok() && lease_ != 0 && !added.empty()) {
    evictions.IndexEarlierRows();
    // A large batch goes on while the store answers, as a failed admission must start again.
    status = Fill(added, deadline, Deadline::After(Deadline::Clock::duration::max()));
  }
  if (!status.ok()) {
    for (const std::shared_ptr<Claim>& claim : claims) cache_.Unpin(claim);
    // Rows that were never filled must not be taken for hits.
    if (const absl::Status removed = cache_.Remove(added); !removed.ok()) Fail(removed);
    return status;
  }
  hits_ += keys - added.size();
  misses_ += added.size();
  return absl::OkStatus();
}

absl::Status CachedRows::AddSpares(std::span<const uint64_t> counts, Deadline deadline) {
  Evictions evictions(writer_, lease_, deadline);
  return cache_.AddSpares(counts, evictions);
}

absl::Status CachedRows::Fill(std::span<const RowRef> rows, Deadline deadline, Deadline reads_end) {
  std::vector<RowId> unacknowledged;
  std::vector<RowRun> from_writer;
  std::vector<RowRef> from_store;
  from_store.reserve(rows.size());
  for (const RowRef& row : rows) {
    if (float* const copy = writer_.Find(row.table, row.key)) {
      unacknowledged.push_back(row.id);
      from_writer.push_back({{}, FullRowFloats(tables_[row.table].spec), copy});
    } else {
      from_store.push_back(row);
    }
  }
  HOTROW_RETURN_IF_ERROR(reader_.Read(from_store, deadline, reads_end));
  HOTROW_ASSIGN_OR_RETURN(const auto addresses, cache_.Locate(unacknowledged, false));
  for (size_t i = 0; i < from_writer.size(); ++i) from_writer[i].rows = addresses.subspan(i, 1);
  HOTROW_RETURN_IF_ERROR(device_.Scatter(from_writer, device_.side_stream()));
  HOTROW_RETURN_IF_ERROR(filled_->Set(device_.side_stream()));
  return filled_->Wait(deadline);
}

absl::Status CachedRows::Read(Claims claims, Deadline deadline) {
  std::vector<RowRef> rows;
  for (const std::shared_ptr<Claim>& claim : claims) {
    HOTROW_RETURN_IF_ERROR(cache_.ListRows(*claim, rows));
  }
  std::ranges::sort(rows, {}, &RowRef::id);
  const auto same = [](const RowRef& a, const RowRef& b) { return a.id == b.id; };
  rows.erase(std::unique(rows.begin(), rows.end(), same), rows.end());
  writer_.IndexUnacknowledged();
  HOTROW_RETURN_IF_ERROR(cache_.AwaitUses());
  return Fill(rows, deadline, deadline);
}

absl::Status CachedRows::BeginLease(uint64_t lease, Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(cache_.RemoveUnpinned());
  HOTROW_RETURN_IF_ERROR(
      Read(std::vector(cache_.claims().begin(), cache_.claims().end()), deadline));
  lease_ = lease;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<RowId>> CachedRows::Publish(RowId from, Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(failure());
  if (lease_ == 0) return std::nullopt;
  // Evictions, which a batch waits for, should find the writer's queue short.
  if (writer_.Collect() != 0) return from;
  return ShipDirty(from, deadline);
}

absl::StatusOr<std::optional<RowId>> CachedRows::ShipDirty(RowId from, Deadline deadline) {
  std::vector<RowRef> rows;
  HOTROW_ASSIGN_OR_RETURN(const std::optional<RowId> next,
                          cache_.ListDirty(from, RowWriter::kOpenBytes, rows));
  for (size_t added = 0; added < rows.size();) {
    HOTROW_RETURN_IF_ERROR(writer_.Open(deadline));
    while (added < rows.size() && writer_.Add(rows[added])) ++added;
    const absl::Status shipped = cache_.Exclusively([&] { return writer_.Ship(lease_); });
    if (shipped.ok()) continue;
    writer_.Fail(shipped);
    return shipped;
  }
  return next;
}

absl::Status CachedRows::Flush(Deadline deadline) {
  HOTROW_RETURN_IF_ERROR(cache_.AwaitUses());
  for (std::optional<RowId> next = 0; next;) {
    HOTROW_ASSIGN_OR_RETURN(next, ShipDirty(*next, deadline));
  }
  return writer_.Drain(deadline);
}

}  // namespace hotrow::internal
