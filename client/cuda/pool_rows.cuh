// Pooling. A block takes some consecutive bags, and goes through their keys in chunks of one for
// each thread. Each thread says where its key's row is, and then the whole block adds them up.

#ifndef HOTROW_CLIENT_CUDA_POOL_ROWS_CUH_
#define HOTROW_CLIENT_CUDA_POOL_ROWS_CUH_

#include <cmath>
#include <cstdint>

#include "client/cache/bags.h"
#include "client/cuda/caller_values.cuh"
#include "client/cuda/lengths.cuh"
#include "client/cuda/lookup_kernels.h"
#include "client/cuda/row_pieces.cuh"

namespace hotrow::gpu {

// Applies `f` to each value of `a` and its counterpart in `b`.
template <typename F>
__device__ __forceinline__ float Zip(float a, float b, F f) {
  return f(a, b);
}

template <typename F>
__device__ __forceinline__ float4 Zip(float4 a, float4 b, F f) {
  return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)};
}

// Some consecutive keys, counted from their part's first.
struct KeySpan {
  // The first chunk of them, and the rest.
  __device__ KeySpan chunk() const {
    return {first, end - first < kBlockThreads ? end : first + kBlockThreads};
  }
  __device__ KeySpan rest() const { return {chunk().end, end}; }
  __device__ bool empty() const { return first >= end; }

  int64_t first;
  int64_t end;
};

// Some consecutive bags, counted from their job's first.
struct BagSpan {
  __device__ static BagSpan OfBlock(const LookupJob& job, uint32_t block) {
    const uint32_t most = job.shape.rows_per_block;
    const uint64_t first = uint64_t{block} * most;
    return {first, job.bags - first < most ? static_cast<uint32_t>(job.bags - first) : most};
  }

  uint64_t first;
  uint32_t count;
};

// Where the sum is carried across the end of a chunk, which `key` follows. Such ends within a slice
// are kBlockThreads or more from its start and from each other, even those of different blocks.
// Their sums lie backwards from the end of the job's scratch memory.
__device__ __forceinline__ float* CarriedAt(const LookupArgs& args, const LookupJob& job,
                                            int64_t key) {
  const auto position = static_cast<uint32_t>(key - job.first_key);
  if (position == 0) return args.carried_in;
  if (position == job.count) return args.carried_out;
  const uint32_t words = job.count * GatheredWords(job.format, args.masks, job.result_dtype);
  return args.gathered +
         (job.gathered_at + (words + 3) / 4 * 4 - position / kBlockThreads * job.format.dim);
}

// Those of the job at `index` in the list.
__device__ __forceinline__ GivenLengths LengthsOf(const LookupArgs& args, const LookupJob& job,
                                                  uint32_t index) {
  return {
      job.offsets, job.int32_offsets, job.bags,
      args.tile_sums == nullptr ? nullptr : args.tile_sums + uint64_t{index} * args.tiles_per_job};
}

// A block's bags, for shared memory. The whole block must call each method that is not const.
// `written` is the dtype of the job's result.
class BlockBags {
 public:
  // Reads the offsets or lengths, and returns whether they are all right. If so, the empty bags in
  // the slice get zeros.
  __device__ __forceinline__ bool Open(const LookupArgs& args, const LookupJob& job, uint32_t index,
                                       Dtype written, const BagSpan bags) {
    const uint64_t bag = bags.first + threadIdx.x;
    const bool is_last = job.has_last_bag && bag + 1 == job.bags;
    KeySpan keys = {};
    if (job.are_lengths) {
      keys = KeysByLengths(LengthsOf(args, job, index), bags.first);
    } else if (threadIdx.x < bags.count) {
      keys = {LoadInteger(job.offsets, job.int32_offsets, bag),
              is_last ? job.part_keys : LoadInteger(job.offsets, job.int32_offsets, bag + 1)};
    }
    bool is_wrong = false;
    bool is_empty = false;
    if (threadIdx.x < bags.count) {
      const auto [begin, end] = keys;
      is_wrong = begin < 0 || begin > end || end > job.part_keys ||
                 (job.has_first_bag && bag == 0 && begin != 0) || (is_last && end != job.part_keys);
      is_empty = IsEmptyInSlice(job, begin, end);
      bounds_[threadIdx.x] = begin;
      if (threadIdx.x + 1 == bags.count) {
        bounds_[bags.count] = end;
        count_ = bags.count;
        result_ = ValueAt(written, job.result, bags.first * job.stride);
      }
    }
    if (__syncthreads_or(is_wrong || is_empty) == 0) return true;
    if (__syncthreads_or(is_wrong) != 0) return false;
    const uint32_t dim = job.format.dim;
    for (uint32_t i = threadIdx.x; i < bags.count * dim; i += kBlockThreads) {
      const uint32_t own = i / dim;
      if (!IsEmptyInSlice(job, bounds_[own], bounds_[own + 1])) continue;
      StoreValues(written, ValueAt(written, result_, own * job.stride + i % dim), 0.0F);
    }
    return true;
  }

  // Gives NaNs to the first of the bags that were last opened.
  __device__ void Spoil(const LookupJob& job, Dtype written) {
    for (uint32_t i = threadIdx.x; i < job.format.dim; i += kBlockThreads) {
      StoreValues(written, ValueAt(written, result_, i), NAN);
    }
  }

  // Those of the bags that are in the job's slice.
  __device__ KeySpan keys(const LookupJob& job) const {
    const int64_t slice_end = job.first_key + job.count;
    return {bounds_[0] > job.first_key ? bounds_[0] : job.first_key,
            bounds_[count_] < slice_end ? bounds_[count_] : slice_end};
  }

  // Sets this thread's term of a chunk, if it has one, and returns which bag that is in. A null row
  // leaves the bag alone, and must then be given for all of its keys in the chunk.
  __device__ __forceinline__ uint32_t SetTerm(const KeySpan& chunk, const float* row,
                                              float weight) {
    const int64_t key = chunk.first + threadIdx.x;
    if (key >= chunk.end) return 0;
    uint32_t bag = 0;
    for (uint32_t step = kBlockThreads / 2; step > 0; step /= 2) {
      if (bag + step < count_ && bounds_[bag + step] <= key) bag += step;
    }
    const internal::BagWork work(bounds_[bag], bounds_[bag + 1], chunk.first, chunk.end);
    terms_[threadIdx.x] = {row,
                           weight,
                           static_cast<uint8_t>(bag),
                           static_cast<uint8_t>(work.from),
                           static_cast<uint8_t>(work.to),
                           work.resumes};
    if (threadIdx.x == work.from) divisors_[bag] = work.mean_divisor;
    return bag;
  }

  __device__ void DropTerm() { terms_[threadIdx.x].row = nullptr; }

  // After a barrier, adds the chunk's terms to their bags. Another barrier must come before the
  // next chunk's are set.
  __device__ __forceinline__ void AddTerms(const LookupArgs& args, const LookupJob& job,
                                           Dtype written, const KeySpan& chunk) {
    if (chunk.empty()) return;
    const auto terms = static_cast<uint32_t>(chunk.end - chunk.first);
    // A team has a thread for each piece of a row, and takes an equal share of the terms as nearly
    // as whole bags allow.
    const uint32_t pieces = job.shape.pieces_per_row;
    const uint32_t teams = pieces < kBlockThreads ? kBlockThreads / pieces : 1;
    const uint32_t team = pieces < kBlockThreads ? threadIdx.x / pieces : 0;
    if (team >= teams) return;
    const uint32_t from = terms_[team * terms / teams].from;
    const uint32_t to = team + 1 == teams ? terms : terms_[(team + 1) * terms / teams].from;
    WithPieces(job.format.dtype, job.shape.wide, [&](auto source) {
      for (uint32_t piece = threadIdx.x - team * pieces; piece < pieces; piece += kBlockThreads) {
        AddPiece<decltype(source)>(args, job, written, chunk, from, to, piece);
      }
    });
  }

 private:
  struct alignas(16) Term {
    const float* row;
    float weight;
    uint8_t bag;
    uint8_t from;  // The bag's terms in this chunk.
    uint8_t to;
    bool resumes;  // Whether it has earlier ones, whose sum is in its result or carried.
  };

  // Those of this thread's bag, counted from bag `first`.
  __device__ __forceinline__ KeySpan KeysByLengths(const GivenLengths& given, uint64_t first) {
    const uint64_t length = given.Of(first + threadIdx.x);
    uint64_t before = sums_.KeysBefore(given, first);
    const uint64_t begin = sums_.Scan(length, before);
    return {static_cast<int64_t>(begin), static_cast<int64_t>(begin + length)};
  }

  __device__ static bool IsEmptyInSlice(const LookupJob& job, int64_t begin, int64_t end) {
    return begin == end && job.first_key <= begin && begin <= job.first_key + job.count;
  }

  template <typename Source, typename Piece>
  __device__ __forceinline__ static Piece Add(Piece sum, float weight, const Source& source,
                                              const RowFormat& format) {
    return Zip(sum, source.Unpack(format),
               [&](float total, float value) { return total + weight * value; });
  }

  // For terms that are all inside one bag, so that there is nothing to decide.
  template <typename Source, typename Piece>
  __device__ __forceinline__ Piece AddRun(Piece sum, const RowFormat& format, uint32_t first,
                                          uint32_t piece) const {
    Source values[Source::kLoadsInFlight];
#pragma unroll
    for (uint32_t i = 0; i < Source::kLoadsInFlight; ++i) {
      values[i].Read(format, terms_[first + i].row, piece);
    }
#pragma unroll
    for (uint32_t i = 0; i < Source::kLoadsInFlight; ++i) {
      sum = Add(sum, terms_[first + i].weight, values[i], format);
    }
    return sum;
  }

  // Loads run ahead of the sums across the ends of bags, so short bags keep several in flight.
  template <typename Source>
  __device__ __forceinline__ void AddPiece(const LookupArgs& args, const LookupJob& job,
                                           Dtype written, const KeySpan& chunk, uint32_t first,
                                           uint32_t to, uint32_t piece) const {
    using Piece = typename Source::Piece;
    constexpr uint32_t kAhead = 4;
    const RowFormat format = job.format;
    const uint32_t stride = job.stride;
    const bool mean = job.mean;
    const bool carries = written != Dtype::kFp32;
    void* const results = ValueAt(written, result_, piece * kValuesIn<Piece>);
    const auto carried = [&](int64_t key) {
      return reinterpret_cast<Piece*>(CarriedAt(args, job, key)) + piece;
    };
    Piece sum = {};
    while (first < to) {
      if (const Term term = terms_[first];
          term.from < first && first + Source::kLoadsInFlight < term.to && term.row != nullptr) {
        sum = AddRun<Source>(sum, format, first, piece);
        first += Source::kLoadsInFlight;
        continue;
      }
      Source values[kAhead];
#pragma unroll
      for (uint32_t i = 0; i < kAhead; ++i) {
        const float* const row = first + i < to ? terms_[first + i].row : nullptr;
        if (row != nullptr) values[i].Read(format, row, piece);
      }
#pragma unroll
      for (uint32_t i = 0; i < kAhead; ++i) {
        if (first + i >= to) break;
        const Term term = terms_[first + i];
        if (term.row == nullptr) continue;
        void* const result = ValueAt(written, results, term.bag * stride);
        if (first + i == term.from) {
          sum = term.resumes ? Load(carries ? carried(chunk.first) : static_cast<Piece*>(result))
                             : Piece{};
        }
        sum = Add(sum, term.weight, values[i], format);
        if (first + i + 1 != term.to) continue;
        if (mean) sum = Zip(sum, sum, [&](float all, float) { return all / divisors_[term.bag]; });
        if (carries && bounds_[term.bag + 1] > chunk.end) {
          Store(carried(chunk.end), sum);
        } else {
          StoreValues<true>(written, result, sum);
        }
      }
      first += kAhead;
    }
  }

  Term terms_[kBlockThreads];
  int64_t bounds_[kBlockThreads + 1];
  float divisors_[kBlockThreads];
  LengthSums sums_;
  void* result_;
  uint32_t count_;
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_POOL_ROWS_CUH_
