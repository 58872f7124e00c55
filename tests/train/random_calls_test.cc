// Random sequences of calls, on one to three ranks, against a model of one big memory. All values
// are small integers, so every sum is exact.

#include <bit>
#include <cmath>
#include <random>

#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

struct DrawnInput {
  Keys keys;
  Offsets offsets;
  Floats weights;
  std::vector<size_t> bag_of_key;
  std::vector<float> bag_sizes;
};

struct DrawnFeature {
  size_t table;
  Pooling pooling;
  std::vector<DrawnInput> by_rank;
};

struct DrawnBatch {
  std::vector<DrawnFeature> features;
  std::optional<Batch> handle;
  uint32_t forwarded = 0;  // A bit for each rank.
};

// One rank's part in a job. Every rank draws the same numbers and models all ranks' work.
class RandomCaller {
 public:
  RandomCaller(Trainer trainer, std::vector<Table> tables, uint32_t seed)
      : trainer_(std::move(trainer)), tables_(std::move(tables)), random_(seed) {}

  void Play(int moves) {
    for (int move = 0; move < moves; ++move) {
      SCOPED_TRACE("move " + std::to_string(move));
      Move();
    }
    if (active()) Check(trainer_.Join());
    Check(trainer_.Close());
    ExpectStored();
  }

 private:
  using TableRows = std::vector<StoredRowMap>;
  static constexpr size_t kKeysInUse = 600;

  size_t Below(size_t limit) { return random_() % limit; }
  uint32_t all() const { return (1U << trainer_.world_size()) - 1; }
  bool active(uint32_t rank) const { return (active_ >> rank & 1) != 0; }
  bool active() const { return active(trainer_.rank()); }
  bool leads() const { return trainer_.rank() == static_cast<uint32_t>(std::countr_zero(active_)); }

  void Move() {
    if (batches_.empty()) batches_.push_back(DrawBatch());
    const size_t chosen = Below(batches_.size());
    DrawnBatch& batch = batches_[chosen];
    const size_t move = Below(32);
    if (move < 4) return batches_.push_back(DrawBatch());
    if (move < 8) return static_cast<void>(batches_.erase(batches_.begin() + chosen));
    if (move < 11) return Below(trainer_.world_size()) == trainer_.rank() ? Fetch(batch) : void();
    if (move < 13) return Forward(batch, /*train=*/false);
    if (move < 20) Forward(batch, /*train=*/true);
    if (move < 14) return;
    if (move < 22) return Backward(batch);
    if (move < 27) return Step();
    if (move < 28) return Flush();
    if (move < 30) return Release();
    Join();
  }

  Keys DrawKeys(size_t count) {
    Keys keys(count);
    for (Key& key : keys) key = Below(Below(3) == 0 ? 8 : kKeysInUse) - 4;
    return keys;
  }

  DrawnInput DrawInput(Pooling pooling) {
    DrawnInput input = {DrawKeys(Below(5) == 0 ? Below(2) : Below(120))};
    const bool weighted = pooling == Pooling::kSum && Below(2) == 0;
    while (input.bag_of_key.size() < input.keys.size()) {
      const size_t begin = input.bag_of_key.size();
      const size_t size =
          pooling == Pooling::kNone ? 1 : std::min(Below(9), input.keys.size() - begin);
      if (pooling != Pooling::kNone) input.offsets.push_back(static_cast<int64_t>(begin));
      input.bag_of_key.resize(begin + size, input.bag_sizes.size());
      input.bag_sizes.push_back(pooling == Pooling::kMean ? std::max<float>(size, 1) : 1);
    }
    for (size_t i = 0; weighted && i < input.keys.size(); ++i) input.weights.push_back(Below(3));
    return input;
  }

  DrawnBatch DrawBatch() {
    DrawnBatch batch = {std::vector<DrawnFeature>(Below(4))};
    for (DrawnFeature& feature : batch.features) {
      feature = {Below(tables_.size()), static_cast<Pooling>(Below(3))};
      feature.by_rank.resize(trainer_.world_size());
      for (DrawnInput& input : feature.by_rank) input = DrawInput(feature.pooling);
    }
    return batch;
  }

  void Fetch(DrawnBatch& batch) {
    if (batch.handle) return;
    std::vector<Feature> features;
    for (const auto& [table, pooling, by_rank] : batch.features) {
      const DrawnInput& input = by_rank[trainer_.rank()];
      features.push_back(
          {tables_[table].name(), input.keys, pooling, input.offsets, input.weights});
    }
    batch.handle = trainer_.Prefetch(features);
  }

  const Batch& HandleOf(DrawnBatch& batch) {
    Fetch(batch);
    return batch.handle.value();  // NOLINT(bugprone-unchecked-optional-access)
  }

  Floats Pooled(const DrawnFeature& feature) const {
    const DrawnInput& input = feature.by_rank[trainer_.rank()];
    const size_t dim = tables_[feature.table].dim();
    Floats pooled(input.bag_sizes.size() * dim);
    for (size_t i = 0; i < input.keys.size(); ++i) {
      const auto row = rows_[feature.table].find(input.keys[i]);
      for (size_t j = 0; row != rows_[feature.table].end() && j < dim; ++j) {
        pooled[input.bag_of_key[i] * dim + j] += WeightOf(input, i) * row->second[j];
      }
    }
    for (size_t i = 0; i < pooled.size(); ++i) pooled[i] /= input.bag_sizes[i / dim];
    return pooled;
  }

  static float WeightOf(const DrawnInput& input, size_t i) {
    return input.weights.empty() ? 1 : input.weights[i];
  }

  void Forward(DrawnBatch& batch, bool train) {
    if (train) batch.forwarded |= active_;
    if (!active()) return;
    std::vector<Floats> wanted;
    std::vector<Floats> results;
    for (const DrawnFeature& feature : batch.features) {
      results.emplace_back(wanted.emplace_back(Pooled(feature)).size(), -99);
    }
    const std::vector<std::span<float>> spans(results.begin(), results.end());
    Check(train ? trainer_.Forward(HandleOf(batch), spans)
                : trainer_.Evaluate(HandleOf(batch), spans));
    if (results != wanted) throw std::runtime_error("a forward pass gave other rows");
  }

  // Draws one rank's gradient of a feature, and adds it to the step's if that rank is `counted`.
  Floats DrawGradient(const DrawnFeature& feature, uint32_t rank, bool counted) {
    const DrawnInput& input = feature.by_rank[rank];
    const size_t dim = tables_[feature.table].dim();
    const size_t shift = Below(5);
    const auto share = [&](size_t at) { return static_cast<float>((at + shift) % 5) - 2; };
    Floats gradient(input.bag_sizes.size() * dim);
    for (size_t i = 0; i < gradient.size(); ++i) gradient[i] = share(i) * input.bag_sizes[i / dim];
    for (size_t i = 0; counted && i < input.keys.size(); ++i) {
      Floats& sum = sums_[feature.table].try_emplace(input.keys[i], dim).first->second;
      for (size_t j = 0; j < dim; ++j) {
        sum[j] += WeightOf(input, i) * share(input.bag_of_key[i] * dim + j);
      }
    }
    if (Below(60) == 0 && !gradient.empty()) {
      gradient.back() = std::nanf("");
      overflowed_ |= counted;
    }
    return gradient;
  }

  void Backward(DrawnBatch& batch) {
    const bool allowed = (active_ & ~batch.forwarded) == 0;
    if (!allowed && !may_be_refused()) return;
    awaits_step_ |= allowed;
    std::vector<Floats> own;
    for (const DrawnFeature& feature : batch.features) {
      for (uint32_t rank = 0; rank < trainer_.world_size(); ++rank) {
        Floats gradient = DrawGradient(feature, rank, allowed && active(rank));
        if (rank == trainer_.rank()) own.push_back(std::move(gradient));
      }
    }
    if (!active()) return;
    CheckAllowed(trainer_.Backward(HandleOf(batch), {own.begin(), own.end()}), allowed);
  }

  void Step() {
    const size_t skipping = Below(20);  // A rank, or mostly none.
    const bool skips = overflowed_ || (skipping < trainer_.world_size() && active(skipping));
    const auto lr = static_cast<float>(1 + Below(2));
    for (size_t table = 0; !skips && table < tables_.size(); ++table) {
      for (const auto& [key, sum] : sums_[table]) {
        Floats& row = rows_[table].try_emplace(key, sum.size()).first->second;
        for (size_t i = 0; i < row.size(); ++i) row[i] -= lr * sum[i];
      }
    }
    sums_ = TableRows(tables_.size());
    awaits_step_ = overflowed_ = false;
    if (!active()) return;
    EXPECT_EQ(Must(trainer_.Step({.lr = lr, .loss_scale = 1, .skip = skipping == trainer_.rank()})),
              skips ? StepOutcome::kSkipped : StepOutcome::kApplied);
  }

  void Flush() {
    if (active()) Check(trainer_.Flush());
    if (leads()) ExpectStored();
  }

  void Release() {
    if (awaits_step_ && !may_be_refused()) return;
    if (active()) CheckAllowed(trainer_.Release(), !awaits_step_);
    if (awaits_step_) return;
    for (DrawnBatch& batch : batches_) batch.forwarded = 0;
    for (size_t table = 0; table < tables_.size(); ++table) {
      const Keys erased = DrawKeys(20);
      const Keys assigned = DrawKeys(20);
      const size_t dim = tables_[table].dim();
      const auto value = static_cast<float>(Below(100));
      for (const Key key : erased) rows_[table].erase(key);
      for (const Key key : assigned) rows_[table][key].assign(dim, value);
      if (!leads()) continue;
      Check(tables_[table].Erase(erased));
      Check(tables_[table].Assign(assigned, Floats(assigned.size() * dim, value)));
    }
  }

  // A rank that joins comes back when the last has, and then catches up with the model.
  void Join() {
    const uint32_t joining = Below(2) == 0 ? active_ : active_ & 1U << Below(trainer_.world_size());
    if ((joining >> trainer_.rank() & 1) != 0) Check(trainer_.Join());
    active_ = active_ == joining ? all() : active_ & ~joining;
  }

  // A refusal would end the others' Join, which the model does not follow.
  bool may_be_refused() const { return active_ == all(); }

  static void CheckAllowed(const absl::Status& status, bool allowed) {
    if (allowed) return Check(status);
    EXPECT_EQ(status.code(), absl::StatusCode::kFailedPrecondition) << status;
  }

  void ExpectStored() const {
    for (size_t table = 0; table < tables_.size(); ++table) {
      EXPECT_TRUE(StoredRows(tables_[table]) == rows_[table]) << tables_[table].name();
    }
  }

  const Trainer trainer_;
  const std::vector<Table> tables_;
  std::mt19937_64 random_;
  uint32_t active_ = all();  // A bit for each rank that has not joined.
  std::vector<DrawnBatch> batches_;
  TableRows rows_{tables_.size()};
  TableRows sums_{tables_.size()};
  bool awaits_step_ = false;
  bool overflowed_ = false;
};

using RandomCallsTest = TrainTest;
HOTROW_TEST_ON(RandomCallsTest, AllDevices());

TEST_P(RandomCallsTest, GiveWhatOneBigMemoryWould) {
  for (int seed = 0; seed < (on_cpu() ? 4 : 3) && !HasFailure(); ++seed) {
    std::vector<std::string> names;
    std::vector<Table> tables;
    for (const uint32_t dim : {1, 7, 130, 256}) {
      names.push_back("t" + std::to_string(seed) + "_" + std::to_string(dim));
      tables.push_back(Must(store_.CreateTable(names.back(), CounterSpec(dim))));
    }
    const uint32_t ranks = RanksMayBeThreads(GetParam()) ? 1 + seed % 3 : 1;
    OnEachRank(ranks, [&](uint32_t rank) {
      SCOPED_TRACE("seed " + std::to_string(seed) + ", rank " + std::to_string(rank));
      const TrainerOptions options = {.cache_bytes = (seed % 4 == 3 ? 256 : 64) * kKiB,
                                      .threads = 2,
                                      .publish_interval = Seconds(seed % 2 == 0 ? 0.001 : 100),
                                      .rank = rank,
                                      .world_size = ranks,
                                      .average_gradients = false,
                                      .host_cache_bytes = seed % 3 == 2 ? 0 : 256 * kKiB};
      EXPECT_NO_THROW(
          RandomCaller(NewTrainer(options, names), tables, seed).Play(on_cpu() ? 120 : 80));
    });
    for (const std::string& name : names) ASSERT_OK(store_.DropTable(name));
  }
}

}  // namespace
}  // namespace hotrow::test
