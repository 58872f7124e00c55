// Lookups that hit, in shapes other than the two workloads'. Keys are uniformly random, all arrays
// are in device memory, and times run from the call until its stream is idle. The results must have
// the CPU cache's bits.

#include "bench/gpu/shapes.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

#include "client/cache/cache_device.h"
#include "client/cache/owned_batch.h"
#include "common/row_ops.h"
#include "hotrow/size.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::bench {
namespace {

struct LookupShape {
  std::string name;
  uint32_t tables = 1;
  uint32_t dim = 128;
  Dtype dtype = Dtype::kFp32;
  uint32_t keys = 0;  // Of each table.
  uint32_t bag = 0;   // Keys in one, or 0 without pooling.
};

std::vector<LookupShape> LookupShapes(const Scale& scale) {
  const uint32_t many = scale.large_batch / 4;
  std::vector<LookupShape> shapes;
  for (const uint32_t bag : {0, 20}) {
    for (const uint32_t dim : {4, 30, 128, 512})
      shapes.push_back({fmt::format("dim{}_bag{}", dim, bag), 1, dim, Dtype::kFp32, many, bag});
    shapes.push_back({fmt::format("fp16_bag{}", bag), 1, 128, Dtype::kFp16, many, bag});
    shapes.push_back({fmt::format("int8_bag{}", bag), 1, 128, Dtype::kInt8, many, bag});
  }
  for (const uint32_t tables : {1, 26, 300}) {
    shapes.push_back({fmt::format("tables{}_small", tables), tables, 64, Dtype::kFp32,
                      scale.small_batch / 32, 1});
  }
  shapes.push_back({"long_bags", 1, 64, Dtype::kFp32, many, many / 256});
  shapes.push_back({"one_bag", 1, 64, Dtype::kFp32, many / 8, many / 8});
  return shapes;
}

void MakePackedRows(const internal::RowShape& shape, const internal::RowBatch& batch) {
  std::vector<float> values(batch.keys.size() * shape.dim);
  MakeRows(batch.keys, shape.dim, values);
  for (float& value : values) value *= 0x1p-16F;  // Into the range of every dtype.
  PackRows(shape.dtype, shape.dim, batch.keys.size(), values.data(), batch.rows.data());
  std::ranges::fill(batch.found, 1);
}

// Returns how many keys missed.
uint64_t LookUpShape(internal::CacheDevice& cache, const LookupShape& shape, const TableLookup& all,
                     cudaStream_t stream) {
  const size_t floats = all.rows.size() / shape.tables;
  std::vector<internal::CacheDevice::Part> parts(shape.tables, {all});
  for (uint32_t table = 0; table < shape.tables; ++table) {
    parts[table].index = table;
    parts[table].keys = all.keys.subspan(size_t{table} * shape.keys, shape.keys);
    parts[table].rows = all.rows.subspan(table * floats, floats);
  }
  const auto fetch = [&](std::span<const internal::RowBatch> batches) {
    for (const internal::RowBatch& batch : batches) MakePackedRows({shape.dim, shape.dtype}, batch);
    return absl::OkStatus();
  };
  const Deadline deadline = Deadline::After(std::chrono::seconds(60));
  return ValueOf(cache.Lookup({.parts = parts, .stream = stream, .deadline = deadline}, fetch))
      .misses;
}

Figure MeasureShape(const LookupShape& shape, const Scale& scale) {
  const internal::RowShape row(shape.dim, shape.dtype);
  const uint32_t rows = std::max(scale.rows / 16 / shape.tables, 1U);
  const std::vector<internal::RowShape> tables(shape.tables, row);
  // So roomy that no key finds its bucket of the index full.
  const uint64_t bytes =
      kMiB + uint64_t{8} * rows * shape.tables * (row.words * sizeof(float) + 32);
  const auto cache = ValueOf(internal::OpenCudaDevice(-1, {tables, bytes}));
  std::vector<Key> every_key(rows);
  std::iota(every_key.begin(), every_key.end(), 0);
  internal::OwnedBatch table_rows(0, every_key, row.words);
  MakePackedRows(row, table_rows.view());
  std::vector<internal::RowBatch> batches(shape.tables, table_rows.view());
  for (uint32_t table = 0; table < shape.tables; ++table) batches[table].table = table;
  ThrowIfError(cache->Admit(1, batches, 0, internal::CacheDevice::Demand::Missed()));
  cache->rows();  // Waits for them.

  std::mt19937_64 random(6);
  std::vector<Key> keys(size_t{shape.tables} * shape.keys);
  for (Key& key : keys) key = random() % rows;
  std::vector<int64_t> offsets;
  for (uint32_t first = 0; shape.bag != 0 && first < shape.keys; first += shape.bag)
    offsets.push_back(first);
  const Pooling pooling = shape.bag == 0 ? Pooling::kNone : Pooling::kSum;
  std::vector<float> expected((shape.bag == 0 ? shape.keys : offsets.size()) * shape.tables *
                              shape.dim);
  LookUpShape(*ValueOf(internal::OpenCpuDevice({tables, 16 * kMiB})), shape,
              {"t", keys, expected, {}, pooling, offsets}, nullptr);

  const test::GpuStream stream;
  const test::GpuArray device_keys(keys, stream.get());
  const test::GpuArray device_offsets(offsets, stream.get());
  const test::GpuArray<float> results(expected.size(), stream.get());
  uint64_t misses = 0;
  const double seconds = CallSeconds(stream.get(), scale.repeats, [&] {
    misses =
        LookUpShape(*cache, shape,
                    {"t", device_keys.span(), results.span(), {}, pooling, device_offsets.span()},
                    stream.get());
  });
  if (results.Read() != expected) throw std::runtime_error("wrong rows for " + shape.name);
  const double least =
      keys.size() * (sizeof(Key) + row.words * sizeof(float)) + expected.size() * sizeof(float);
  return {
      fmt::format("shape_{}_us", shape.name), seconds * 1e6,
      fmt::format("{:.0f} GB/s; {} of {} keys missed", least / seconds / 1e9, misses, keys.size())};
}

}  // namespace

std::vector<Figure> MeasureShapes(const Scale& scale) {
  std::vector<Figure> figures;
  for (const LookupShape& shape : LookupShapes(scale))
    figures.push_back(MeasureShape(shape, scale));
  return figures;
}

}  // namespace hotrow::bench
