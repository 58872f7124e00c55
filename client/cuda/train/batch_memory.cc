#include "client/cuda/train/batch_memory.h"

#include <algorithm>

#include "client/cuda/lengths.h"
#include "common/status_macros.h"

namespace hotrow::gpu::train {
namespace {

// Hands out the arrays of a block one after another.
class Carver {
 public:
  explicit Carver(void* block) : next_(reinterpret_cast<uintptr_t>(block)) {}

  template <typename T>
  void operator()(T*& array, size_t count) {
    constexpr size_t kAlignment = 256;
    array = reinterpret_cast<T*>(next_);
    next_ += DivideUp(count * sizeof(T), kAlignment) * kAlignment;
  }

  uintptr_t end() const { return next_; }

 private:
  uintptr_t next_;
};

// Calls `carve` once to learn the size, and again with a buffer that has it.
absl::Status Carve(RawBuffer& buffer, absl::FunctionRef<void(Carver&)> carve) {
  Carver measure(nullptr);
  carve(measure);
  // Outgrown blocks are kept, and growing by half keeps them below twice the last.
  if (measure.end() > buffer.bytes()) HOTROW_RETURN_IF_ERROR(buffer.Reserve(measure.end() * 3 / 2));
  Carver carver(buffer.data());
  carve(carver);
  return absl::OkStatus();
}

}  // namespace

void BatchMemory::ListParts(std::span<const internal::BatchPart> parts,
                            std::span<const TableSpec> specs) {
  view_ = {.part_count = static_cast<uint32_t>(parts.size())};
  tiles_ = {};
  parts_.clear();
  tables_.clear();
  uint32_t sources = 0;
  for (uint32_t i = 0; i < parts.size(); ++i) {
    const internal::BatchPart& part = parts[i];
    if (i == 0 || parts[i - 1].index != part.index) tables_.push_back({.first_part = i});
    ++tables_.back().parts;
    const bool pooled = part.pooling != Pooling::kNone;
    HOTROW_CHECK(pooled ? part.keys.empty() || !part.offsets.empty() : part.offsets.empty());
    parts_.push_back({.first_position = view_.key_count,
                      .keys = static_cast<uint32_t>(part.keys.size()),
                      .first_offset = view_.offset_count,
                      .offsets = static_cast<uint32_t>(part.offsets.size()),
                      .first_source = sources,
                      .table = part.index,
                      .table_part = tables_.back().first_part,
                      .dim = static_cast<uint16_t>(specs[part.index].dim),
                      .weighted = !part.weights.empty()});
    view_.key_count += part.keys.size();
    view_.offset_count += part.offsets.size();
    sources += part.weights.empty() ? part.result_rows() : part.keys.size();
    tiles_.Add(i,
               DivideUp(std::max({part.keys.size(), part.offsets.size(), size_t{1}}), kTileItems));
  }
  for (const Table& table : tables_) {
    const std::span<PartLayout> of_table = std::span(parts_).subspan(table.first_part, table.parts);
    for (PartLayout& part : of_table) {
      part.table_begin = of_table.front().first_position;
      part.table_end = of_table.back().first_position + of_table.back().keys;
    }
  }
}

absl::Status BatchMemory::LayOut(std::span<const internal::BatchPart> parts,
                                 std::span<const TableSpec> specs) {
  ListParts(parts, specs);
  const size_t keys = view_.key_count;
  if (keys > sortable_) {
    HOTROW_RETURN_IF_ERROR(CudaStatus(PrimitiveScratchBytes(keys, sort_bytes_), "plan a sort"));
    sortable_ = keys;
  }
  distinct_ = {.tile_count = tiles_.blocks(),
               .span_count = view_.key_count / kSpanPositions + 1,
               .scratch = {.bytes = sort_bytes_}};
  const bool weighted = std::ranges::any_of(parts_, &PartLayout::weighted);
  const bool sums_tiles = std::ranges::any_of(
      parts, [](const internal::BatchPart& part) { return NeedsTileSums(part.offsets); });
  HOTROW_RETURN_IF_ERROR(Carve(device_, [&](Carver& take) {
    take(view_.parts, parts.size());
    take(view_.keys, keys);
    take(view_.offsets, view_.offset_count);
    take(view_.weights, weighted ? keys : 0);
    take(view_.bags, weighted ? keys : 0);
    take(view_.distinct_keys, keys);
    take(view_.segments, keys);
    take(view_.hot_pieces, keys / kTermsPerHotPiece);
    take(view_.arrivals, keys / kTermsPerHotPiece);
    take(view_.warm_pieces, keys / kTermsPerWarmPiece);
    take(view_.piece_counts, parts.size());
    for (uint32_t** array : {&view_.numbers, &view_.sorted_sources, &distinct_.first_positions,
                             &distinct_.sources, &distinct_.sorted_numbers}) {
      take(*array, keys);
    }
    take(distinct_.tiles, distinct_.tile_count);
    if (sums_tiles) take(distinct_.tile_sums, distinct_.tile_count);
    take(distinct_.set, 2 * keys);
    take(distinct_.firsts, size_t{distinct_.span_count} * kSpanPositions / 32);
    take(distinct_.firsts_before_span, distinct_.span_count);
    take(distinct_.spans_done, 1);
    take(distinct_.findings, 1);
    take(distinct_.scratch.data, distinct_.scratch.bytes);
    for (Table& table : tables_) {
      const PartLayout& part = parts_[table.first_part];
      take(table.slots, size_t{(part.table_end - part.table_begin) / kTermsPerHotPiece} * part.dim);
    }
  }));
  return Carve(pinned_, [&](Carver& take) {
    take(distinct_.reported_findings, 1);
    take(distinct_.part_ends, parts.size());
  });
}

}  // namespace hotrow::gpu::train
