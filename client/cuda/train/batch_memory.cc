#include "client/cuda/train/batch_memory.h"

#include <bit>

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
  parts_.clear();
  tables_.clear();
  for (const internal::BatchPart& part : parts) {
    const uint32_t dim = specs[part.index].dim;
    if (tables_.empty() || tables_.back().index != part.index) {
      tables_.push_back(
          {part.index,
           {.begin = view_.key_count, .dim = dim, .team_bits = TeamBits(DivideUp(dim, kQuad))}});
    }
    const bool pooled = part.pooling != Pooling::kNone;
    HOTROW_CHECK(pooled ? part.keys.empty() || !part.offsets.empty() : part.offsets.empty());
    parts_.push_back({.dim = dim,
                      .first_position = view_.key_count,
                      .keys = static_cast<uint32_t>(part.keys.size()),
                      .first_offset = view_.offset_count,
                      .offsets = static_cast<uint32_t>(part.offsets.size()),
                      .table_begin = tables_.back().terms.begin,
                      .weighted = !part.weights.empty(),
                      .mean = part.pooling == Pooling::kMean});
    tables_.back().terms.end = view_.key_count += part.keys.size();
    view_.offset_count += part.offsets.size();
  }
  for (size_t part = 0, table = 0; part < parts.size(); ++part) {
    if (tables_[table].index != parts[part].index) ++table;
    parts_[part].table_end = tables_[table].terms.end;
  }
}

absl::Status BatchMemory::LayOut(std::span<const internal::BatchPart> parts,
                                 std::span<const TableSpec> specs) {
  ListParts(parts, specs);
  const size_t keys = view_.key_count;
  view_.set_size = std::bit_ceil(2 * keys);
  HOTROW_RETURN_IF_ERROR(
      CudaStatus(PrimitiveScratchBytes(keys + 1, view_.scratch.bytes), "plan a sort"));
  HOTROW_RETURN_IF_ERROR(Carve(device_, [&](Carver& take) {
    take(view_.parts, parts.size());
    take(view_.keys, keys);
    take(view_.offsets, view_.offset_count);
    take(view_.weights, keys);
    take(view_.set, view_.set_size + 1);
    take(view_.firsts_before, keys + 1);
    take(view_.distinct_keys, keys);
    for (uint32_t** array : {&view_.numbered.keys, &view_.numbered.values, &view_.first_positions,
                             &view_.sorted.keys, &view_.sorted.values}) {
      take(*array, keys);
    }
    take(view_.terms, keys);
    take(view_.starts, keys + 1);
    take(view_.scratch.data, view_.scratch.bytes);
    for (auto& [index, terms] : tables_) {
      take(terms.slots, PieceSlots(terms.end - terms.begin) * terms.dim);
    }
  }));
  return Carve(pinned_, [&](Carver& take) {
    take(report_.part_ends, parts.size());
    take(report_.wrong_offsets, 1);
  });
}

}  // namespace hotrow::gpu::train
