// The Trainer's step on the CPU, against a server in another process.

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <ctime>
#include <deque>
#include <fstream>
#include <future>
#include <valarray>

#include "absl/container/flat_hash_map.h"
#include "bench/benchmarks.h"
#include "bench/loopback_pair.h"
#include "bench/serving.h"
#include "common/mapped_memory.h"
#include "common/prefetch.h"
#include "common/row_ops.h"

namespace hotrow::bench {
namespace {

constexpr size_t kKeysPerBag = 26;
constexpr size_t kTrainedRowBytes = 2 * kRowBytes;  // With Adagrad's sums.
constexpr size_t kCachedRowBytes = kTrainedRowBytes + 32;
constexpr TableSpec kTrainedSpec = {
    .dim = kDim, .seed = 0, .optimizer = Optimizer::kAdagrad, .lr = 0.05};

// Batches that are played round and round, and one gradient for all, whose sums are exact.
struct TrainingData {
  explicit TrainingData(size_t shrink)
      : rows(kServingRows / shrink),
        bags(4096 / shrink),
        steps(shrink == 1 ? 100 : 10),
        gradient(bags * kDim) {
    Zipf zipf(rows, 1);
    batches.resize(steps, std::vector<Key>(bags * kKeysPerBag));
    for (std::vector<Key>& keys : batches) {
      for (Key& key : keys) key = KeyOfRow(zipf.NextRow());
    }
    for (size_t bag = 0; bag < bags; ++bag) offsets.push_back(bag * kKeysPerBag);
    for (size_t i = 0; i < gradient.size(); ++i) {
      gradient[i] = static_cast<float>(HashKey(i) % 17) / 16 - 0.5F;
    }
  }

  double KeysPerSecond(double step_ms) const { return bags * kKeysPerBag / step_ms * 1000; }

  const size_t rows;
  const size_t bags;
  const size_t steps;  // Of a round.
  std::vector<std::vector<Key>> batches;
  std::vector<int64_t> offsets;
  std::vector<float> gradient;
};

// Training in one memory as it is usually written: a hash map, and a loop over the keys.
class PlainTraining {
 public:
  explicit PlainTraining(const TrainingData& data) : data_(data), sums_(data.gradient.size()) {
    rows_.reserve(data.rows * 2 * kDim);
  }

  // Returns the milliseconds of a step.
  double PlayRound() {
    const auto play = [&] {
      for (const std::vector<Key>& keys : data_.batches) Step(keys);
    };
    return SecondsOf(play) * 1000 / data_.steps;
  }

  void CheckSameRows(const Table& table) {
    const std::vector<Key>& keys = data_.batches[0];
    const std::vector<float> stored = Checked(table.Lookup(keys));
    for (size_t i = 0; i < keys.size(); ++i) {
      if (std::equal(&stored[i * kDim], &stored[i * kDim] + kDim, RowOf(keys[i]))) continue;
      throw std::runtime_error("wrong row for key " + std::to_string(keys[i]));
    }
  }

 private:
  float* RowOf(Key key) {
    const auto [place, added] = places_.try_emplace(key, rows_.size());
    if (added) {
      rows_.resize(rows_.size() + 2 * kDim);
      InitValues(kTrainedSpec, key, &rows_[place->second]);
    }
    return &rows_[place->second];
  }

  void Step(std::span<const Key> keys) {
    std::ranges::fill(sums_, 0.0F);
    touched_.clear();
    gradients_.clear();
    for (size_t i = 0; i < keys.size(); ++i) {
      float* const row = RowOf(keys[i]);
      const auto [place, added] = touched_.try_emplace(row, gradients_.size());
      if (added) gradients_.resize(gradients_.size() + kDim);
      const size_t bag = i / kKeysPerBag * kDim;
      float* const total = &gradients_[place->second];
      std::transform(row, row + kDim, &sums_[bag], &sums_[bag], std::plus<>());
      std::transform(total, total + kDim, &data_.gradient[bag], total, std::plus<>());
    }
    for (const auto& [row, at] : touched_) {
      StepRows(kTrainedSpec, kTrainedSpec.lr, 1, &gradients_[at], row);
    }
  }

  const TrainingData& data_;
  absl::flat_hash_map<Key, size_t> places_;
  std::vector<float> rows_;
  std::vector<float> sums_;
  absl::flat_hash_map<float*, size_t> touched_;
  std::vector<float> gradients_;
};

// For each step of a round.
struct StepCosts {
  double ms = 0;
  double waiting_ms = 0;
  double runnable_ms = 0;  // In which the caller could have run, but had no core.
  double read_bytes = 0;
  double written_bytes = 0;
  double sent_bytes = 0;
  double dense_ms = 0;
};

// Stands for the model's other layers. On a GPU they leave the host's cores free, and on the CPU
// they keep one busy.
struct DenseStep {
  void Run() const {
    const auto end = Clock::now() + std::chrono::ceil<Clock::duration>(Seconds(ms / 1000));
    if (!busy) return SleepExactlyUntil(end);
    while (Clock::now() < end) continue;
  }

  bool busy = true;
  double ms = 0;
};

double RunnableMilliseconds() {
  double running_ns = 0;
  double runnable_ns = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running_ns >> runnable_ns;
  return runnable_ns / 1e6;
}

// Rank r begins r batches into the round.
StepCosts PlayRound(const Trainer& trainer, const TrainingData& data, size_t depth,
                    const DenseStep& dense = {}) {
  std::vector<float> sums(data.gradient.size());
  std::deque<Batch> ahead;
  const TrainerStats before = trainer.stats();
  const double runnable_before = RunnableMilliseconds();
  const double seconds = SecondsOf([&] {
    for (size_t step = 0; step < data.steps; ++step, ahead.pop_front()) {
      while (ahead.size() <= depth && step + ahead.size() < data.steps) {
        const std::vector<Key>& keys =
            data.batches[(step + ahead.size() + trainer.rank()) % data.steps];
        ahead.push_back(trainer.Prefetch({{"", keys, Pooling::kSum, data.offsets}}));
      }
      Check(trainer.Forward(ahead.front(), {sums}));
      dense.Run();
      Check(trainer.Backward(ahead.front(), {data.gradient}));
      Checked(trainer.Step());
    }
  });
  const TrainerStats after = trainer.stats();
  const auto steps = static_cast<double>(data.steps);
  return {seconds * 1000 / steps,
          (after.waiting - before.waiting).count() * 1000 / steps,
          (RunnableMilliseconds() - runnable_before) / steps,
          (after.misses - before.misses) * kTrainedRowBytes / steps,
          (after.written_rows - before.written_rows) * kTrainedRowBytes / steps,
          (after.sent_bytes - before.sent_bytes) / steps,
          dense.ms};
}

StepCosts MedianOf(std::vector<StepCosts> rounds) {
  std::ranges::sort(rounds, {}, &StepCosts::ms);
  return rounds[rounds.size() / 2];
}

struct TrainedTable {
  TrainedTable(const TrainingData& data, size_t percent)
      : options({.cache_bytes = std::max(data.rows * kCachedRowBytes * percent / 100, 64 * kKiB),
                 .device = "cpu",
                 .threads = 1,
                 .world_size = 1}) {}

  Trainer NewTrainer() const { return Checked(store.CreateTrainer({table.name()}, options)); }

  TrainerOptions options;
  test::TempDir directory;
  test::ServerProcess server{directory.path(), {"--memory", "4GiB"}};
  Store store = Checked(Store::Open(server.target()));
  Table table = Checked(store.CreateTable("t", kTrainedSpec));
};

constexpr int kTrainingRounds = 5;

void RaceSteps(const TrainingData& data, size_t percent, Results& results) {
  const TrainedTable trained(data, percent);
  const Trainer trainer = trained.NewTrainer();
  PlainTraining plain(data);
  std::vector<StepCosts> rounds;
  std::vector<double> plain_ms;
  // They do not take turns, since the trainer's writing would go on into the peer's.
  for (int round = 0; round <= kTrainingRounds; ++round) plain_ms.push_back(plain.PlayRound());
  for (int round = 0; round <= kTrainingRounds; ++round)
    rounds.push_back(PlayRound(trainer, data, 2));
  Check(trainer.Flush());
  plain.CheckSameRows(trained.table);
  const StepCosts step = MedianOf({rounds.begin() + 1, rounds.end()});
  const std::string work = fmt::format("Training, {}% cached", percent);
  results.comparisons.push_back(
      {work, "absl::flat_hash_map, all in memory", data.KeysPerSecond(step.ms),
       data.KeysPerSecond(Percentile({plain_ms.begin() + 1, plain_ms.end()}, 50)), std::nullopt,
       fmt::format("{:.2f} ms a step", step.ms)});
  results.measurements.insert(
      results.measurements.end(),
      {{work + ": share of the time spent waiting for rows", step.waiting_ms / step.ms},
       {work + ": MB of rows read from the store in a step", step.read_bytes / 1e6},
       {work + ": MB of rows written to the store in a step", step.written_bytes / 1e6}});
}

Measurement BytesBetweenRanks(const TrainingData& data) {
  TrainedTable trained(data, 100);
  const auto play = [&](uint32_t rank) {
    TrainerOptions options = trained.options;
    options.rank = rank;
    options.world_size = 2;
    return PlayRound(Checked(trained.store.CreateTrainer({"t"}, options)), data, 2).sent_bytes;
  };
  std::future<double> other = std::async(std::launch::async, play, 1);
  const double bytes = (play(0) + other.get()) / 2;
  const double plain = data.bags * kKeysPerBag / 2.0 * (sizeof(Key) + 2 * kRowBytes);
  return {"Training on 2 ranks: MB that each sends to the other in a step", bytes / 1e6,
          std::nullopt, fmt::format("without de-duplication it would be {:.2f}", plain / 1e6)};
}

double CpuMilliseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

// The least that it takes to swap a cache's rows with a server's: one thread copies rows at known
// positions through loopback TCP, and overwrites a file with those that go to the server.
class BareSwap {
 public:
  explicit BareSwap(size_t rows)
      : cache_(Checked(MappedMemory::Create(rows / 10 * kTrainedRowBytes))),
        table_(Checked(MappedMemory::Create(rows * kTrainedRowBytes))),
        log_(open((directory_.path() + "/log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) {
    for (const MappedMemory* memory : {&cache_, &table_}) memset(memory->data(), 1, memory->size());
  }

  // Returns the CPU time of swapping that many bytes each way.
  double Milliseconds(double bytes) {
    const double before = CpuMilliseconds(CLOCK_THREAD_CPUTIME_ID);
    for (size_t at = 0; at < static_cast<size_t>(bytes); at += piece_.size()) {
      Move(cache_, table_);
      Moved(pwrite(log_.get(), piece_.data(), piece_.size(), static_cast<off_t>(at)));
      Move(table_, cache_);
    }
    return CpuMilliseconds(CLOCK_THREAD_CPUTIME_ID) - before;
  }

 private:
  static constexpr size_t kPieceRows = 120;  // They fit a socket's buffer.

  void Moved(ssize_t bytes) const {
    if (bytes != std::ssize(piece_)) throw std::runtime_error("a bare transfer fell short");
  }

  void Move(const MappedMemory& from, const MappedMemory& to) {
    VisitRows(from, [](float* row, std::byte* copy) { memcpy(copy, row, kTrainedRowBytes); });
    Moved(send(ends_.client.get(), piece_.data(), piece_.size(), MSG_NOSIGNAL));
    Moved(recv(ends_.server.get(), piece_.data(), piece_.size(), MSG_WAITALL));
    VisitRows(to, [](float* row, std::byte* copy) { memcpy(row, copy, kTrainedRowBytes); });
  }

  template <typename Visit>
  void VisitRows(const MappedMemory& memory, const Visit& visit) {
    constexpr size_t kAhead = 8;
    const auto row = [&](uint64_t draw) {
      const size_t number = ShardOfHash(HashKey(draw), memory.size() / kTrainedRowBytes);
      return reinterpret_cast<float*>(memory.data() + number * kTrainedRowBytes);
    };
    for (size_t i = 0; i < kPieceRows; ++i, ++draws_) {
      if (i + kAhead < kPieceRows) PrefetchRow(row(draws_ + kAhead), 2 * kDim);
      visit(row(draws_), &piece_[i * kTrainedRowBytes]);
    }
  }

  const MappedMemory cache_;
  const MappedMemory table_;
  const test::TempDir directory_;
  const UniqueFd log_;
  const LoopbackPair ends_;
  std::vector<std::byte> piece_ = std::vector<std::byte>(kPieceRows * kTrainedRowBytes);
  uint64_t draws_ = 0;
};

// The fetch is what a step waits for without prefetch. What is left of it is measured twice: as the
// wait with prefetch, and from the whole step's time, where the cores that prefetching takes from
// the step's own work count against it.
void MeasureHiding(TrainedTable& trained, const Trainer& trainer, const TrainingData& data,
                   bool busy, Results& results) {
  constexpr double kMostLeft = 0.2;
  DenseStep dense = {busy};
  dense.ms = PlayRound(trainer, data, 0).waiting_ms;
  // Of the caller, the trainer's other threads and the server, for each step of a round.
  const auto cpu_ms = [&] {
    const double caller = CpuMilliseconds(CLOCK_THREAD_CPUTIME_ID);
    const std::valarray<double> all = {caller, CpuMilliseconds(CLOCK_PROCESS_CPUTIME_ID) - caller,
                                       trained.server.process().CpuSeconds() * 1000};
    return std::valarray<double>(all / static_cast<double>(data.steps));
  };
  std::vector<double> left_in_wait;
  std::vector<double> left_in_step;
  std::vector<double> allowed_ms;
  std::valarray<double> used_ms(3);
  std::vector<StepCosts> without;
  std::vector<StepCosts> with;
  for (int round = 0; round < kTrainingRounds; ++round) {
    without.push_back(PlayRound(trainer, data, 0, dense));
    dense.ms = without.back().waiting_ms;  // The fetch varies with the machine and the store.
    used_ms -= cpu_ms();
    with.push_back(PlayRound(trainer, data, 2, dense));
    used_ms += cpu_ms();
    left_in_wait.push_back(with.back().waiting_ms / without.back().waiting_ms);
    const double own_ms = without.back().ms - without.back().dense_ms - without.back().waiting_ms;
    left_in_step.push_back((with.back().ms - dense.ms - own_ms) / without.back().waiting_ms);
    allowed_ms.push_back(dense.ms + own_ms + kMostLeft * without.back().waiting_ms);
  }
  used_ms /= kTrainingRounds;
  const auto describe = [](const StepCosts& step) {
    return fmt::format("{:.2f} ms: {:.2f} dense, {:.2f} waiting for rows, {:.2f} without a core",
                       step.ms, step.dense_ms, step.waiting_ms, step.runnable_ms);
  };
  const std::string setting =
      busy ? "Prefetch, dense step on a core" : "Prefetch, dense step off the host";
  const std::string what = setting + ": share of the fetch";
  results.measurements.push_back({what + " still waited for", Percentile(left_in_wait, 50),
                                  kMostLeft,
                                  "without prefetch a step takes " + describe(MedianOf(without))});
  results.measurements.push_back(
      {what + " left in the step's time", Percentile(left_in_step, 50), kMostLeft,
       fmt::format("with prefetch it takes {}; the target allows {:.2f} ms",
                   describe(MedianOf(with)), Percentile(allowed_ms, 50))});
  results.measurements.push_back(
      {setting + ": ms of CPU time in a step", used_ms.sum(), std::nullopt,
       fmt::format("the caller {:.2f}, the trainer's other threads {:.2f}, the server {:.2f}",
                   used_ms[0], used_ms[1], used_ms[2])});
}

}  // namespace

Results TrainingSteps(size_t shrink) {
  const TrainingData data(shrink);
  Results results;
  RaceSteps(data, 100, results);
  RaceSteps(data, 10, results);
  results.measurements.push_back(BytesBetweenRanks(data));
  return results;
}

Results PrefetchHiding(size_t shrink) {
  const TrainingData data(shrink);
  TrainedTable trained(data, 10);
  const Trainer trainer = trained.NewTrainer();
  PlayRound(trainer, data, 0);
  Results results;
  for (const bool busy : {false, true}) MeasureHiding(trained, trainer, data, busy, results);

  const double bytes = PlayRound(trainer, data, 0).read_bytes;
  Check(trainer.Close());
  BareSwap bare(data.rows);
  std::vector<double> bare_ms(data.steps);
  for (double& ms : bare_ms) ms = bare.Milliseconds(bytes);
  results.measurements.push_back({"Prefetch: ms of CPU time to move a step's rows and no more",
                                  Percentile(bare_ms, 50), std::nullopt,
                                  "copies at known positions, loopback TCP and a file"});
  return results;
}

}  // namespace hotrow::bench
