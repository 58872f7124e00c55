#include "client/cuda/train/cache/row_mover.h"

#include <algorithm>

#include "client/cuda/train/cache/index_kernels.h"
#include "common/backend.h"
#include "common/status_macros.h"

namespace hotrow::gpu::train {

using internal::WriteBack;

absl::Status RowMover::Open() {
  longest_list_ = std::clamp<uint64_t>(tiers_.budget(kDeviceTier).rows / 16, 1024, 1 << 19);
  for (const Tier tier : {kDeviceTier, kHostTier}) {
    HOTROW_RETURN_IF_ERROR(clocks_[tier].victims.Reserve(longest_list_));
    HOTROW_RETURN_IF_ERROR(moves_[tier].Reserve(longest_list_));
  }
  HOTROW_RETURN_IF_ERROR(described_.Reserve(longest_list_));
  HOTROW_RETURN_IF_ERROR(turn_.Create());
  return inbound_.Create();
}

absl::Status RowMover::MakeRoom(const Amount& more, const SlotCounts& counts,
                                WriteBack& write_back) {
  HOTROW_RETURN_IF_ERROR(Evict(kDeviceTier, more, &write_back));
  absl::Status provided = tiers_.Provide(kDeviceTier, counts);
  if (!absl::IsResourceExhausted(provided)) return provided;
  // The room that evictions made may be in pages of another size.
  HOTROW_RETURN_IF_ERROR(tiers_.Compact(kDeviceTier));
  return tiers_.Provide(kDeviceTier, counts);
}

absl::Status RowMover::BringIn(const KeysView& keys, const Misses& misses, WriteBack& write_back,
                               std::vector<RowRef>& added) {
  SlotCounts all(misses.absent.size());
  std::ranges::transform(misses.absent, misses.on_host, all.begin(), std::plus<>());
  const Amount incoming = tiers_.AmountOf(all);
  HOTROW_RETURN_IF_ERROR(MakeRoom(incoming, all, write_back));
  HOTROW_RETURN_IF_ERROR(Insert(keys, misses, added));

  // The next batch is likely to lack about as much.
  const Amount& budget = tiers_.budget(kDeviceTier);
  const Amount headroom = {std::min(incoming.bytes + incoming.bytes / 8, budget.bytes / 16),
                           std::min(incoming.rows + incoming.rows / 8, budget.rows / 16)};
  const RowId* const ids = misses.list + keys.count - tiers_.AmountOf(misses.on_host).rows;
  return Promote(ids, misses.on_host, headroom, write_back);
}

absl::Status RowMover::Insert(const KeysView& keys, const Misses& misses,
                              std::vector<RowRef>& added) {
  const auto absent = static_cast<uint32_t>(tiers_.AmountOf(misses.absent).rows);
  if (absent == 0) return absl::OkStatus();
  HOTROW_RETURN_IF_ERROR(index_.Reserve(absent));
  HOTROW_ASSIGN_OR_RETURN(const uint32_t stamp, pin_());
  tiers_.Count(kDeviceTier, misses.absent, 1);
  for (uint32_t first = 0; first < absent; first += longest_list_) {
    const uint32_t count = std::min(absent - first, longest_list_);
    HOTROW_RETURN_IF_ERROR(
        side_.Run(InsertKeys{index_.view(), tiers_.view(), keys, misses.list + first, count,
                             index_.rows(), stamp, described_.data()}));
    index_.CountInserted(count);
    HOTROW_RETURN_IF_ERROR(side_.Wait());
    added.insert(added.end(), described_.data(), described_.data() + count);
  }
  return absl::OkStatus();
}

Moves RowMover::MovesTo(Tier tier, uint32_t count) const {
  return {tiers_.view(), tier, moves_[tier].data(), count};
}

CopyMoves RowMover::CopyOf(const Moves& moves) const {
  const std::vector<uint32_t>& strides = tiers_.sizes().strides;
  return {moves, std::ranges::max(strides), std::ranges::min(strides) >= kQuad};
}

// While the last of the rows come in, others leave to make `headroom`, so the bus is busy both
// ways.
absl::Status RowMover::Promote(const RowId* ids, const SlotCounts& counts, const Amount& headroom,
                               WriteBack& write_back) {
  const uint64_t total = tiers_.AmountOf(counts).rows;
  tiers_.Count(kDeviceTier, counts, 1);
  absl::Status evicted;
  for (uint64_t first = 0; first < total; first += longest_list_) {
    const Moves moves = MovesTo(kDeviceTier, std::min<uint64_t>(total - first, longest_list_));
    HOTROW_RETURN_IF_ERROR(side_.Run(PlanMoves{moves, index_.view(), ids + first}));
    HOTROW_RETURN_IF_ERROR(side_.Check(turn_.Record(side_.get())));
    HOTROW_RETURN_IF_ERROR(side_.Check(
        turn_.Chain(inbound_.get(), [&] { return side_.RunOn(inbound_.get(), CopyOf(moves)); })));
    if (first + moves.count == total) evicted = Evict(kDeviceTier, headroom, &write_back);
    HOTROW_RETURN_IF_ERROR(side_.Check(turn_.Precede(side_.get())));
    HOTROW_RETURN_IF_ERROR(side_.Run(FreeMoved{MovesTo(kDeviceTier, moves.count)}));
  }
  tiers_.Count(kHostTier, counts, -1);
  return evicted;
}

absl::Status RowMover::Evict(Tier tier, const Amount& more, WriteBack* write_back) {
  Amount excess = tiers_.Excess(tier, more);
  if (excess.empty() || tiers_.rows(tier) == 0) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(const uint32_t stamp, pin_());

  // The host's tier must be able to take a whole list.
  Amount most = {UINT32_MAX, longest_list_};
  if (const Amount& host = tiers_.budget(kHostTier); tier == kDeviceTier && host.rows != 0) {
    most = {std::min(most.bytes, host.bytes / 4 + 1), std::min(most.rows, host.rows / 4 + 1)};
  }
  Clock& clock = clocks_[tier];
  const RowId end = index_.view().end;
  const uint64_t wanted = std::min<uint64_t>(tiers_.RowsIn(tier, excess), end);
  uint64_t window = std::max<uint64_t>(wanted * clock.ids_per_victim * 5 / 4, 128);
  uint64_t passed = 0;
  uint64_t evicted = 0;
  // Each lap that falls short ages the rows faster, and the last takes all that are unpinned.
  for (uint32_t ageing = write_back != nullptr ? 1 : kMostRowUses + 1;
       ageing <= kMostRowUses + 1 && !excess.empty(); ageing *= 4) {
    for (const uint64_t lap_end = passed + end; passed < lap_end && !excess.empty();) {
      if (clock.hand >= end) clock.hand = 0;
      window = std::min<uint64_t>(window, kLongestScan);
      const Scan scan = {clock.hand,
                         static_cast<uint32_t>(std::min<uint64_t>(window, end - clock.hand)),
                         std::min(excess.bytes, most.bytes),
                         static_cast<uint32_t>(std::min(excess.rows, most.rows)),
                         static_cast<uint32_t>(most.rows)};
      HOTROW_RETURN_IF_ERROR(
          side_.Run(SelectVictims{index_.view(), tiers_.view(), scan, tier, stamp, ageing,
                                  clock.victims.data(), side_.tally()}));
      HOTROW_ASSIGN_OR_RETURN(const SideStream::Counted counted, side_.Count());
      const SlotCounts victims(counted.by_size[0].begin(), counted.by_size[0].end());
      const auto taken = static_cast<uint32_t>(tiers_.AmountOf(victims).rows);
      clock.hand = std::min(counted.totals.resume, scan.begin + scan.count);
      // New rows get the victims' ids, so a hand that stayed behind would take them next.
      if (ageing <= kMostRowUses) clock.hand = std::max(clock.hand, scan.begin + taken);
      passed += clock.hand - scan.begin;
      if (counted.totals.resume == kNoRow) window *= 2;

      evicted += taken;
      HOTROW_RETURN_IF_ERROR(Dispose(tier, victims, write_back));
      excess = tiers_.Excess(tier, more);
    }
  }
  if (evicted != 0) clock.ids_per_victim = std::max<uint64_t>(DivideUp(passed, evicted), 1);
  return absl::OkStatus();
}

absl::Status RowMover::Dispose(Tier tier, const SlotCounts& victims, WriteBack* write_back) {
  const Amount amount = tiers_.AmountOf(victims);
  if (amount.empty()) return absl::OkStatus();
  if (write_back == nullptr) return RemoveVictims(tier, victims);
  const RowId* const ids = clocks_[tier].victims.data();

  if (tier == kDeviceTier && tiers_.budget(kHostTier).rows != 0) {
    HOTROW_RETURN_IF_ERROR(Evict(kHostTier, amount, write_back));
    if (tiers_.Excess(kHostTier, amount).empty() && tiers_.Provide(kHostTier, victims).ok()) {
      const Moves moves = MovesTo(kHostTier, amount.rows);
      HOTROW_RETURN_IF_ERROR(side_.Run(PlanMoves{moves, index_.view(), ids}));
      HOTROW_RETURN_IF_ERROR(side_.Run(CopyOf(moves)));
      tiers_.Count(kHostTier, victims, 1);
      tiers_.Count(kDeviceTier, victims, -1);
      return side_.Run(FreeMoved{moves});
    }
  }
  // If the store is out, they all stay cached, and those that the writer has taken are clean.
  HOTROW_ASSIGN_OR_RETURN(const auto dirty, Describe(ids, amount.rows, /*only_dirty=*/true));
  for (const RowRef& row : dirty) HOTROW_RETURN_IF_ERROR(write_back->Add(row));
  HOTROW_RETURN_IF_ERROR(write_back->Ship());
  return RemoveVictims(tier, victims);
}

absl::Status RowMover::RemoveVictims(Tier tier, const SlotCounts& victims) {
  const auto count = static_cast<uint32_t>(tiers_.AmountOf(victims).rows);
  index_.CountRemoved(count);
  tiers_.Count(tier, victims, -1);
  return side_.Run(
      RemoveRows{index_.view(), tiers_.view(), clocks_[tier].victims.data(), count, index_.rows()});
}

absl::Status RowMover::Remove(std::span<const RowRef> rows) {
  for (size_t first = 0; first < rows.size(); first += longest_list_) {
    std::vector<RowId> ids;
    SlotCounts counts(tiers_.sizes().strides.size());
    for (const RowRef& row :
         rows.subspan(first, std::min<size_t>(rows.size() - first, longest_list_))) {
      ids.push_back(row.id);
      ++counts[tiers_.sizes().of_table[row.table]];
    }
    HOTROW_RETURN_IF_ERROR(side_.Copy(clocks_[kDeviceTier].victims.data(), ids.data(), ids.size()));
    HOTROW_RETURN_IF_ERROR(RemoveVictims(kDeviceTier, counts));
  }
  return absl::OkStatus();
}

absl::Status RowMover::RemoveUnpinned() {
  constexpr Amount kAll = {UINT64_MAX / 2, UINT64_MAX / 2};
  HOTROW_RETURN_IF_ERROR(Evict(kHostTier, kAll, nullptr));
  return Evict(kDeviceTier, kAll, nullptr);
}

absl::StatusOr<std::span<const RowRef>> RowMover::Describe(const RowId* ids, uint32_t count,
                                                           bool only_dirty) {
  HOTROW_RETURN_IF_ERROR(side_.Run(
      DescribeRows{index_.view(), ids, count, only_dirty, described_.data(), side_.tally()}));
  HOTROW_ASSIGN_OR_RETURN(const SideStream::Counted counted, side_.Count());
  return std::span<const RowRef>(described_.data(), counted.totals.listed[0]);
}

absl::Status RowMover::List(const RowId* ids, uint32_t count, std::vector<RowRef>& rows) {
  for (uint32_t first = 0; first < count; first += longest_list_) {
    HOTROW_ASSIGN_OR_RETURN(const auto some,
                            Describe(ids + first, std::min(count - first, longest_list_),
                                     /*only_dirty=*/false));
    rows.insert(rows.end(), some.begin(), some.end());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<RowId>> RowMover::ListDirty(RowId from, size_t request_bytes,
                                                         std::vector<RowRef>& rows) {
  const RowId end = index_.view().end;
  if (from >= end) return std::nullopt;
  // Only a scan that has room for all its rows is taken. Going back for those that it had left
  // would find the others changed again, and a round might never get beyond the busiest rows.
  for (;;) {
    const Scan scan = {from, std::min(end - from, dirty_window_), request_bytes, 0, longest_list_};
    HOTROW_RETURN_IF_ERROR(side_.Run(ListDirtyRows{
        index_.view(), tiers_.view(), scan, BytesPerKey(0), described_.data(), side_.tally()}));
    HOTROW_ASSIGN_OR_RETURN(const SideStream::Counted counted, side_.Count());
    const RowId next = from + scan.count;
    if (counted.totals.resume < next) {
      dirty_window_ = scan.count / 2;
      continue;
    }
    const uint32_t listed = counted.totals.listed[0];
    rows.insert(rows.end(), described_.data(), described_.data() + listed);
    if (next == end) return std::nullopt;
    const uint64_t bytes = counted.totals.ticket % (uint64_t{1} << kTicketByteBits);
    const double filled = std::max({static_cast<double>(bytes) / static_cast<double>(request_bytes),
                                    static_cast<double>(listed) / longest_list_, 1.0 / 16});
    dirty_window_ =
        static_cast<uint32_t>(std::clamp<double>(scan.count * 0.95 / filled, 1, kLongestScan));
    return next;
  }
}

}  // namespace hotrow::gpu::train
