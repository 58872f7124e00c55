// Runs the GPU benchmarks on the current GPU. With --describe, it only names that GPU.

#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <string_view>

#include "bench/gpu/harness.h"
#include "client/cache/cache_device.h"
#include "hotrow/size.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::bench {
namespace {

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

void RunBenchmarks() {
  constexpr Scale kScale = {
      .rows = 4 << 20, .large_batch = 1 << 20, .small_batch = 1024, .repeats = 51};
  for (const auto measure : {MeasureHits, MeasureReadThrough}) {
    for (const Figures& figures : measure(kScale)) {
      fmt::print("{:<66} {}\n", figures.work, figures.measured);
    }
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  const bool describe_only = argc == 2 && std::string_view(argv[1]) == "--describe";
  if (argc > 1 && !describe_only) {
    std::fputs("usage: gpu_bench [--describe]\n", stderr);
    return 2;
  }
  try {
    hotrow::bench::DescribeGpu();
    if (!describe_only) hotrow::bench::RunBenchmarks();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
  return 0;
}
