#include "client/cache/row_keeper.h"

#include <algorithm>

#include "client/cache/owned_batch.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

uint64_t CountKeys(const std::vector<std::vector<Key>>& lists) {
  uint64_t count = 0;
  for (const std::vector<Key>& list : lists) count += list.size();
  return count;
}

bool IsOutage(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status) ||
         absl::IsResourceExhausted(status);
}

void MaskRow(const RowBatch& batch, size_t position) {
  std::fill_n(&batch.rows[position * WordsOf(batch)], WordsOf(batch), 0.0F);
  batch.found[position] = 0;
}

std::vector<RowBatch> ViewsOf(std::vector<OwnedBatch>& batches) {
  std::vector<RowBatch> views;
  views.reserve(batches.size());
  for (OwnedBatch& batch : batches) views.push_back(batch.view());
  return views;
}

}  // namespace

absl::Status RowKeeper::Read(std::span<const RowBatch> batches, const Session::Call& call,
                             uint8_t* answered) const {
  std::vector<ReadPart> parts;
  parts.reserve(batches.size());
  for (const RowBatch& batch : batches) {
    parts.push_back({&tables_[batch.table], Columns::kValues, batch.keys, batch.rows.data(),
                     batch.found.data()});
    parts.back().answered = answered;
    if (answered != nullptr) answered += batch.keys.size();
  }
  return call.backend().Read(parts, call.deadline());
}

absl::Status RowKeeper::Fetch(std::span<const RowBatch> batches, CacheUpdater::View& view,
                              const Session::Call& call) {
  const Stamp stamp = Now();
  HOTROW_RETURN_IF_ERROR(Read(batches, call));
  updater_.KeepLookedUp(batches, stamp, view);
  return absl::OkStatus();
}

// Keys whose node is known to be down are not asked for, or every lookup would take its whole
// time-out.
absl::StatusOr<uint64_t> RowKeeper::FetchOrMask(std::span<const RowBatch> batches,
                                                CacheUpdater::View& view,
                                                const Session::Call& call) {
  if (!freshness_.any_down()) return FetchOrMaskUnanswered(batches, view, call);
  std::vector<OwnedBatch> asked;
  std::vector<std::pair<const RowBatch*, std::vector<size_t>>> places;
  uint64_t unasked = 0;
  for (const RowBatch& batch : batches) {
    for (size_t i = 0; i < batch.keys.size(); ++i) MaskRow(batch, i);
    std::vector<size_t> up = PositionsWhere(
        batch.keys.size(), [&](size_t i) { return !freshness_.IsDown(batch.keys[i]); });
    unasked += batch.keys.size() - up.size();
    if (up.empty()) continue;
    asked.emplace_back(batch, up);
    places.emplace_back(&batch, std::move(up));
  }
  if (asked.empty()) return unasked;
  HOTROW_ASSIGN_OR_RETURN(const uint64_t unanswered,
                          FetchOrMaskUnanswered(ViewsOf(asked), view, call));
  for (size_t n = 0; n < asked.size(); ++n) {
    const auto& [whole, up] = places[n];
    for (size_t i = 0; i < up.size(); ++i) CopyBatchRow(asked[n].view(), i, *whole, up[i]);
  }
  return unasked + unanswered;
}

absl::StatusOr<uint64_t> RowKeeper::FetchOrMaskUnanswered(std::span<const RowBatch> batches,
                                                          CacheUpdater::View& view,
                                                          const Session::Call& call) {
  size_t keys = 0;
  for (const RowBatch& batch : batches) keys += batch.keys.size();
  std::vector<uint8_t> answered(keys);
  const Stamp stamp = Now();
  absl::Status status = Read(batches, call, answered.data());
  if (status.ok()) {
    updater_.KeepLookedUp(batches, stamp, view);
    return 0;
  }
  if (!IsOutage(status)) return status;

  std::vector<OwnedBatch> given;
  auto next = answered.begin();
  for (const RowBatch& batch : batches) {
    std::vector<size_t> positions;
    for (size_t i = 0; i < batch.keys.size(); ++i) {
      *next++ != 0 ? positions.push_back(i) : MaskRow(batch, i);
    }
    if (!positions.empty()) given.emplace_back(batch, positions);
  }
  updater_.KeepLookedUp(ViewsOf(given), stamp, view);
  return std::ranges::count(answered, 0);
}

absl::Status RowKeeper::Load(std::vector<std::vector<Key>>& keys, Demand demand, bool are_held,
                             const Session::Call& call) {
  while (CountKeys(keys) > 0) {
    // A read that is sure to time out would still cost the server a connection.
    if (call.deadline().expired())
      return absl::DeadlineExceededError("the deadline passed with rows still to fetch");
    std::vector<OwnedBatch> memory;
    std::vector<RowBatch> batches;
    size_t room = kRequestBytes;
    for (uint32_t table = 0; table < keys.size(); ++table) {
      const size_t words = FloatsOf(Columns::kValues, tables_[table].spec);
      const size_t count = std::min(keys[table].size(), room / BytesPerKey(words));
      if (count == 0) continue;
      room -= count * BytesPerKey(words);
      batches.push_back(
          memory
              .emplace_back(table, std::vector(keys[table].end() - count, keys[table].end()), words)
              .view());
      batches.back().may_be_held = are_held;
    }
    const CacheUpdater::Start start = updater_.Begin();
    const Stamp stamp = Now();
    HOTROW_RETURN_IF_ERROR(Read(batches, call));
    updater_.Keep(batches, stamp, demand, start);
    for (const RowBatch& batch : batches)
      keys[batch.table].resize(keys[batch.table].size() - batch.keys.size());
  }
  return absl::OkStatus();
}

void RowKeeper::Refresh(const ChangePage& page, const Session::Call& call) {
  updater_.CatchUp();  // A cache that has fallen idle has nobody else to do it.
  std::vector<std::vector<Key>> held(tables_.size());
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    const ChangePage::Table& changes = page.tables[table];
    if (changes.dropped) {
      updater_.ForgetTable(table);
    } else if (!changes.keys.empty()) {
      held[table] = updater_.NoteChanged(table, changes.keys);
    }
  }
  const uint64_t wanted = CountKeys(held);
  if (wanted == 0) return;
  Load(held, Demand::Unasked(), /*are_held=*/true, call).IgnoreError();
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    if (!held[table].empty()) updater_.Remove(table, held[table]);
  }
  refreshed_.fetch_add(wanted - CountKeys(held), std::memory_order_relaxed);
}

}  // namespace hotrow::internal
