#include <algorithm>
#include <bit>

#include "client/cuda/train/distinct_kernels.h"
#include "client/cuda/train/quads.cuh"
#include "common/key_hash.h"

namespace hotrow::gpu::train {
namespace {

constexpr uint32_t kVacant = 0xffffffff;

struct ReportArgs {
  BatchView batch;
  DistinctReport report;
};

// Of parts that start at the same place, only the last has anything.
__device__ __forceinline__ uint32_t PartAt(const BatchView& batch, uint32_t position) {
  return LastAtMost(batch.part_count, position,
                    [&](uint32_t i) { return Load(&batch.parts[i].first_position); });
}

HOTROW_KERNEL CheckOffsetsKernel(const BatchView batch) {
  const uint64_t at = ThreadInGrid();
  if (at >= batch.offset_count) return;
  const PartLayout part = Load(batch.parts + LastAtMost(batch.part_count, at, [&](uint32_t i) {
                                 return Load(&batch.parts[i].first_offset);
                               }));
  const int64_t offset = Load(batch.offsets + at);
  const bool follows =
      at == part.first_offset ? offset == 0 : offset >= Load(batch.offsets + at - 1);
  if (!follows || offset > int64_t{part.keys}) StoreRelaxed(batch.set + batch.set_size, 0U);
}

// Leaves each key's first position in the set, and notes for each position where that is. Most
// repeats of a hot key only read.
HOTROW_KERNEL InsertKernel(const BatchView batch) {
  if (ThreadInGrid() >= batch.key_count) return;
  const auto position = static_cast<uint32_t>(ThreadInGrid());
  const PartLayout part = Load(batch.parts + PartAt(batch, position));
  const uint64_t key = Load(batch.keys + position);
  // Hashed twice, as the keys that one rank owns have alike hashes.
  uint64_t place = HashKey(HashKey(key) + part.table_begin);
  for (;; ++place) {
    place &= batch.set_size - 1;
    uint32_t other = LoadRelaxed(batch.set + place);
    if (other == kVacant) other = CompareSwapRelaxed(batch.set + place, kVacant, position);
    if (other == kVacant) break;
    if (other >= part.table_begin && other < part.table_end && Load(batch.keys + other) == key) {
      if (position < other) MinRelaxed(batch.set + place, position);
      break;
    }
  }
  Store(batch.numbered.keys + position, static_cast<uint32_t>(place));
}

HOTROW_KERNEL MarkFirstsKernel(const BatchView batch) {
  const uint64_t position = ThreadInGrid();
  if (position >= batch.key_count) return;
  if (position == 0) Store(batch.firsts_before + batch.key_count, 0U);  // The scan reads it.
  const uint32_t first = Load(batch.set + Load(batch.numbered.keys + position));
  Store(batch.numbered.keys + position, first);
  Store(batch.firsts_before + position, first == position ? 1U : 0U);
}

HOTROW_KERNEL NumberKernel(const BatchView batch) {
  if (ThreadInGrid() >= batch.key_count) return;
  const auto position = static_cast<uint32_t>(ThreadInGrid());
  const uint32_t first = Load(batch.numbered.keys + position);
  const uint32_t number = Load(batch.firsts_before + first);
  Store(batch.numbered.keys + position, number);
  Store(batch.numbered.values + position, position);
  if (first != position) return;
  Store(batch.distinct_keys + number, Load(batch.keys + position));
  Store(batch.first_positions + number, position);
}

__device__ __forceinline__ uint32_t DistinctBefore(const BatchView& batch, uint32_t position) {
  return position == 0 ? 0 : Load(batch.firsts_before + position);
}

HOTROW_KERNEL ReportKernel(const ReportArgs args) {
  const BatchView& batch = args.batch;
  const uint64_t i = ThreadInGrid();
  if (i < batch.part_count) {
    const PartLayout part = Load(batch.parts + i);
    Store(args.report.part_ends + i, DistinctBefore(batch, part.first_position + part.keys));
  }
  if (i == 0) Store(args.report.wrong_offsets, ~Load(batch.set + batch.set_size));
}

HOTROW_KERNEL ListTermsKernel(const BatchView batch) {
  if (ThreadInGrid() >= batch.key_count) return;
  const auto i = static_cast<uint32_t>(ThreadInGrid());
  const uint32_t number = Load(batch.sorted.keys + i);
  if (i == 0 || Load(batch.sorted.keys + i - 1) != number) Store(batch.starts + number, i);
  if (i + 1 == batch.key_count) Store(batch.starts + number + 1, batch.key_count);

  const uint32_t position = Load(batch.sorted.values + i);
  const uint32_t index = PartAt(batch, position);
  const PartLayout part = Load(batch.parts + index);
  float divisor = 1;
  uint32_t row = position - part.first_position;
  if (part.offsets != 0) {
    const int64_t* const offsets = batch.offsets + part.first_offset;
    row = LastAtMost(part.offsets, row, [&](uint32_t bag) { return Load(offsets + bag); });
    if (part.mean) divisor = BagKeys(offsets, part.offsets, part.keys, row).mean_divisor();
  }
  Store(batch.terms + i,
        Term{index, row, part.weighted ? Load(batch.weights + position) : 1, divisor});
}

}  // namespace

cudaError_t PreloadDistinctKernels() {
  return Preload(CheckOffsetsKernel, InsertKernel, MarkFirstsKernel, NumberKernel, ReportKernel,
                 ListTermsKernel);
}

cudaError_t LaunchNumbering(const BatchView& batch, const DistinctReport& report,
                            cudaStream_t stream) {
  const uint32_t blocks = BlocksFor(batch.key_count);
  cudaError_t error =
      cudaMemsetAsync(batch.set, 0xff, (batch.set_size + 1) * sizeof(uint32_t), stream);
  if (error == cudaSuccess) {
    error = Launch(CheckOffsetsKernel, BlocksFor(batch.offset_count), stream, batch);
  }
  if (error == cudaSuccess) error = Launch(InsertKernel, blocks, stream, batch);
  if (error == cudaSuccess) error = Launch(MarkFirstsKernel, blocks, stream, batch);
  if (error == cudaSuccess && blocks != 0) {
    error = ExclusiveSum(batch.firsts_before, batch.key_count + 1, batch.scratch, stream);
  }
  if (error == cudaSuccess) error = Launch(NumberKernel, blocks, stream, batch);
  if (error != cudaSuccess) return error;
  return Launch(ReportKernel, BlocksFor(batch.part_count), stream, ReportArgs{batch, report});
}

cudaError_t LaunchListTerms(const BatchView& batch, uint32_t distinct, cudaStream_t stream) {
  if (distinct == 0) return cudaSuccess;
  const auto bits = static_cast<int>(std::bit_width((distinct - 1) | 1));
  const cudaError_t error =
      SortPairs(batch.numbered, batch.sorted, batch.key_count, bits, batch.scratch, stream);
  if (error != cudaSuccess) return error;
  return Launch(ListTermsKernel, BlocksFor(batch.key_count), stream, batch);
}

}  // namespace hotrow::gpu::train
