// Runs the GPU benchmarks on the current GPU. kUsage lists them.

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <span>
#include <string_view>

#include "bench/gpu/harness.h"
#include "bench/gpu/shapes.h"
#include "client/cache/cache_device.h"
#include "client/cuda/train/nccl_api.h"
#include "hotrow/size.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::bench {
namespace {

constexpr char kUsage[] = R"(usage: gpu_bench WORK...
  card          names the GPU
  nccl          names the NCCL library that a trainer would take
  limits        times copies, a launch and waits, with nothing of hotrow's
  request       times a serving request over many tables
  lookup        times a large lookup beside updates
  hits          times the lookup's kernel and its call, at several dims
  shapes        times lookups at many dims, dtypes, numbers of tables and lengths of bags
  read-through  times lookups of which some keys miss
  sgd           times a training step with all rows on the GPU
  sgd-cached    the same, with room for 80% of them
)";

#ifdef HOTROW_EMULATED_CUDA
// Just enough to run every line. The emulator's figures mean nothing.
constexpr size_t kCopyBytes = 4096;
constexpr Scale kScale = {.rows = 2000, .large_batch = 1024, .small_batch = 33, .repeats = 1};
constexpr ServingScale kServing = {3, 50, 16, 500, 200, 1000, 3};
constexpr TrainingScale kTraining = {.table_rows = 100, .keys_per_table = 21, .batches = 12};
#else
constexpr size_t kCopyBytes = 512 * kMiB;
constexpr Scale kScale = {
    .rows = 4 << 20, .large_batch = 1 << 20, .small_batch = 1024, .repeats = 51};
constexpr ServingScale kServing = {.request_tables = 26,
                                   .request_table_rows = 100'000,
                                   .request_keys = 2048,
                                   .lookup_rows = 4 << 20,
                                   .lookup_keys = 1 << 20,
                                   .updates_per_second = 100'000,
                                   .repeats = 2001};
constexpr TrainingScale kTraining = {
    .table_rows = 1'600'000, .keys_per_table = 104'857, .batches = 100};
#endif

void DescribeGpu() {
  // The cache has the clearest words for a GPU that is missing or unusable.
  ThrowIfError(internal::OpenCudaDevice(-1, {{1}, kMiB}).status());
  int ordinal = 0;
  int driver = 0;
  cudaDeviceProp gpu = {};
  test::ThrowIfFailed(cudaGetDevice(&ordinal));
  test::ThrowIfFailed(cudaGetDeviceProperties(&gpu, ordinal));
  test::ThrowIfFailed(cudaDriverGetVersion(&driver));
  fmt::print("card: {}\nGPU: {}, compute capability {}.{}, driver for CUDA {}.{}\n", gpu.name,
             FormatSize(gpu.totalGlobalMem), gpu.major, gpu.minor, driver / 1000,
             driver % 1000 / 10);
}

void DescribeNccl() {
  const absl::StatusOr<gpu::train::Nccl> nccl = gpu::train::LoadNccl();
  ThrowIfError(nccl.status());
  fmt::print("NCCL: {}\n", nccl->library);
}

void Print(const std::vector<Figure>& figures) {
  for (const auto& [name, value, note] : figures) {
    fmt::print("figure {} {:.4g} {}\n", name, value, note);
  }
}

const std::map<std::string_view, void (*)()> kWork = {
    {"card", DescribeGpu},
    {"nccl", DescribeNccl},
    {"limits", [] { Print(MeasureLimits(kCopyBytes, kScale.repeats)); }},
    {"request", [] { Print(MeasureRequest(kServing)); }},
    {"lookup", [] { Print(MeasureLookup(kServing)); }},
    {"hits", [] { Print(MeasureHits(kScale)); }},
    {"shapes", [] { Print(MeasureShapes(kScale)); }},
    {"read-through", [] { Print(MeasureReadThrough(kScale)); }},
    {"sgd", [] { Print({MeasureResidentTraining(kTraining)}); }},
    {"sgd-cached", [] { Print({MeasureCachedTraining(kTraining)}); }},
};

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  using hotrow::bench::kWork;
  const std::span names(argv + 1, argv + argc);
  if (names.empty() ||
      !std::ranges::all_of(names, [](auto name) { return kWork.contains(name); })) {
    std::fputs(hotrow::bench::kUsage, stderr);
    return 2;
  }
  try {
    for (const char* const name : names) {
      kWork.at(name)();
      std::fflush(stdout);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
  return 0;
}
