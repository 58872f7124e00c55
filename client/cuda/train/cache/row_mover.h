#ifndef HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_MOVER_H_
#define HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_MOVER_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "client/cuda/train/cache/row_tiers.h"
#include "client/cuda/train/cache/slot_kernels.h"

namespace hotrow::gpu::train {

// Brings rows into the GPU's tier, and sends others down to the host's tier and out of the cache.
// The host's work is for each list of rows, and for each row only if it goes to or from the store.
// Not thread-safe.
class RowMover {
 public:
  // Rows that a batch lacks on the GPU, as FindKeys lists them.
  struct Misses {
    SlotCounts absent;
    SlotCounts on_host;
    const uint32_t* list = nullptr;
  };

  // `pin` gives every pinned row the present stamp, and no other row, and returns it.
  RowMover(SideStream& side, RowIndex& index, RowTiers& tiers,
           std::function<absl::StatusOr<uint32_t>()> pin)
      : side_(side), index_(index), tiers_(tiers), pin_(std::move(pin)) {}
  absl::Status Open();

  // Evicts until `more` fits or only pinned rows are left, and provides slots for `counts`.
  absl::Status MakeRoom(const Amount& more, const SlotCounts& counts,
                        internal::WriteBack& write_back);
  absl::Status BringIn(const KeysView& keys, const Misses& misses, internal::WriteBack& write_back,
                       std::vector<RowRef>& added);

  absl::Status Remove(std::span<const RowRef> rows);  // Of the GPU's tier.
  absl::Status RemoveUnpinned();

  // As RowCache's.
  absl::Status List(const RowId* ids, uint32_t count, std::vector<RowRef>& rows);
  absl::StatusOr<std::optional<RowId>> ListDirty(RowId from, size_t request_bytes,
                                                 std::vector<RowRef>& rows);

 private:
  struct Clock {
    RowId hand = 0;
    uint64_t ids_per_victim = 1;  // That the hand passed the last time.
    DeviceBuffer<RowId> victims;
  };

  // Without `write_back` the victims are dropped, whatever their uses.
  absl::Status Evict(Tier tier, const Amount& more, internal::WriteBack* write_back);
  absl::Status Dispose(Tier tier, const SlotCounts& victims, internal::WriteBack* write_back);
  absl::Status RemoveVictims(Tier tier, const SlotCounts& victims);
  absl::StatusOr<std::span<const RowRef>> Describe(const RowId* ids, uint32_t count,
                                                   bool only_dirty);
  absl::Status Insert(const KeysView& keys, const Misses& misses, std::vector<RowRef>& added);
  absl::Status Promote(const RowId* ids, const SlotCounts& counts, const Amount& headroom,
                       internal::WriteBack& write_back);
  Moves MovesTo(Tier tier, uint32_t count) const;
  CopyMoves CopyOf(const Moves& moves) const;

  SideStream& side_;
  RowIndex& index_;
  RowTiers& tiers_;
  const std::function<absl::StatusOr<uint32_t>()> pin_;
  uint32_t longest_list_ = 0;
  uint32_t dirty_window_ = 1024;  // The ids whose dirty rows are likely to just fit one list.
  std::array<Clock, kTiers> clocks_;
  std::array<DeviceBuffer<Move>, kTiers> moves_;  // To each tier.
  PinnedBuffer<RowRef> described_;
  Event turn_;      // Between the side stream and this one,
  Stream inbound_;  // on which rows come from the host's tier while others go there.
};

}  // namespace hotrow::gpu::train

#endif  // HOTROW_CLIENT_CUDA_TRAIN_CACHE_ROW_MOVER_H_
