#include <algorithm>
#include <vector>

#include "client/cuda/train/addends.cuh"
#include "client/cuda/train/parcel.cuh"
#include "client/cuda/train/row_step.cuh"
#include "client/cuda/train/step_kernels.h"

namespace hotrow::gpu::train {
namespace {

static_assert(kLightTerms == kStagedPerThread && kMaxDim <= UINT16_MAX);
static_assert(26 * (sizeof(TableStep) + sizeof(PartGradient) + 2 * sizeof(BlockRange)) <=
                  sizeof(Parcel::held),
              "a model of Criteo's data should need no upload");

constexpr uint32_t kTermsInFlight = 8;
constexpr uint32_t kMostKeysInTurn = 8;
constexpr uint32_t kMostPiecesInTurn = 8;

// Slots are written by other blocks of the same launch.
constexpr Caching kTermCaching = Caching::kPastL1;

// Whether its light keys take the short way, if their rows are aligned too.
HOTROW_HOST_DEVICE bool IsPlain(const TableStep& table) {
  const uint32_t most_dim = kWarpThreads * kQuad * (HoldsRows(table.optimizer) ? kHeldQuads : 1);
  return table.aligned && !table.divides && table.dtype == Dtype::kFp32 && table.dim <= most_dim;
}

void ChooseTeams(TableStep& table) {
  const uint32_t quads = DivideUp(table.dim, kQuad);
  table.team_bits = TeamBits(quads);
  // Threads that a short row leaves idle still help to stage a piece.
  table.piece_team_bits = TeamBits(std::max(quads, 4U));
  if (!IsPlain(table) || !HoldsRows(table.optimizer)) return;
  const uint32_t least = std::min(quads, row_math::kSumLanes / kQuad);
  table.team_bits = TeamBits(std::max<uint32_t>(DivideUp(quads, kHeldQuads), least));
}

// Only the GPU knows how many pieces there are, but each takes kLightTerms repeats or more.
uint64_t MostPieceThreads(const TableStep& table) {
  return uint64_t{(table.terms - table.count) / kLightTerms} << table.piece_team_bits;
}

struct RowPlaces {
  const float* from;
  float* to;
};

struct StepShared {
  Addend staged[kStagedPerBlock];
  RowPlaces keys[kBlockThreads];
  uint8_t term_counts[kBlockThreads];  // 0 for a key that is not light.
  TableStep table;
};

template <Optimizer kOptimizer, bool kHalves>
class BlockStep {
 public:
  __device__ BlockStep(const StepArgs& args, StepShared& shared)
      : args_(args), batch_(args.batch), shared_(shared), table_(shared.table) {}

  __device__ __forceinline__ void TakeLightKeys(uint32_t block) const {
    const uint32_t most = (kBlockThreads >> table_.team_bits) * table_.turns;
    const uint32_t count = Least(most, table_.count - block * most);
    const uint32_t first = table_.first_number + block * most;
    const bool plain = StageLightKey(first, count) && IsPlain(table_);
    if (__syncthreads_or(!plain) != 0) {
      FinishLightKeys<false>(first, count);
    } else if constexpr (HoldsRows(kOptimizer)) {
      FinishHeldKeys(first, count);
    } else {
      FinishLightKeys<true>(first, count);
    }
  }

  // The hot pieces come first, as they take longest.
  __device__ __forceinline__ void TakePieces(uint32_t block) const {
    const uint32_t bits = table_.piece_team_bits;
    const Team team(block * kBlockThreads + threadIdx.x, bits);
    const PieceCounts counts = Load(&batch_.piece_counts[table_.first_part].counts);
#pragma unroll 1
    for (uint32_t index = team.index; __any_sync(kWholeWarp, index < counts.hot + counts.warm);
         index += table_.piece_blocks * (kBlockThreads >> bits)) {
      const bool hot = index < counts.hot;
      Piece piece = {};
      if (hot) {
        piece = Load(batch_.hot_pieces + table_.first_position / kTermsPerHotPiece + index);
      } else if (index - counts.hot < counts.warm) {
        piece = Load(batch_.warm_pieces + table_.first_position / kTermsPerWarmPiece +
                     (index - counts.hot));
      }
      if (__any_sync(kWholeWarp, hot)) FillSlot(team, hot, index, piece);
      if (!__any_sync(kWholeWarp, piece.begin < piece.end)) continue;
      const RowPlaces row = piece.begin < piece.end ? RowOf(piece.number) : RowPlaces{};
      Finish<true, false>(team, piece.number, row, [&](uint32_t column, uint32_t width) {
        return AddUp(team, piece.begin, piece.end, hot, column, width);
      });
    }
  }

 private:
  static constexpr bool kRowwise = Rule<kOptimizer>::kRowwise;

  __device__ Dtype given() const { return KnownDtype<kHalves>(args_.gradient_dtype); }

  __device__ __forceinline__ RowPlaces RowOf(uint32_t number) const {
    float* const address = Load(args_.addresses + number);
    if constexpr (kOptimizer == Optimizer::kNone) return {nullptr, address};
    return {address, Load(args_.stepped + number)};
  }

  __device__ __forceinline__ void Check(float value) const {
    if (args_.checks && !IsFinite(value)) {
      StoreRelaxed(&args_.faults->non_finite_table, table_.table + 1);
    }
  }

  __device__ __forceinline__ Addend AddendOf(uint32_t source) const {
    const auto part_at = [&](uint32_t i) {
      return Unpack(args_.parcel, args_.parts, table_.first_part + i);
    };
    const uint32_t index =
        LastAtMost(table_.parts, source, [&](uint32_t i) { return part_at(i).first_source; });
    const PartGradient part = part_at(index);
    const PartLayout* const layout = batch_.parts + table_.first_part + index;
    uint32_t row = source - part.first_source;
    Addend addend = {nullptr, 1, 1};
    if (part.weighted) {
      const uint32_t position = Load(&layout->first_position) + row;
      row = Load(batch_.bags + position);
      addend.weight = Load(batch_.weights + position);
      Check(addend.weight);
    } else if (part.divided) {
      addend.divisor = BagKeys(batch_.offsets + Load(&layout->first_offset), Load(&layout->offsets),
                               Load(&layout->keys), row)
                           .mean_divisor();
    }
    addend.row = part.rows + uint64_t{row} * part.stride;
    return addend;
  }

  // Has the next key's rows on their way, at no cost in registers.
  __device__ __forceinline__ void Prefetch(const Team& team, Dtype dtype, uint32_t key) const {
    const uint32_t column = team.lane * kQuad;
    if (shared_.term_counts[key] == 0 || column >= table_.dim) return;
    PrefetchToL2(shared_.staged[key * kLightTerms].row + WordsOf(given(), column));
    if constexpr (kOptimizer != Optimizer::kNone) {
      const float* const row = shared_.keys[key].from;
      PrefetchToL2(row + WordsOf(dtype, column));
#pragma unroll
      for (uint32_t i = 0; i != Rule<kOptimizer>::kArrays; ++i) {
        PrefetchToL2(row + WordsOf(dtype, table_.dim) + i * table_.dim + column);
      }
    }
  }

  // A thread for each key. Returns false if its rows are not aligned to 16 bytes.
  __device__ __forceinline__ bool StageLightKey(uint32_t first, uint32_t count) const {
    const uint32_t key = threadIdx.x;
    if (key >= count) return true;
    const Segment segment = Load(batch_.segments + first + key);
    const uint32_t terms =
        segment.end - segment.begin <= kLightTerms ? segment.end - segment.begin : 0;
    shared_.term_counts[key] = terms;
    if (terms == 0) return true;
    uint32_t sources[kLightTerms];
#pragma unroll
    for (uint32_t i = 0; i < kLightTerms; ++i) {
      sources[i] = i < terms ? Load(batch_.sorted_sources + segment.begin + i) : 0;
    }
    const RowPlaces row = RowOf(first + key);
    shared_.keys[key] = row;
#pragma unroll 1
    for (uint32_t i = 0; i < terms; ++i) {
      shared_.staged[key * kLightTerms + i] = AddendOf(sources[0]);
#pragma unroll
      for (uint32_t j = 1; j < kLightTerms; ++j) sources[j - 1] = sources[j];
    }
    return (reinterpret_cast<uintptr_t>(row.from) | reinterpret_cast<uintptr_t>(row.to)) %
               sizeof(float4) ==
           0;
  }

  template <bool kPlain>
  __device__ __forceinline__ void FinishLightKeys(uint32_t first, uint32_t count) const {
    const Team team(threadIdx.x, table_.team_bits);
    const uint32_t teams = kBlockThreads >> table_.team_bits;
    const bool aligned = kPlain || table_.aligned;
    const bool divides = !kPlain && table_.divides;
#pragma unroll 1
    for (uint32_t taken = 0; taken < count; taken += teams) {
      const uint32_t key = taken + team.index;
      if (key + teams < count) {
        Prefetch(team, kPlain ? Dtype::kFp32 : table_.dtype, key + teams);
      }
      const uint32_t terms = key < count ? shared_.term_counts[key] : 0;
      if (kRowwise ? !__any_sync(kWholeWarp, terms != 0) : terms == 0) continue;
      const RowPlaces row = terms != 0 ? shared_.keys[key] : RowPlaces{};
      Finish<false, kPlain>(team, first + key, row, [&](uint32_t column, uint32_t width) {
        RunningSum total(column, width);
        const Addend* const addends = shared_.staged + key * kLightTerms;
        if (terms == 1 && aligned && !divides) {
          total.Add<1, kTermCaching>(
              addends, 1, {.aligned = true, .read_once = table_.read_once, .given = given()});
        } else {
          total.Add<kLightTerms, kTermCaching>(
              addends, terms, {.aligned = aligned, .divided = divides, .given = given()});
        }
        Check(total.taint());
        return total.sum();
      });
    }
  }

  __device__ __forceinline__ void FinishHeldKeys(uint32_t first, uint32_t count) const {
    const Team team(threadIdx.x, table_.team_bits);
#pragma unroll 1
    for (uint32_t taken = 0; taken < count; taken += kBlockThreads >> table_.team_bits) {
      const uint32_t key = taken + team.index;
      const uint32_t terms = key < count ? shared_.term_counts[key] : 0;
      const RowPlaces row = terms != 0 ? shared_.keys[key] : RowPlaces{};
      float taint = 0;
      if (!StepHeldRow<kOptimizer, kTermCaching>(table_, team, row.from, row.to,
                                                 shared_.staged + key * kLightTerms, terms, given(),
                                                 args_.divisor, taint)) {
        ReportUnstorable(first + key);
      }
      Check(taint);
    }
  }

  // Of the sorted terms from `begin` to `end`, or else of those slots.
  __device__ __forceinline__ Quad AddUp(const Team& team, uint32_t begin, uint32_t end, bool slots,
                                        uint32_t column, uint32_t width) const {
    RunningSum total(column, width);
    AddendWindow(shared_.staged, team)
        .Visit(
            begin, end, end,
            [&](uint32_t at) { return slots ? 0 : Load(batch_.sorted_sources + at); },
            [&](uint32_t at, uint32_t source) {
              return slots ? Addend{table_.slots + uint64_t{at} * table_.dim, 1, 1}
                           : AddendOf(source);
            },
            [&](const Addend* addends, uint32_t count) {
              return total.Add<kTermsInFlight, kTermCaching>(
                  addends, count,
                  {Dtype::kFp32, table_.aligned, table_.divides, table_.read_once && !slots,
                   slots ? Dtype::kFp32 : given()});
            });
    if (!slots) Check(total.taint());
    return total.sum();
  }

  // Adds up a hot piece. It then stands for its key's slots if it was the last, or else for
  // nothing.
  __device__ __forceinline__ void FillSlot(const Team& team, bool hot, uint32_t slot,
                                           Piece& piece) const {
#pragma unroll 1
    for (uint32_t chunk = 0; chunk < table_.dim; chunk += team.size * kQuad) {
      const uint32_t column = chunk + team.lane * kQuad;
      const uint32_t width = hot ? WidthAt(column, table_.dim) : 0;
      StoreQuad(table_.slots + uint64_t{slot} * table_.dim + column, width,
                AddUp(team, piece.begin, hot ? piece.end : piece.begin, false, column, width));
    }
    __syncwarp();
    uint32_t filled = 0;
    if (hot && team.lane == 0) {
      const Segment key = Load(batch_.segments + piece.number);
      const uint32_t pieces = (key.end - key.begin - 1) / kPieceTerms + 1;
      uint32_t* const arrivals =
          batch_.arrivals + table_.first_position / kTermsPerHotPiece + piece.first_piece;
      FenceGpu();
      if (AddRelaxed(arrivals, 1) + 1 == pieces) {
        filled = pieces;
        StoreRelaxed(arrivals, 0U);
        FenceGpu();
      }
    }
    __syncwarp();
    filled = __shfl_sync(kWholeWarp, filled, threadIdx.x % kWarpThreads - team.lane);
    if (!hot) return;
    piece.begin = piece.first_piece;
    piece.end = piece.first_piece + filled;
  }

  template <bool kSumFirst, bool kPlain, typename SumAt>
  __device__ __forceinline__ void Finish(const Team& team, uint32_t number, const RowPlaces& row,
                                         SumAt sum_at) const {
    if constexpr (kOptimizer == Optimizer::kNone) {
#pragma unroll 1
      for (uint32_t chunk = 0; chunk < table_.dim; chunk += team.size * kQuad) {
        const uint32_t column = chunk + team.lane * kQuad;
        const uint32_t width = row.to != nullptr ? WidthAt(column, table_.dim) : 0;
        StoreQuad(row.to + column, width, sum_at(column, width));
      }
    } else if (!StepRow<kOptimizer, kSumFirst, kPlain>(table_, team, row.from, row.to,
                                                       batch_.distinct_keys + number, args_.divisor,
                                                       sum_at)) {
      ReportUnstorable(number);
    }
  }

  __device__ __forceinline__ void ReportUnstorable(uint32_t number) const {
    Store(args_.stepped + number, static_cast<float*>(nullptr));
    FaultRecord* const faults = args_.faults;
    const uint64_t table = uint64_t{table_.table} + 1;
    if (CompareSwapRelaxed(&faults->unstorable_table, uint64_t{0}, table) == 0) {
      Store(&faults->unstorable_key, Load(batch_.distinct_keys + number));
    }
  }

  const StepArgs& args_;
  const BatchView& batch_;
  StepShared& shared_;
  const TableStep& table_;
};

// Job 2t has the pieces of table t, and job 2t + 1 its light keys.
template <Optimizer kOptimizer, bool kHalves>
HOTROW_LARGE_KERNEL(kOptimizer <= Optimizer::kAdagrad ? 6 : 5)
StepKernel(const StepArgs args) {
  const BlockInJob place = FindBlock(args.parcel, args.blocks);
  auto& shared = Shared<StepShared>();
  if (threadIdx.x == 0) shared.table = Unpack(args.parcel, args.tables, place.job / 2);
  __syncthreads();
  const BlockStep<kOptimizer, kHalves> step(args, shared);
  if (place.job % 2 == 0) {
    step.TakePieces(place.block);
  } else {
    step.TakeLightKeys(place.block);
  }
}

// Each thread looks at a bag, and then the warp reads the gradients of those that are empty.
HOTROW_KERNEL CheckEmptyBagsKernel(const StepArgs args) {
  const BatchView& batch = args.batch;
  const auto at = static_cast<uint32_t>(ThreadInGrid());
  uint32_t index = 0;
  uint32_t bag = 0;
  bool empty = false;
  if (at < batch.offset_count) {
    index = LastAtMost(batch.part_count, at,
                       [&](uint32_t i) { return Load(&batch.parts[i].first_offset); });
    const PartLayout part = Load(batch.parts + index);
    bag = at - part.first_offset;
    const BagKeys keys(batch.offsets + part.first_offset, part.offsets, part.keys, bag);
    empty = keys.begin == keys.end;
  }
  for (uint32_t lanes = __ballot_sync(kWholeWarp, empty); lanes != 0; lanes &= lanes - 1) {
    const uint32_t lane = __ffs(static_cast<int>(lanes)) - 1;
    const uint32_t its_part = __shfl_sync(kWholeWarp, index, lane);
    const uint32_t dim = Load(&batch.parts[its_part].dim);
    const PartGradient part = Unpack(args.parcel, args.parts, its_part);
    const float* const row = part.rows + uint64_t{__shfl_sync(kWholeWarp, bag, lane)} * part.stride;
    bool finite = true;
    for (uint32_t column = threadIdx.x % kWarpThreads * kQuad; column < dim;
         column += kWarpThreads * kQuad) {
      const Dtype dtype = args.gradient_dtype;
      finite &=
          IsFinite(LoadGivenQuad(dtype, row + WordsOf(dtype, column), WidthAt(column, dim)), kQuad);
    }
    if (!finite) {
      StoreRelaxed(&args.faults->non_finite_table, Load(&batch.parts[its_part].table) + 1);
    }
  }
}

// By optimizer.
template <bool kHalves>
constexpr void (*kStepKernels[])(StepArgs) = {
    StepKernel<Optimizer::kNone, kHalves>,    StepKernel<Optimizer::kSgd, kHalves>,
    StepKernel<Optimizer::kAdagrad, kHalves>, StepKernel<Optimizer::kRowwiseAdagrad, kHalves>,
    StepKernel<Optimizer::kAdam, kHalves>,    StepKernel<Optimizer::kFtrl, kHalves>};

}  // namespace

cudaError_t PreloadStepKernels() {
  cudaError_t error = Preload(CheckEmptyBagsKernel);
  for (const auto kernel : kStepKernels<false>) {
    if (error == cudaSuccess) error = Preload(kernel);
  }
  for (const auto kernel : kStepKernels<true>) {
    if (error == cudaSuccess) error = Preload(kernel);
  }
  return error;
}

BlockPlan PlanStep(Optimizer optimizer, std::span<TableStep> tables, uint32_t multiprocessors) {
  std::vector<uint32_t> chosen;
  uint64_t light_threads = 0;
  uint64_t piece_threads = 0;
  for (uint32_t i = 0; i < tables.size(); ++i) {
    TableStep& table = tables[i];
    if (table.optimizer != optimizer) continue;
    chosen.push_back(i);
    ChooseTeams(table);
    light_threads += uint64_t{table.count} << table.team_bits;
    piece_threads += MostPieceThreads(table);
  }
  const uint32_t light_turns = TurnsFor(light_threads, multiprocessors, kMostKeysInTurn);
  const uint32_t piece_turns = TurnsFor(piece_threads, multiprocessors, kMostPiecesInTurn);
  // Pieces take longer, so they start some tables ahead of the light keys. Not all at once, as both
  // read the same gradients if there are bags.
  const size_t lead = chosen.size() / 10 + 1;
  BlockPlan plan;
  for (size_t i = 0; i < chosen.size() + lead; ++i) {
    if (i < chosen.size()) {
      TableStep& table = tables[chosen[i]];
      table.piece_blocks = BlocksFor(MostPieceThreads(table), kBlockThreads * piece_turns);
      plan.Add(2 * chosen[i], table.piece_blocks);
    }
    if (i < lead) continue;
    const uint32_t index = chosen[i - lead];
    TableStep& table = tables[index];
    table.turns = std::min(light_turns, 1U << table.team_bits);  // A thread stages one key.
    plan.Add(2 * index + 1,
             DivideUp(table.count, (kBlockThreads >> table.team_bits) * table.turns));
  }
  return plan;
}

cudaError_t LaunchStep(Optimizer optimizer, const StepArgs& args, cudaStream_t stream) {
  const auto* const kernels =
      args.gradient_dtype == Dtype::kFp32 ? kStepKernels<false> : kStepKernels<true>;
  return Launch(kernels[static_cast<size_t>(optimizer)], args.blocks.blocks, stream, args);
}

cudaError_t LaunchCheckEmptyBags(const StepArgs& args, cudaStream_t stream) {
  return Launch(CheckEmptyBagsKernel, BlocksFor(args.batch.offset_count), stream, args);
}

}  // namespace hotrow::gpu::train
