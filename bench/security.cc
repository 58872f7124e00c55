// What TLS with tokens, and metrics, cost beside a server that has neither.

#include <fmt/core.h>

#include <array>
#include <fstream>

#include "bench/benchmarks.h"
#include "bench/serving.h"
#include "bench/workload.h"
#include "tests/support/certificate.h"
#include "tests/support/process.h"
#include "tests/support/raw_socket.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

struct Guarded {
  Guarded(std::vector<std::string> flags, StoreOptions client, size_t rows)
      : server(directory.path(), std::move(flags)), options(std::move(client)) {
    const Store store = Checked(Store::Open(server.target(), options));
    LoadRows(rows, Assigner(Checked(store.CreateTable("t", {.dim = kDim}))));
    Check(store.Flush());
    WaitUntilIdle(store);
  }

  Table Connect() const {
    return Checked(Checked(Store::Open(server.target(), options)).GetTable("t"));
  }

  test::TempDir directory;
  test::ServerProcess server;
  StoreOptions options;
};

void Scrape(uint16_t port) {
  const test::RawSocket socket(port);
  socket.Send("GET /metrics HTTP/1.1\r\n\r\n");
  if (socket.ReceiveAll().find("hotrow_ready 1") == std::string::npos) {
    throw std::runtime_error("a scrape failed");
  }
}

// Writes the rows that are there, and gives them for the race to check.
LookupFn Rewriter(const Table& table) {
  return [table](std::span<const Key> keys, std::span<float> rows) {
    for (size_t i = 0; i < keys.size(); ++i) MakeRow(keys[i], 0, &rows[i * kDim]);
    Check(table.Assign(keys, rows));
  };
}

}  // namespace

Results SecurityCosts(size_t shrink) {
  const size_t rows = 400'000 / shrink;
  const test::TempDir files;
  const test::Certificate certificate(files / "server");
  std::ofstream(files / "token") << "a-token-for-the-benchmark";
  const uint16_t http_port = test::FreePort();
  const Guarded plain({}, {}, rows);
  const Guarded secured({"--tls-cert", certificate.cert, "--tls-key", certificate.key,
                         "--write-token-file", files / "token"},
                        {.token_file = files / "token", .ca_file = certificate.cert}, rows);
  const Guarded watched({"--http", fmt::format("127.0.0.1:{}", http_port)}, {}, rows);

  // Scrapes fall within the turns of their own server, and hold up its caller.
  Clock::time_point scraped;
  const auto scraping = [&](LookupFn call) -> LookupFn {
    return [&, call = std::move(call)](std::span<const Key> keys, std::span<float> out) {
      if (Clock::now() - scraped > std::chrono::seconds(1)) {
        Scrape(http_port);
        scraped = Clock::now();
      }
      call(keys, out);
    };
  };
  Results results;
  const auto race = [&](const std::string& work, size_t batch, LookupFn (*call)(const Table&)) {
    // A connection keeps the cores that it first got, which moves its rate by a tenth.
    constexpr int kConnections = 5;
    std::array<std::vector<double>, 3> rates;
    for (int i = 0; i < kConnections; ++i) {
      const std::vector<double> round = RaceLookups(
          {.rows = rows, .batch = batch, .round = Seconds(0.1) / shrink},
          {call(plain.Connect()), call(secured.Connect()), scraping(call(watched.Connect()))});
      for (size_t j = 0; j < rates.size(); ++j) rates[j].push_back(round[j]);
    }
    const double base = Percentile(rates[0], 50);
    results.comparisons.push_back(
        {work + ", TLS", "the same without TLS and tokens", Percentile(rates[1], 50), base});
    results.comparisons.push_back(
        {work + ", metrics", "the same without --http", Percentile(rates[2], 50), base});
  };
  race("lookup of 1,024", 1024, Reader);
  race("lookup of 16", 16, Reader);
  race("assign of 1,024", 1024, Rewriter);

  const auto median_ms = [](const std::function<void()>& work) {
    std::vector<double> ms(21);
    for (double& each : ms) each = 1000 * SecondsOf(work);
    return Percentile(ms, 50);
  };
  results.measurements = {
      {"opening a store and a table, ms", median_ms([&] { plain.Connect(); })},
      {"the same with TLS and a token, ms", median_ms([&] { secured.Connect(); })},
      {"a scrape, ms", median_ms([&] { Scrape(http_port); })}};
  return results;
}

}  // namespace hotrow::bench
