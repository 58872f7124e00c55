// A server with 100M narrow rows under 1 GiB, beside one with a tenth of both.

#include <fmt/core.h>

#include "bench/benchmarks.h"
#include "bench/workload.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

constexpr uint32_t kNarrowDim = 16;

struct ScaleFigures {
  double assigns_per_s = 0;
  double lookups_per_s = 0;
  double restart_s = 0;
  double peak_mib = 0;
  uint64_t log_bytes = 0;  // At the kill.
};

ScaleFigures RunAtScale(size_t rows, uint64_t budget, size_t shrink) {
  const test::TempDir directory;
  test::ServerProcess server(directory.path(), {"--memory", std::to_string(budget)});
  const Store store = Checked(Store::Open(server.target(), {.timeout = Seconds(600)}));
  const Table table = Checked(store.CreateTable("t", {.dim = kNarrowDim}));
  ScaleFigures figures;
  const auto note_peak = [&] {
    figures.peak_mib =
        std::max(figures.peak_mib, 1.0 * server.process().StatusBytes("VmHWM") / kMiB);
  };
  figures.assigns_per_s = rows / SecondsOf([&] { LoadRows(rows, Assigner(table), kNarrowDim); });

  // In the midst of things: nothing has been flushed, and merges are due.
  figures.log_bytes = Checked(store.GetStatus()).log_bytes;
  note_peak();
  server.Kill();
  const Key last = KeyOfRow(rows - 1);
  figures.restart_s = SecondsOf([&] {
    server.Start();
    CheckRow(last, 0, Checked(table.Lookup({&last, 1})).data(), kNarrowDim);
  });

  WaitUntilIdle(store);
  figures.lookups_per_s =
      RaceLookups({.rows = rows, .batch = 4096, .round = Seconds(1.5) / shrink, .dim = kNarrowDim},
                  {Reader(table)})[0];
  note_peak();
  return figures;
}

}  // namespace

Results Scale(size_t shrink) {
  const size_t rows = 100'000'000 / shrink;
  const uint64_t budget = kGiB / shrink;
  const ScaleFigures small = RunAtScale(rows / 10, budget / 10, shrink);
  const ScaleFigures large = RunAtScale(rows, budget, shrink);
  const std::string peer = "a tenth of the rows and the budget";
  return {{{"assigns to 100M rows", peer, large.assigns_per_s, small.assigns_per_s, 0.5},
           {"lookups in 100M rows", peer, large.lookups_per_s, small.lookups_per_s, 0.5}},
          {{"100M rows: peak resident size, MiB", large.peak_mib, 1.1 * budget / kMiB + 64},
           {"100M rows: restart after a kill, s", large.restart_s, 10,
            fmt::format("the log had {}", FormatSize(large.log_bytes))}}};
}

}  // namespace hotrow::bench
