#include "client/cuda/train/quads.cuh"
#include "client/cuda/train/step_kernels.h"

namespace hotrow::gpu::train {
namespace {

// The terms of one key, or of one piece.
struct Terms {
  uint32_t begin;
  uint32_t end;
};

__device__ __forceinline__ Terms TermsOf(const BatchView& batch, uint32_t number) {
  return {Load(batch.starts + number), Load(batch.starts + number + 1)};
}

__device__ __forceinline__ Addend AddendOf(const SumArgs& args, uint32_t dim, uint32_t at) {
  const Term term = Load(args.batch.terms + at);
  return {Load(args.gradients + term.part) + uint64_t{term.row} * dim, term.weight,
          args.borrowed ? term.divisor : 1};
}

// The piece whose sum belongs in `slot`. Most slots have none.
__device__ __forceinline__ Terms PieceIn(const BatchView& batch, const TableTerms& table,
                                         uint32_t slot) {
  const uint32_t window = table.begin + slot / 2 * kPieceTerms;
  if (slot % 2 == 0) {
    const Terms key = TermsOf(batch, Load(batch.sorted.keys + window));
    if (key.begin == window) return {};
    const uint32_t begin = window + (key.begin - window) % kPieceTerms;
    return {begin, Least(begin + kPieceTerms, key.end)};
  }
  const uint32_t last = Least(window + kPieceTerms, table.end) - 1;
  const Terms key = TermsOf(batch, Load(batch.sorted.keys + last));
  if (key.begin < window || key.end - key.begin <= kPieceTerms) return {};
  return {key.begin, key.begin + kPieceTerms};
}

// There are few pieces and each is long, so loads in flight count for more than resident threads.
HOTROW_LARGE_KERNEL(4) AddPiecesKernel(const SumArgs args) {
  const uint64_t thread = ThreadInGrid();
  if (thread >= args.pieces.threads) return;
  const TablePieces job = Load(JobOf(args.pieces, thread));
  const TableTerms& table = job.terms;
  const Team team(thread - job.first_thread, table.team_bits);
  const Terms piece = PieceIn(args.batch, table, team.index);
  if (piece.begin >= piece.end) return;
#pragma unroll 1
  for (uint32_t column = team.lane * kQuad; column < table.dim; column += team.size * kQuad) {
    const uint32_t width = WidthAt(column, table.dim);
    StoreQuad(table.slots + uint64_t{team.index} * table.dim + column, width,
              AddUp<8>(piece.begin, piece.end, Dtype::kFp32, column, width,
                       [&](uint32_t at) { return AddendOf(args, table.dim, at); }));
  }
}

__device__ __forceinline__ Quad SumOf(const SumArgs& args, const TableTerms& table, Terms key,
                                      uint32_t column, uint32_t width) {
  const uint32_t count = key.end - key.begin;
  if (count <= kPieceTerms) {
    return AddUp<4>(key.begin, key.end, Dtype::kFp32, column, width,
                    [&](uint32_t at) { return AddendOf(args, table.dim, at); });
  }
  const uint32_t window = (key.begin - table.begin) / kPieceTerms;
  return AddUp<4>(0, (count - 1) / kPieceTerms + 1, Dtype::kFp32, column, width,
                  [&](uint32_t piece) {
                    const uint32_t slot = 2 * (window + piece) + (piece == 0 ? 1 : 0);
                    return Addend{table.slots + uint64_t{slot} * table.dim, 1};
                  });
}

HOTROW_LARGE_KERNEL(4) SumKernel(const SumArgs args) {
  const uint64_t thread = ThreadInGrid();
  if (thread >= args.tables.threads) return;
  const TableKeys job = Load(JobOf(args.tables, thread));
  const Team team(thread - job.first_thread, job.terms.team_bits);
  if (team.index >= job.count) return;
  const Terms terms = TermsOf(args.batch, job.first_number + team.index);
  float* const sum = Load(args.addresses + job.first_number + team.index);
#pragma unroll 1
  for (uint32_t column = team.lane * kQuad; column < job.terms.dim; column += team.size * kQuad) {
    const uint32_t width = WidthAt(column, job.terms.dim);
    StoreQuad(sum + column, width, SumOf(args, job.terms, terms, column, width));
  }
}

// One thread's share of the step of one row. A team takes the row in chunks of a quad each, and
// holds one chunk at a time.
//
// The teams of a warp have one table, so they meet at the same warp primitives. A team beyond the
// table's keys goes through the motions with no values.
class RowStep {
 public:
  __device__ RowStep(const SumArgs& args, const TableKeys* job, uint64_t thread)
      : args_(args),
        job_(job),
        table_(Load(&job->terms)),
        team_(thread - Load(&job->first_thread), table_.team_bits),
        dtype_(Load(&job->dtype)),
        optimizer_(Load(&job->optimizer)),
        number_(Load(&job->first_number) + team_.index) {
    if (team_.index >= Load(&job->count)) return;
    row_ = Load(args.addresses + number_);
    to_ = Load(args.stepped + number_);
    terms_ = TermsOf(args.batch, number_);
  }

  __device__ __forceinline__ void Run() {
    const uint32_t chunks = ((table_.dim - 1) / kQuad >> table_.team_bits) + 1;
    StartRow(optimizer_ == Optimizer::kRowwiseAdagrad ? SumOfSquares(chunks) : 0);

    bool storable = IsFinite(row_state_);
#pragma unroll 1
    for (uint32_t chunk = chunks; chunk-- > 0;) {
      Hold(chunk);
      const Stepped stepped = Step();
      storable &= stepped.storable;
      Write(stepped);
    }
    EndRow();
    if (!AllOfTeam(storable)) ReportUnstorable();
  }

 private:
  static constexpr uint32_t kNoChunk = 0xffffffff;

  struct Stepped {
    Quad words;
    Quad state[2];
    bool storable;
  };

  __device__ uint32_t column() const { return (chunk_ * team_.size + team_.lane) * kQuad; }
  __device__ uint32_t width() const { return row_ != nullptr ? WidthAt(column(), table_.dim) : 0; }
  __device__ float* state() const { return row_ + WordsOf(dtype_, table_.dim); }
  __device__ float* step_count() const { return row_ + Load(&job_->full_floats) - 1; }
  __device__ uint64_t key() const { return Load(args_.batch.distinct_keys + number_); }
  __device__ uint32_t first_lane() const { return threadIdx.x % kWarpThreads - team_.lane; }

  // The optimizer's state is some arrays of dim floats, and then perhaps one float for the row.
  __device__ uint32_t state_arrays() const {
    if (optimizer_ == Optimizer::kAdam || optimizer_ == Optimizer::kFtrl) return 2;
    return optimizer_ == Optimizer::kAdagrad ? 1 : 0;
  }
  __device__ float* row_state() const { return state() + state_arrays() * table_.dim; }
  __device__ bool has_row_state() const {
    return optimizer_ == Optimizer::kAdam || optimizer_ == Optimizer::kRowwiseAdagrad;
  }

  __device__ __forceinline__ void Hold(uint32_t chunk) {
    if (chunk == chunk_) return;
    chunk_ = chunk;
    values_ = gradient_ = {};
    if (width() == 0) return;
    const Quad words = LoadQuad(row_ + WordsOf(dtype_, column()), WordsOf(dtype_, width()));
    gradient_ = Divided(SumOf(args_, table_, terms_, column(), width()), args_.divisor);
    values_ = Unpacked(dtype_, words);
    const row_math::StepConstants constants = Load(&job_->constants);
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      gradient_.v[i] = i < width() ? row_math::Decayed(constants, gradient_.v[i], values_.v[i]) : 0;
    }
  }

  // In the order of row_math::kSumLanes, whose lanes are the quads of eight threads. Those that a
  // small team lacks would add +0.
  __device__ __forceinline__ float SumOfSquares(uint32_t chunks) {
    constexpr uint32_t kThreads = row_math::kSumLanes / kQuad;
    Quad sum = {};
#pragma unroll 1
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
      Hold(chunk);
#pragma unroll 1
      for (uint32_t lane = team_.lane % kThreads; lane < team_.size; lane += kThreads) {
#pragma unroll
        for (uint32_t i = 0; i < kQuad; ++i) {
          const float square = gradient_.v[i] * gradient_.v[i];
          sum.v[i] +=
              team_.size > kThreads ? __shfl_sync(kWholeWarp, square, first_lane() + lane) : square;
        }
      }
    }
#pragma unroll 1
    for (uint32_t half = Least(team_.size, kThreads) / 2; half > 0; half /= 2) {
#pragma unroll
      for (float& lane : sum.v)
        lane += __shfl_sync(kWholeWarp, lane, first_lane() + (team_.lane ^ half));
    }
    return (sum.v[0] + sum.v[2]) + (sum.v[1] + sum.v[3]);
  }

  __device__ __forceinline__ void StartRow(float sum_of_squares) {
    if (row_ == nullptr) return;
    if (has_row_state()) {
      const row_math::StepConstants constants = Load(&job_->constants);
      row_state_ = Load(row_state());
      rate_ = optimizer_ == Optimizer::kAdam
                  ? row_math::AdamRate(constants, row_state_)
                  : row_math::RowwiseAdagradRate(constants, sum_of_squares, table_.dim, row_state_);
    }
    if (dtype_ != Dtype::kFp32) {
      steps_ = Load(step_count());
      rounding_seed_ =
          row_codec::NextRoundingSeed(row_math::RowSeed(Load(&job_->seed), key()), steps_);
    }
  }

  __device__ __forceinline__ Stepped Step() const {
    Stepped next = {values_, {}, true};
    if (width() == 0) return next;
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      if (i < state_arrays())
        next.state[i] = LoadQuad(state() + i * table_.dim + column(), width());
    }
    const row_math::StepConstants c = Load(&job_->constants);
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      const float gradient = gradient_.v[i];
      float& value = next.words.v[i];
      if (optimizer_ == Optimizer::kSgd) {
        row_math::SgdStep(c, gradient, value);
      } else if (optimizer_ == Optimizer::kRowwiseAdagrad) {
        value -= rate_ * gradient;
      } else if (optimizer_ == Optimizer::kAdagrad) {
        row_math::AdagradStep(c, gradient, value, next.state[0].v[i]);
      } else if (optimizer_ == Optimizer::kAdam) {
        row_math::AdamStep(c, rate_, gradient, value, next.state[0].v[i], next.state[1].v[i]);
      } else if (c.lr != 0) {
        row_math::FtrlStep(c, gradient, value, next.state[0].v[i], next.state[1].v[i]);
      }
    }
    next.storable = IsFinite(next.state[0], width()) && IsFinite(next.state[1], width()) &&
                    (dtype_ == Dtype::kFp32 ? IsFinite(next.words, width()) : Round(next.words));
    return next;
  }

  // Packs values into halves. Returns whether they fit.
  __device__ __forceinline__ bool Round(Quad& quad) const {
    const bool fp16 = dtype_ == Dtype::kFp16;
    uint32_t words[kQuad / 2] = {};
    bool fit = true;
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      if (i >= width()) continue;
      const uint32_t random = row_codec::RoundingBits(rounding_seed_, column() + i, quad.v[i]);
      const uint32_t half =
          fp16 ? row_codec::ToFp16(quad.v[i], random) : row_codec::ToBf16(quad.v[i], random);
      fit &= (half & 0x7fffU) < (fp16 ? row_codec::kFp16Infinity : row_codec::kBf16Infinity);
      words[i / 2] |= half << 16 * (i % 2);
    }
    memcpy(&quad.v[0], &words[0], sizeof(float));
    memcpy(&quad.v[1], &words[1], sizeof(float));
    return fit;
  }

  // Every lane has read what belongs to the whole row before any gets past this.
  __device__ __forceinline__ bool AllOfTeam(bool vote) const {
    const uint32_t team = kWholeWarp >> (kWarpThreads - team_.size) << first_lane();
    return (__ballot_sync(kWholeWarp, !vote) & team) == 0;
  }

  __device__ __forceinline__ void ReportUnstorable() const {
    if (team_.lane != 0) return;
    Store(args_.stepped + number_, static_cast<float*>(nullptr));
    const uint64_t table = uint64_t{Load(&job_->table)} + 1;
    if (CompareSwapRelaxed(&args_.faults->unstorable_table, uint64_t{0}, table) == 0) {
      Store(&args_.faults->unstorable_key, key());
    }
  }

  __device__ __forceinline__ void Write(const Stepped& stepped) const {
    if (width() == 0) return;
    StoreQuad(to_ + WordsOf(dtype_, column()), WordsOf(dtype_, width()), stepped.words);
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      if (i < state_arrays())
        StoreQuad(to_ + (state() - row_) + i * table_.dim + column(), width(), stepped.state[i]);
    }
  }

  __device__ __forceinline__ void EndRow() const {
    if (row_ == nullptr || team_.lane != 0) return;
    if (has_row_state()) Store(to_ + (row_state() - row_), row_state_);
    if (dtype_ != Dtype::kFp32) Store(to_ + (step_count() - row_), steps_);
  }

  const SumArgs& args_;
  const TableKeys* const job_;
  const TableTerms table_;
  const Team team_;
  const Dtype dtype_;
  const Optimizer optimizer_;
  const uint32_t number_;
  float* row_ = nullptr;
  float* to_ = nullptr;
  Terms terms_ = {};

  float row_state_ = 0;
  float rate_ = 0;
  float steps_ = 0;
  uint32_t rounding_seed_ = 0;

  uint32_t chunk_ = kNoChunk;
  Quad values_ = {};
  Quad gradient_ = {};  // Divided, and with the weight decay.
};

HOTROW_LARGE_KERNEL(4) StepKernel(const SumArgs args) {
  const uint64_t thread = ThreadInGrid();
  if (thread < args.tables.threads) RowStep(args, JobOf(args.tables, thread), thread).Run();
}

cudaError_t LaunchAfterPieces(void (*kernel)(SumArgs), const SumArgs& args, cudaStream_t stream) {
  const cudaError_t error = Launch(AddPiecesKernel, BlocksFor(args.pieces.threads), stream, args);
  return error == cudaSuccess ? Launch(kernel, BlocksFor(args.tables.threads), stream, args)
                              : error;
}

}  // namespace

cudaError_t PreloadStepKernels() { return Preload(AddPiecesKernel, SumKernel, StepKernel); }

cudaError_t LaunchSum(const SumArgs& args, cudaStream_t stream) {
  return LaunchAfterPieces(SumKernel, args, stream);
}

cudaError_t LaunchStep(const SumArgs& args, cudaStream_t stream) {
  return LaunchAfterPieces(StepKernel, args, stream);
}

}  // namespace hotrow::gpu::train
