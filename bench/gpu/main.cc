// Runs the GPU benchmarks on the current GPU. kUsage lists them.

#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <string_view>

#include "bench/gpu/harness.h"
#include "client/cache/cache_device.h"
#include "client/cuda/train/nccl_api.h"
#include "hotrow/size.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::bench {
namespace {

constexpr char kUsage[] = R"(usage: gpu_bench WORK
  gpu       names the GPU
  nccl      names the NCCL library that a trainer would take
  lookups   times the serving cache
  training  times a training step
)";

void DescribeGpu() {
  // The cache has the clearest words for a GPU that is missing or unusable.
  ThrowIfError(internal::OpenCudaDevice(-1, {{1}, kMiB}).status());
  int ordinal = 0;
  int driver = 0;
  cudaDeviceProp gpu = {};
  test::ThrowIfFailed(cudaGetDevice(&ordinal));
  test::ThrowIfFailed(cudaGetDeviceProperties(&gpu, ordinal));
  test::ThrowIfFailed(cudaDriverGetVersion(&driver));
  fmt::print("GPU: {}, {}, compute capability {}.{}, driver for CUDA {}.{}\n", gpu.name,
             FormatSize(gpu.totalGlobalMem), gpu.major, gpu.minor, driver / 1000,
             driver % 1000 / 10);
}

void DescribeNccl() {
  const absl::StatusOr<gpu::train::Nccl> nccl = gpu::train::LoadNccl();
  ThrowIfError(nccl.status());
  fmt::print("NCCL: {}\n", nccl->library);
}

void Print(const Figures& figures) {
  fmt::print("{:<66} {}\n", figures.work, figures.measured);
  std::fflush(stdout);
}

void TimeLookups() {
  DescribeGpu();
  constexpr Scale kScale = {
      .rows = 4 << 20, .large_batch = 1 << 20, .small_batch = 1024, .repeats = 51};
  for (const auto measure : {MeasureHits, MeasureReadThrough}) {
    for (const Figures& figures : measure(kScale)) Print(figures);
  }
}

void TimeTrainingSteps() {
  DescribeGpu();
  constexpr TrainingScale kScale = {
      .table_rows = 1'600'000, .keys_per_table = 104'857, .batches = 100};
  Print(MeasureResidentTraining(kScale));
  Print(MeasureCachedTraining(kScale));
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  namespace bench = hotrow::bench;
  const std::string_view work = argc == 2 ? argv[1] : "";
  try {
    if (work == "gpu") {
      bench::DescribeGpu();
    } else if (work == "nccl") {
      bench::DescribeNccl();
    } else if (work == "lookups") {
      bench::TimeLookups();
    } else if (work == "training") {
      bench::TimeTrainingSteps();
    } else {
      std::fputs(bench::kUsage, stderr);
      return 2;
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
  return 0;
}
