// Lookups in CUDA graphs, on a real or emulated GPU.

#include <array>
#include <functional>

#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/gpu_scenes.h"
#include "tests/cuda/scripted_store.h"
#include "tests/cuda/served_tables.h"
#include "tests/support/manual_clock.h"

namespace hotrow::test {
namespace {

class ReplayedGraph {
 public:
  // Captures what `work` queues on `stream`.
  ReplayedGraph(cudaStream_t stream, const std::function<void()>& work) : stream_(stream) {
    ThrowIfFailed(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    cudaGraph_t graph = nullptr;
    ThrowIfFailed(cudaStreamEndCapture(stream, &graph));
    ThrowIfFailed(cudaGraphInstantiate(&exec_, graph, 0));
    ThrowIfFailed(cudaGraphDestroy(graph));
  }
  ~ReplayedGraph() { cudaGraphExecDestroy(exec_); }
  ReplayedGraph(const ReplayedGraph&) = delete;
  ReplayedGraph& operator=(const ReplayedGraph&) = delete;

  void Launch() const { ThrowIfFailed(cudaGraphLaunch(exec_, stream_)); }

  std::vector<float> Run(const GpuArray<float>& result) const {
    Launch();
    return result.Read();
  }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t exec_ = nullptr;
};

class GraphTest : public ServedTest {
 protected:
  static CacheLookupOptions AsyncOn(const GpuStream& stream) {
    return {.stream = stream.get(), .misses = Misses::kAsync};
  }
};
HOTROW_TEST_ON(GraphTest, GpuDevices());

// They are so many that their tiles are summed first.
TEST_P(GraphTest, EachReplayAddsUpTheLengthsAgain) {
  constexpr size_t kBags = 4200;
  const Table table = FilledTable("t", 1);
  const Cache cache = CacheOf({"t"});
  const std::vector<Key> asked = KeyRange(0, 2);
  MissesOf(cache, table, asked);
  const std::vector<float> rows = Must(table.Lookup(asked));
  const GpuStream stream;
  const GpuArray keys(asked, stream.get());
  const GpuArray<int32_t> lengths(kBags, stream.get());
  const GpuArray<float> sums(kBags, stream.get());
  const ReplayedGraph graph(stream.get(), [&] {
    EXPECT_OK(cache.LookupMany(
        {{"t", keys.span(), sums.span(), {}, Pooling::kSum, Lengths(lengths.span())}},
        AsyncOn(stream)));
  });
  for (const size_t first : {0, 3000}) {
    std::vector<int32_t> given(kBags);
    std::vector<float> expected(kBags);
    for (size_t key = 0; key < 2; ++key) {
      given[first + 1100 * key] = 1;
      expected[first + 1100 * key] = rows[key];
    }
    ThrowIfFailed(cudaMemcpyAsync(lengths.data(), given.data(), lengths.span().size_bytes(),
                                  cudaMemcpyHostToDevice, stream.get()));
    EXPECT_TRUE(graph.Run(sums) == expected) << first;
  }
}

TEST_P(GraphTest, ReplaysAreCountedAndFilledBehindAndFollowKeysAndWrites) {
  const Table plain = FilledTable("plain", 4);
  const Table pooled = FilledTable("pooled", 6, Dtype::kFp16);
  const Cache cache = CacheOf({"plain", "pooled"});
  const GpuStream stream;
  const std::vector<int64_t> bags = {0, 3, 3};
  const GpuArray<Key> keys(10, stream.get());
  const GpuArray offsets(bags, stream.get());
  const GpuArray<float> rows(40, stream.get());
  const GpuArray<float> sums(18, stream.get());
  const ReplayedGraph graph(stream.get(), [&] {
    EXPECT_OK(
        cache.LookupMany({{"plain", keys.span(), rows.span()},
                          {"pooled", keys.span(), sums.span(), {}, Pooling::kSum, offsets.span()}},
                         AsyncOn(stream)));
  });
  EXPECT_EQ(cache.stats().misses, 0);

  std::vector<Key> asked;
  for (const uint64_t round : {1, 2}) {
    asked = KeyRange(10 * round, 10);
    ThrowIfFailed(cudaMemcpyAsync(keys.data(), asked.data(), keys.span().size_bytes(),
                                  cudaMemcpyHostToDevice, stream.get()));
    EXPECT_THAT(graph.Run(rows), ::testing::Each(0));
    ASSERT_TRUE(Eventually([&] { return cache.stats().rows == 20 * round; }));
    for (int i = 0; i < 3; ++i) graph.Launch();
    EXPECT_EQ(rows.Read(), Must(plain.Lookup(asked)));
    EXPECT_EQ(sums.Read(), Pooled(Must(pooled.Lookup(asked)), 6, bags, Pooling::kSum));
    EXPECT_EQ(cache.stats().masked, 20 * round);
    EXPECT_EQ(cache.stats().hits, 60 * round);
  }

  const std::vector<float> others = RandomValues(40, 7);
  ASSERT_OK(plain.Assign(asked, others));
  EXPECT_TRUE(Eventually([&] { return graph.Run(rows) == others; }));
  ASSERT_OK(Must(reader_store_->GetTable("plain")).Assign(asked, RandomValues(40, 8)));
  EXPECT_NE(graph.Run(rows), others);
  ASSERT_OK(reader_store_->DropTable("pooled"));
  EXPECT_THAT(graph.Run(sums), ::testing::Each(0));
}

TEST_P(GraphTest, AReplayGivesNoRowThatHasExpiredSinceTheCapture) {
  const auto clock = std::make_shared<ManualClock>();
  std::atomic<bool> is_down = false;
  const auto fail_if_down = [&] { return is_down ? absl::UnavailableError("") : absl::OkStatus(); };
  StoreScript store = {.read =
                           [&](const ReadPart& part, Deadline) {
                             part.rows[0] = 1;
                             return fail_if_down();
                           },
                       .poll = [&](ChangePage&) { return fail_if_down(); },
                       .clock = clock};
  auto cache = store.OpenCache(1, {kMiB, "cuda", Seconds(60)});
  AwaitVouchingFeed(*cache, 2, *clock);
  const GpuStream stream;
  const GpuArray key(KeyRange(7, 1), stream.get());
  const GpuArray<float> row(1, stream.get());
  {
    const ReplayedGraph graph(stream.get(), [&] {
      EXPECT_OK(
          cache->Lookup(std::array{TableLookup{"t", key.span(), row.span()}}, AsyncOn(stream)));
    });
    EXPECT_TRUE(Eventually([&] { return graph.Run(row)[0] == 1; }));
    is_down = true;
    clock->Advance(std::chrono::seconds(59));
    EXPECT_EQ(graph.Run(row)[0], 1);
    clock->Advance(std::chrono::seconds(62));
    EXPECT_EQ(graph.Run(row)[0], 0);
  }
  AwaitTrue("the graph to let go", [&] { return cache.use_count() == 1; });
}

TEST_P(GraphTest, AGraphKeepsItsCacheAndThenLetsGo) {
  const Table table = FilledTable("t", 4);
  std::optional<Cache> cache = CacheOf({"t"});
  MissesOf(*cache, table, KeyRange(0, 5));
  const GpuStream stream;
  const GpuArray keys(KeyRange(0, 5), stream.get());
  const GpuArray<float> rows(20, stream.get());
  const auto look_up = [&] { EXPECT_OK(cache->Lookup(keys.span(), rows.span(), AsyncOn(stream))); };
  ReplayedGraph(stream.get(), look_up).Launch();  // The next may get its memory.
  std::optional<ReplayedGraph> graph(std::in_place, stream.get(), look_up);
  cache.reset();
  ThrowIfFailed(cudaMemsetAsync(rows.data(), 0xff, rows.span().size_bytes(), stream.get()));
  EXPECT_EQ(graph->Run(rows), Must(table.Lookup(KeyRange(0, 5))));
  graph.reset();
#ifdef HOTROW_EMULATED_CUDA
  EXPECT_TRUE(Eventually([] { return emulator::CurrentUsage().pinned_bytes == 0; }));
#endif
}

TEST_P(GraphTest, LookupsThatWouldWaitAreRefusedAndDoNotHarmTheCapture) {
  FilledTable("t", 1);
  const Cache cache = CacheOf({"t"});
  const GpuStream stream;
  const std::vector<Key> host_keys = KeyRange(0, 32769);
  const GpuArray keys(host_keys, stream.get());
  const GpuArray<float> rows(host_keys.size(), stream.get());
  GraphCapture capture;
  const auto refusal = [&](std::span<const Key> asked, Misses misses, const char* why) {
    return Fails(cache.Lookup(asked, rows.span().first(asked.size()),
                              {.stream = capture.stream(), .misses = misses}),
                 absl::StatusCode::kInvalidArgument, why);
  };
  EXPECT_TRUE(refusal(keys.span().first(1), Misses::kFetch, "unless they are asynchronous"));
  EXPECT_TRUE(refusal(std::span(host_keys).first(1), Misses::kAsync, "not in device memory"));
  EXPECT_TRUE(refusal(keys.span(), Misses::kAsync, "more than 32768 keys"));
  EXPECT_EQ(capture.End(), cudaSuccess);
}

#ifdef HOTROW_EMULATED_CUDA
TEST_P(GraphTest, AReplayStoppedHalfwayKeepsItsSlots) {
  constexpr uint32_t kDim = 256;
  StoreScript store = {.read = [](const ReadPart& part, Deadline) {
    for (size_t i = 0; i < part.keys.size(); ++i)
      std::fill_n(part.rows + i * kDim, kDim, part.keys[i]);
    return absl::OkStatus();
  }};
  const auto cache = store.OpenCache(kDim, {64 * kKiB, "cuda", Seconds(3600)});
  AwaitVouchingFeed(*cache, 2, *store.clock);
  const auto load = [&](const std::vector<Key>& keys) {
    std::vector<float> rows(keys.size() * kDim);
    EXPECT_OK(cache->Lookup(std::array{TableLookup{"t", keys, rows}}, {}));
    cache->stats();
  };
  const std::vector<Key> asked = KeyRange(1, 8);
  const std::vector<Key> others = KeyRange(100, 8);
  const GpuStream stream;
  const GpuArray keys(asked, stream.get());
  const GpuArray<float> rows(asked.size() * kDim, stream.get());
  {
    const ReplayedGraph graph(stream.get(), [&] {
      EXPECT_OK(
          cache->Lookup(std::array{TableLookup{"t", keys.span(), rows.span()}}, AsyncOn(stream)));
    });
    bool stopped_after_the_end = false;
    for (uint64_t steps = 0; !stopped_after_the_end && !HasFailure(); steps += 50) {
      cache->OnWrite(0, others);
      load(asked);
      emulator::Pause(stream.get());
      graph.Launch();
      stopped_after_the_end = !emulator::Step(stream.get(), steps);
      cache->OnWrite(0, asked);
      load(others);  // Into the same slots, if those are free.
      emulator::Resume(stream.get());
      const std::vector<float> values = rows.Read();
      for (size_t i = 0; i < values.size() && !HasFailure(); ++i) {
        const float first = values[i - i % kDim];
        EXPECT_TRUE(values[i] == first && (first == 0 || first == asked[i / kDim]))
            << "a damaged row after " << steps << " steps";
      }
    }
  }
  AwaitTrue("the graph to let go", [&] { return cache.use_count() == 1; });
}
#endif

}  // namespace
}  // namespace hotrow::test
