#include "client/cache/cpu_lookup.h"

#include <algorithm>
#include <cstring>

#include "client/cache/bag_checks.h"
#include "client/cache/bags.h"
#include "client/cache/passes.h"
#include "client/cache/query_with_offsets.h"
#include "client/cache/row_arrays.h"
#include "common/duplicates.h"
#include "common/row_ops.h"
#include "common/status_macros.h"

namespace hotrow::internal {
namespace {

constexpr Scratch kCpuRoom = {
    .keys = 128 * 1024, .offsets = SIZE_MAX, .gathered_words = 16 * kMiB / sizeof(float)};
constexpr size_t kCpuFetchWords = 4 * kMiB / sizeof(float);

// Whether the cached rows are the result as they are.
bool NeedsOnlyCopies(const CacheDevice::Part& part, const RowShape& shape) {
  return shape.dtype == Dtype::kFp32 && part.pooling == Pooling::kNone &&
         IsPlain(part.rows, shape.dim);
}

// Adds the slice's packed rows up, bag by bag. For a result in 16 bits the sum is made in
// `carried`, where a bag that goes on in the next pass finds it again.
void PoolBags(const CacheDevice::Part& part, const RowShape& shape, const Slice& slice,
              const float* packed, std::vector<float>& carried) {
  const size_t dim = shape.dim;
  const bool rounds = part.rows.dtype() != Dtype::kFp32;
  if (rounds) carried.resize(dim);
  std::vector<float> unpacked(shape.dtype == Dtype::kFp32 ? 0 : dim);
  for (size_t bag = slice.first_bag; bag < slice.first_bag + slice.bags; ++bag) {
    const int64_t end = bag + 1 < part.offsets.size() ? part.offsets[bag + 1] : part.keys.size();
    const BagWork work(part.offsets[bag], end, slice.first_key, slice.first_key + slice.keys);
    if (!work.writes) continue;
    const RowArray result = SomeRows(part.rows, dim, bag, 1);
    float* const sum = rounds ? carried.data() : static_cast<float*>(result.data());
    if (!work.resumes) std::fill_n(sum, dim, 0.0F);
    for (int64_t i = work.from; i < work.to; ++i) {
      const float* row = packed + i * shape.words;
      if (!unpacked.empty()) {
        UnpackRows(shape.dtype, shape.dim, 1, row, unpacked.data());
        row = unpacked.data();
      }
      const float weight = part.weights.empty() ? 1 : part.weights[slice.first_key + i];
      for (size_t column = 0; column < dim; ++column) sum[column] += weight * row[column];
    }
    if (part.pooling == Pooling::kMean) {
      for (size_t column = 0; column < dim; ++column) sum[column] /= work.mean_divisor;
    }
    if (rounds) ConvertRows(carried, result, dim);
  }
}

// One pass of a lookup: the packed rows of all its slices are gathered, from the cache and then
// from the store, and only then made into results.
class CpuPass {
 public:
  CpuPass(std::span<const CpuTable> tables, const CacheDevice::Query& query, const Scratch& used)
      : tables_(tables),
        query_(query),
        gathered_(used.gathered_words == 0
                      ? nullptr
                      : std::make_unique_for_overwrite<float[]>(used.gathered_words)),
        found_(query.unknown == UnknownKeys::kZeros ? used.keys : 0) {}

  LookupCounts Probe(RowCache& cache, const Slice& slice) {
    const CacheDevice::Part& part = query_.parts[slice.part];
    const CpuTable& table = tables_[part.index];
    const std::span<const Key> keys =
        part.keys.subspan(slice.first_key, slice.keys).Visit([&](auto given) {
          return Widened(given);
        });
    float* const rows =
        NeedsOnlyCopies(part, table.shape)
            ? static_cast<float*>(part.rows.data()) + slice.first_key * table.shape.dim
            : gathered_.get() + slice.at.gathered_words;
    uint8_t* found = found_.empty() ? nullptr : found_.data() + slice.at.keys;
    if (!part.found.empty()) found = part.found.data() + slice.first_key;

    LookupCounts counts;
    std::vector<size_t> misses;
    bool gave_up = false;
    cache.Lookup(*table.cached, keys, table.shape.words, rows, misses,
                 {part.floor, found, &counts.stale, &gave_up});
    counts.misses = misses.size();
    counts.hits = keys.size() - misses.size();
    DistinctKeys distinct(SelectKeys(keys, misses));
    probed_.push_back(
        {slice, part, table.shape, rows, found, std::move(misses), std::move(distinct), gave_up});
    if (query_.listener == nullptr) return counts;
    query_.listener->OnProbed(part.index, counts, probed_.back().distinct.keys());
    return {};
  }

  void MaskMisses() {
    for (const Probed& probed : probed_) {
      for (const size_t i : probed.misses) {
        std::fill_n(probed.row(i), probed.shape.words, 0.0F);
        if (probed.found != nullptr) probed.found[i] = 0;
      }
    }
  }

  absl::Status FetchMisses(CacheDevice::Fetch fetch) {
    PerPart<SliceMisses> misses;
    misses.reserve(probed_.size());
    for (const Probed& probed : probed_)
      misses.push_back({probed.distinct.keys().size(), probed.shape.words});
    return ForEachFetch(misses, kCpuFetchWords, [&](std::span<const MissRun> runs) {
      const MissRun& last = runs.back();
      const auto rows = std::make_unique_for_overwrite<float[]>(
          last.word_at + last.count * misses[last.slice].words);
      std::vector<uint8_t> found(last.key_at + last.count);
      PerPart<RowBatch> batches;
      batches.reserve(runs.size());
      for (const MissRun& run : runs) {
        const Probed& probed = probed_[run.slice];
        batches.push_back({probed.part.index,
                           probed.distinct.keys().subspan(run.first, run.count),
                           {&rows[run.word_at], run.count * probed.shape.words},
                           {&found[run.key_at], run.count},
                           probed.gave_up});
      }
      HOTROW_RETURN_IF_ERROR(fetch(batches));
      for (size_t i = 0; i < runs.size(); ++i) Place(runs[i], batches[i]);
      return absl::OkStatus();
    });
  }

  void Finish(std::vector<float>& carried) const {
    for (const Probed& probed : probed_) {
      const RowShape& shape = probed.shape;
      for (size_t i = 0; query_.unknown == UnknownKeys::kZeros && i < probed.slice.keys; ++i) {
        if (probed.found[i] == 0) std::fill_n(probed.row(i), shape.words, 0.0F);
      }
      if (probed.part.pooling != Pooling::kNone) {
        PoolBags(probed.part, shape, probed.slice, probed.rows, carried);
      } else if (!NeedsOnlyCopies(probed.part, shape)) {
        const Slice& slice = probed.slice;
        UnpackRowsTo(shape.dtype, shape.dim, probed.rows,
                     SomeRows(probed.part.rows, shape.dim, slice.first_key, slice.keys));
      }
    }
  }

 private:
  struct Probed {
    float* row(size_t i) const { return rows + i * shape.words; }

    const Slice& slice;
    const CacheDevice::Part& part;
    const RowShape& shape;
    float* rows;  // Packed. Words of zeros are a row of zeros in every dtype.
    uint8_t* found;
    std::vector<size_t> misses;
    DistinctKeys distinct;  // Of the misses.
    bool gave_up;
  };

  static std::span<const Key> Widened(std::span<const Key> keys) { return keys; }
  // They last until the next call.
  std::span<const Key> Widened(std::span<const int32_t> keys) {
    widened_.assign(keys.begin(), keys.end());
    return widened_;
  }

  void Place(const MissRun& run, const RowBatch& batch) const {
    const Probed& probed = probed_[run.slice];
    const size_t words = probed.shape.words;
    for (size_t miss = 0; miss < probed.misses.size(); ++miss) {
      const size_t fetched = probed.distinct.NumberOf(miss) - run.first;
      if (fetched >= run.count) continue;
      std::memcpy(probed.row(probed.misses[miss]), &batch.rows[fetched * words],
                  words * sizeof(float));
      if (probed.found != nullptr) probed.found[probed.misses[miss]] = batch.found[fetched];
    }
  }

  const std::span<const CpuTable> tables_;
  const CacheDevice::Query& query_;
  const std::unique_ptr<float[]> gathered_;
  std::vector<uint8_t> found_;
  std::vector<Key> widened_;
  PerPart<Probed> probed_;
};

}  // namespace

absl::StatusOr<LookupCounts> LookUpOnCpu(RowCache& cache, std::span<const CpuTable> tables,
                                         const CacheDevice::Query& given,
                                         CacheDevice::Fetch fetch) {
  QueryWithOffsets with_offsets(given);
  const CacheDevice::Query& query = with_offsets.get();
  PerPart<PartNeeds> needs;
  needs.reserve(query.parts.size());
  for (size_t i = 0; i < query.parts.size(); ++i) {
    HOTROW_RETURN_IF_ERROR(CheckOffsets(query.parts[i]));
    with_offsets.Convert(i);
    const CacheDevice::Part& part = query.parts[i];
    const RowShape& shape = tables[part.index].shape;
    needs.push_back({part.keys.size(), part.offsets.size(), part.offsets,
                     NeedsOnlyCopies(part, shape) ? 0 : shape.words});
  }
  LookupCounts counts;
  PerPart<Slice> slices;
  std::vector<float> carried;
  for (Passes passes(needs, kCpuRoom); !passes.done();) {
    CpuPass pass(tables, query, passes.Next(slices));
    for (const Slice& slice : slices) counts += pass.Probe(cache, slice);
    if (query.listener != nullptr) {
      pass.MaskMisses();
    } else {
      HOTROW_RETURN_IF_ERROR(pass.FetchMisses(fetch));
    }
    pass.Finish(carried);
  }
  return counts;
}

}  // namespace hotrow::internal
