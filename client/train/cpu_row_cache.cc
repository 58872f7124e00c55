#include "client/train/cpu_row_cache.h"

#include <algorithm>

#include "client/train/row_directory.h"
#include "client/train/row_pages.h"
#include "common/backend.h"
#include "common/row_ops.h"
#include "common/status_macros.h"

namespace hotrow::internal {
namespace {

struct CpuRows final : Claim::Rows {
  std::vector<RowId> ids;
  std::vector<float*> addresses;  // Null until resolved.
};

CpuRows& RowsOf(const Claim& claim) { return static_cast<CpuRows&>(*claim.rows); }

SlotSizes CpuSlotSizes(std::span<const TableSpec> tables) {
  std::vector<uint32_t> floats(tables.size());
  std::ranges::transform(tables, floats.begin(), SlotFloats);
  return SlotSizes(floats);
}

RowDirectory DirectoryFor(const SlotSizes& sizes, uint64_t budget_bytes) {
  std::vector<uint32_t> row_bytes;
  row_bytes.reserve(sizes.of_table.size());
  for (const uint32_t size : sizes.of_table) {
    row_bytes.push_back(sizes.strides[size] * sizeof(float) + RowDirectory::kBytesPerRow);
  }
  const size_t most_rows = budget_bytes / std::ranges::min(row_bytes);
  return {std::move(row_bytes), most_rows};
}

// Steps change its rows in place.
class CpuRowCache final : public RowCache {
 public:
  CpuRowCache(TrainDevice& device, std::span<const TableSpec> tables, uint64_t budget_bytes)
      : RowCache(device),
        budget_bytes_(budget_bytes),
        sizes_(CpuSlotSizes(tables)),
        pages_(device, Memory::kDevice, sizes_, budget_bytes),
        free_(pages_.sizes()),
        directory_(DirectoryFor(sizes_, budget_bytes)) {
    for (const TableSpec& spec : tables) request_bytes_.push_back(BytesPerKey(FullRowFloats(spec)));
  }

  using RowCache::Open;

  absl::StatusOr<std::span<float* const>> Addresses(Claim& claim,
                                                    StreamHandle /*stream*/) override {
    return RowsOf(claim).addresses;
  }

  absl::Status Step(const SteppedRows& rows, StreamHandle /*stream*/, StepRows step) override {
    if (rows.claim != nullptr) return step(RowsOf(*rows.claim).addresses, {});
    std::vector<float*> addresses;
    addresses.reserve(rows.distinct.keys.size());
    const SteppedRows::Run* run = rows.runs.data();
    size_t run_begin = 0;
    for (const uint32_t position : rows.distinct.first_positions) {
      while (position - run_begin >= run->count) run_begin += (run++)->count;
      addresses.push_back(RowsOf(*run->claim).addresses[run->first + position - run_begin]);
    }
    return step(addresses, {});
  }

  // With no other batch at hand, the caller would only wait for the thread.
  bool IsCheap(const Claim& claim) const override {
    const size_t others = claims().size() - (claim.rows == nullptr ? 0 : 1);
    return claim.most_keys <= (others == 0 ? 4096 : 512);
  }

  bool HasAll(const Distinct& keys) const override {
    if (IsOverBudget()) return false;
    for (uint32_t table = 0, i = 0; table < keys.table_ends.size(); ++table) {
      for (; i < keys.table_ends[table]; ++i) {
        if (!directory_.Has(table, keys.keys[i])) return false;
      }
    }
    return true;
  }

  absl::Status Admit(Claims claims, WriteBack& write_back, std::vector<RowRef>& added) override {
    size_t keys = 0;
    for (const std::shared_ptr<Claim>& claim : claims) keys += claim->keys.keys.size();
    HOTROW_RETURN_IF_ERROR(directory_.Reserve(keys));
    for (const std::shared_ptr<Claim>& claim : claims) Pin(claim, added);
    absl::Status status = Place(added, write_back);
    if (status.ok()) {
      for (const std::shared_ptr<Claim>& claim : claims) Resolve(*claim);
      const uint64_t directory_bytes = directory_.rows() * RowDirectory::kBytesPerRow;
      if (pages_.IsFragmented(budget_bytes_ - std::min(budget_bytes_, directory_bytes))) {
        status = Exclusively([&] { return Compact(); });
      }
    }
    UpdateCounts();
    return status;
  }

  absl::Status Remove(std::span<const RowRef> rows) override {
    for (const RowRef& row : rows) Drop(row.id);
    UpdateCounts();
    return absl::OkStatus();
  }

  absl::Status RemoveUnpinned() override {
    for (RowId id = 1; id < directory_.end(); ++id) {
      if (directory_[id].live && directory_[id].pins == 0) Drop(id);
    }
    UpdateCounts();
    return absl::OkStatus();
  }

  absl::Status MarkDirty(const Claim& claim,
                         std::optional<std::span<const uint32_t>> numbers) override {
    const std::span<const RowId> ids = RowsOf(claim).ids;
    if (!numbers) directory_.MarkDirty(ids);
    for (const uint32_t number : numbers.value_or(std::span<const uint32_t>())) {
      directory_.MarkDirty(ids.subspan(number, 1));
    }
    return absl::OkStatus();
  }

  absl::Status ListRows(const Claim& claim, std::vector<RowRef>& rows) override {
    for (const RowId id : RowsOf(claim).ids) rows.push_back(RefOf(id));
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<RowId>> ListDirty(RowId from, size_t request_bytes,
                                                 std::vector<RowRef>& rows) override {
    std::optional<RowId> id = directory_.FirstDirty(from);
    for (size_t bytes = 0; id && bytes < request_bytes; id = directory_.FirstDirty(*id + 1)) {
      bytes += request_bytes_[rows.emplace_back(RefOf(*id)).table];
    }
    return id;
  }

  // An entry keeps its table and slot until its id is given out again.
  absl::StatusOr<std::span<float* const>> Locate(std::span<const RowId> ids,
                                                 bool mark_clean) override {
    located_.clear();
    for (const RowId id : ids) {
      located_.push_back(AddressOf(id));
      if (mark_clean) directory_.MarkClean(id);
    }
    return located_;
  }

 private:
  struct FreeSlots {
    uint32_t reached = 0;  // The slots from this one on are unused or about to go.
    std::vector<uint32_t> below;
  };

  void Release(Claim& claim) override {
    directory_.Unpin(RowsOf(claim).ids);
    claim.rows.reset();
  }

  RowRef RefOf(RowId id) { return {directory_[id].key, id, directory_[id].table}; }

  float* AddressOf(uint32_t table, uint32_t slot) const {
    const RowPages::Size& size = pages_[sizes_.of_table[table]];
    return size.starts[slot / size.per_page] + size_t{slot % size.per_page} * size.stride;
  }
  float* AddressOf(RowId id) { return AddressOf(directory_[id].table, directory_[id].slot); }

  void Pin(const std::shared_ptr<Claim>& claim, std::vector<RowRef>& added) {
    const Distinct& keys = claim->keys;
    claim->rows = std::make_unique<CpuRows>();
    CpuRows& rows = RowsOf(*claim);
    rows.ids.resize(keys.keys.size());
    rows.addresses.resize(keys.keys.size());
    std::vector<uint32_t> slots(keys.keys.size());
    for (uint32_t table = 0, i = 0; table < keys.table_ends.size(); ++table) {
      const uint32_t end = keys.table_ends[table];
      directory_.Pin(table, keys.keys.subspan(i, end - i), rows.ids.data() + i, slots.data() + i,
                     added);
      for (; i < end; ++i) {
        if (slots[i] != RowDirectory::kNoSlot) rows.addresses[i] = AddressOf(table, slots[i]);
      }
    }
    Hold(claim);
  }

  void Resolve(const Claim& claim) {
    CpuRows& rows = RowsOf(claim);
    for (size_t i = 0; i < rows.ids.size(); ++i) {
      if (rows.addresses[i] != nullptr) continue;
      if (directory_[rows.ids[i]].slot != RowDirectory::kNoSlot) {
        rows.addresses[i] = AddressOf(rows.ids[i]);
      }
    }
  }

  bool IsOverBudget() const {
    return directory_.bytes() > budget_bytes_ - std::min(pages_.slack_bytes(), budget_bytes_ / 2);
  }

  absl::Status Place(std::span<const RowRef> added, WriteBack& write_back) {
    while (IsOverBudget() && directory_.bytes() > directory_.pinned_bytes()) {
      const RowId victim = directory_.NextVictim();
      if (directory_.IsDirty(victim)) HOTROW_RETURN_IF_ERROR(write_back.Add(RefOf(victim)));
      Drop(victim);
    }
    HOTROW_RETURN_IF_ERROR(write_back.Ship());
    for (const RowRef& row : added) {
      absl::StatusOr<uint32_t> slot = TakeSlot(row.table);
      if (absl::IsResourceExhausted(slot.status())) {
        // The room that evictions made may be in pages of another size.
        HOTROW_RETURN_IF_ERROR(Exclusively([&] { return Compact(); }));
        slot = TakeSlot(row.table);
      }
      HOTROW_ASSIGN_OR_RETURN(directory_[row.id].slot, slot);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<uint32_t> TakeSlot(uint32_t table) {
    const uint32_t size = sizes_.of_table[table];
    FreeSlots& free = free_[size];
    if (free.below.empty()) {
      if (free.reached == pages_[size].slots()) HOTROW_RETURN_IF_ERROR(pages_.AddPage(size));
      free.below.push_back(free.reached++);
    }
    const uint32_t slot = free.below.back();
    free.below.pop_back();
    pages_.CountUsed(size, 1);
    return slot;
  }

  void Drop(RowId id) {
    const RowDirectory::Entry& entry = directory_[id];
    if (entry.slot != RowDirectory::kNoSlot) {
      free_[sizes_.of_table[entry.table]].below.push_back(entry.slot);
      pages_.CountUsed(sizes_.of_table[entry.table], -1);
    }
    directory_.Remove(id);
  }

  // Moves the rows out of the pages that would be empty if all were packed, and frees those.
  absl::Status Compact() {
    for (size_t size = 0; size < free_.size(); ++size) {
      FreeSlots& free = free_[size];
      const RowPages::Size& pages = pages_[size];
      free.reached = std::min<uint64_t>(free.reached, pages.PagesFor(pages.used) * pages.per_page);
      std::erase_if(free.below, [&](uint32_t slot) { return slot >= free.reached; });
    }
    for (RowId id = 1; id < directory_.end(); ++id) {
      RowDirectory::Entry& entry = directory_[id];
      const uint32_t size = sizes_.of_table[entry.table];
      FreeSlots& free = free_[size];
      if (!entry.live || entry.slot == RowDirectory::kNoSlot || entry.slot < free.reached) continue;
      const float* const from = AddressOf(id);
      entry.slot = free.below.back();
      free.below.pop_back();
      std::copy_n(from, pages_[size].stride, AddressOf(id));
    }
    for (size_t size = 0; size < free_.size(); ++size) {
      pages_.KeepPages(size, pages_[size].PagesFor(free_[size].reached));
      free_[size].below.shrink_to_fit();
    }
    for (const std::shared_ptr<Claim>& claim : claims()) {
      std::ranges::fill(RowsOf(*claim).addresses, nullptr);
      Resolve(*claim);
    }
    return absl::OkStatus();
  }

  void UpdateCounts() {
    const uint64_t rows = directory_.rows();
    SetCounts({rows, pages_.page_bytes() + rows * RowDirectory::kBytesPerRow});
  }

  const uint64_t budget_bytes_;
  const SlotSizes sizes_;
  std::vector<size_t> request_bytes_;  // Of a row of each table.
  RowPages pages_;
  std::vector<FreeSlots> free_;  // By size.
  RowDirectory directory_;
  std::vector<float*> located_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowCache>> NewCpuRowCache(TrainDevice& device,
                                                         std::span<const TableSpec> tables,
                                                         uint64_t budget_bytes) {
  auto cache = std::make_unique<CpuRowCache>(device, tables, budget_bytes);
  HOTROW_RETURN_IF_ERROR(cache->Open());
  return cache;
}

}  // namespace hotrow::internal
