// Training's GPU device, held against the CPU's bit for bit.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "common/key_hash.h"
#include "tests/cuda/devices.h"
#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/train_rig.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;
using internal::kSumPiece;
using internal::Memory;

constexpr std::array kOptimizers = {Optimizer::kSgd, Optimizer::kAdagrad,
                                    Optimizer::kRowwiseAdagrad, Optimizer::kAdam, Optimizer::kFtrl};
constexpr std::array kDtypes = {Dtype::kFp32, Dtype::kFp16, Dtype::kBf16};
constexpr std::array kPoolings = {Pooling::kNone, Pooling::kSum, Pooling::kMean};

TableSpec Trained(uint32_t dim, Optimizer optimizer = Optimizer::kSgd, Dtype dtype = Dtype::kFp32) {
  return {.dim = dim,
          .dtype = dtype,
          .seed = dim,
          .optimizer = optimizer,
          .weight_decay = dim % 2 == 0 ? 0 : 0.01,
          .initial_accumulator = 0.1,
          .l1 = 0.001,
          .l2 = 0.01};
}

class TrainDeviceTest : public DeviceTest {
 protected:
  void Open(const std::vector<TableSpec>& tables) {
    gpu_.reset();
    tables_ = tables;
    streams_.resize(2);
    cpu_ = std::make_unique<TrainRig>(internal::OpenCpuTrainDevice({tables}), tables);
    gpu_ = std::make_unique<TrainRig>(
        Must(internal::OpenCudaTrainDevice(-1, {tables})), tables,
        std::vector<void*>{streams_[0].get(), streams_[1].get(), nullptr});
  }

  TestPart Part(uint32_t table, size_t keys, Key distinct, Pooling pooling = Pooling::kNone,
                bool weighted = false) {
    return RandomPart(random_, table, tables_[table].dim, keys, distinct, pooling, weighted);
  }

  TestPart AnyPart(uint32_t table, size_t keys, Key distinct) {
    const Pooling pooling = kPoolings[random_() % 3];
    return Part(table, keys, distinct, pooling, pooling == Pooling::kSum && random_() % 2 == 0);
  }

  Outcome Compare(const Trial& trial) {
    const Outcome expected = Must(cpu_->Run(trial));
    Outcome got = Must(gpu_->Run(trial));
    ExpectSameBits(got, expected);
    EXPECT_EQ(got.faults.non_finite_table, expected.faults.non_finite_table);
    EXPECT_EQ(got.faults.unstorable.has_value(), expected.faults.unstorable.has_value());
    return got;
  }

  std::mt19937_64 random_{5};
  std::vector<TableSpec> tables_;
  std::deque<GpuStream> streams_;
  std::unique_ptr<TrainRig> cpu_, gpu_;
};

TEST_P(TrainDeviceTest, EveryOptimizerDtypeAndDimGivesTheBitsOfTheCpu) {
  for (const uint32_t dim : {1, 2, 3, 4, 7, 8, 13, 32, 33, 64, 100, 128, 129, 200, 260, 512, 515}) {
    SCOPED_TRACE(dim);
    std::vector<TableSpec> tables;
    for (const Optimizer optimizer : kOptimizers) {
      for (const Dtype dtype : kDtypes) tables.push_back(Trained(dim, optimizer, dtype));
    }
    Open(tables);
    for (const bool aligned : {true, false}) {
      Trial trial = {.aligned_rows = aligned,
                     .lists_on_device = aligned,
                     .borrow = aligned == (dim % 3 != 0),
                     .divisor = aligned ? 1.0F : 3.0F};
      for (uint32_t table = 0; table < tables.size(); ++table) {
        trial.parts.push_back(AnyPart(table, 10 + 100 / dim, 50));
      }
      const Outcome outcome = Compare(trial);
      EXPECT_NE(outcome.rows, outcome.rows_before);
      EXPECT_FALSE(outcome.faults.non_finite_table || outcome.faults.unstorable);
    }
  }
}

TEST_P(TrainDeviceTest, AlignedRowsWithARowwiseRateGiveTheBitsOfTheCpu) {
  for (const uint32_t dim : {4, 12, 32, 36, 64, 100, 128, 132, 256, 260, 512, 516}) {
    SCOPED_TRACE(dim);
    TableSpec spec = Trained(dim, Optimizer::kRowwiseAdagrad);
    spec.weight_decay = 0.01;
    Open({spec});
    Trial trial = {.parts = {Part(0, 90, 300, Pooling::kSum, true)},
                   .borrow = true,
                   .divisor = 3,
                   .sum = false};
    Compare(trial);
    trial.parts = {Part(0, 5, 5)};
    trial.parts[0].keys = {10, 11, 12, 13, 14};
    trial.parts[0].gradient.back() = NAN;
    trial.steps = 1;
    EXPECT_EQ(Must(gpu_->Run(trial)).faults.non_finite_table, 0);
  }
}

TEST_P(TrainDeviceTest, TheWidestRowsAreStepped) {
  Open({Trained(kMaxDim, Optimizer::kRowwiseAdagrad, Dtype::kBf16),
        Trained(kMaxDim, Optimizer::kAdam), Trained(kMaxDim - 1, Optimizer::kFtrl, Dtype::kFp16)});
  Compare({.parts = {Part(0, 4, 3), Part(1, 5, 3, Pooling::kMean),
                     Part(2, 5, 3, Pooling::kSum, true)}});
}

TEST_P(TrainDeviceTest, ALearningRateOfZeroStepsAsOnTheCpu) {
  Open({Trained(6, Optimizer::kFtrl), Trained(6, Optimizer::kFtrl, Dtype::kFp16),
        Trained(6, Optimizer::kAdam)});
  Compare({.parts = {Part(0, 20, 9), Part(1, 20, 9), Part(2, 20, 9)}, .lr = 0});
}

TEST_P(TrainDeviceTest, HotKeysAreSummedInPiecesWhereverTheyStart) {
  Open({Trained(3), Trained(8, Optimizer::kRowwiseAdagrad), Trained(132, Optimizer::kAdagrad)});
  constexpr std::array<size_t, 9> kCounts = {1,
                                             3,
                                             kSumPiece - 1,
                                             kSumPiece,
                                             kSumPiece,
                                             kSumPiece + 1,
                                             2 * kSumPiece,
                                             2 * kSumPiece + 1,
                                             7 * kSumPiece + 99};
  for (int round = 0; round < Rounds(8); ++round) {
    Trial trial = {.borrow = round % 2 == 0, .steps = 1};
    for (uint32_t table = 0; table < (round == 0 ? 3 : 2); ++table) {
      std::vector<Key> keys;
      for (Key key = 0; key < 6; ++key)
        keys.insert(keys.end(), kCounts[random_() % kCounts.size()], key);
      std::ranges::shuffle(keys, random_);
      // Two features share the table, and so each key's sum.
      const size_t cut = random_() % keys.size();
      trial.parts.push_back(AnyPart(table, cut, 1));
      trial.parts.back().keys.assign(keys.begin(), keys.begin() + cut);
      trial.parts.push_back(AnyPart(table, keys.size() - cut, 1));
      trial.parts.back().keys.assign(keys.begin() + cut, keys.end());
    }
    Compare(trial);
  }
}

TEST_P(TrainDeviceTest, KeysOfEveryCountAreSummedInTablesWhoseNumbersShareTheirLowBits) {
  for (const uint32_t dim : {4, 24, 128}) {
    Open({Trained(dim), Trained(dim, Optimizer::kRowwiseAdagrad), Trained(dim, Optimizer::kAdam)});
    Trial trial = {.borrow = true, .steps = 1};
    for (uint32_t table = 0; table < 3; ++table) {
      std::vector<Key> keys;
      // Sixteen keys, so the sort looks at four bits.
      for (const size_t count : {5, 1, 2, 3, 4, 6, 7, 8, 9, 12, 13, 16, 17, 33, 129, 5}) {
        keys.insert(keys.end(), count, keys.size());
      }
      trial.parts.push_back(Part(table, keys.size(), 1, kPoolings[table]));
      trial.parts.back().keys = keys;
    }
    Compare(trial);
  }
}

// The emulated GPU is so small that its teams then take several rows or bags in turn.
TEST_P(TrainDeviceTest, BatchesThatFillTheGpuGiveTheBitsOfTheCpu) {
  for (const uint32_t dim : {4, 10, 32, 128, 132}) {
    SCOPED_TRACE(dim);
    Open({Trained(dim), Trained(dim, Optimizer::kRowwiseAdagrad),
          Trained(dim, Optimizer::kSgd, Dtype::kFp16)});
    const size_t keys = size_t{300} * Rounds(10) * Rounds(10) / (dim + 4);
    Compare({.parts = {Part(0, keys, 100 * keys), Part(1, keys, keys, Pooling::kSum, true),
                       Part(1, keys / 2, keys, Pooling::kMean), Part(2, keys / 2, 100 * keys)},
             .lists_on_device = true,
             .borrow = dim != 32,
             .sum = dim == 32,
             .steps = 1});
  }
}

TEST_P(TrainDeviceTest, LongBagsAmongShortOnesAreAddedInOrder) {
  Open({Trained(3), Trained(16, Optimizer::kSgd, Dtype::kBf16), Trained(136)});
  Trial trial = {.parts = {Part(0, 600, 9)}, .borrow = true, .sum = false, .steps = 1};
  for (uint32_t table = 0; table < 3; ++table) {
    TestPart& part = trial.parts.emplace_back(Part(table, 700, 500, Pooling::kSum, table != 1));
    part.offsets = {0, 1, 1, 130, 133, 690, 700};
    part.gradient.resize(part.offsets.size() * tables_[table].dim);
  }
  Compare(trial);
}

// So few that they would leave even the emulated GPU idle.
TEST_P(TrainDeviceTest, AFewLongBagsAreAddedInOrder) {
  Open({Trained(3), Trained(37, Optimizer::kSgd, Dtype::kFp16), Trained(68)});
  for (const bool aligned : {true, false}) {
    for (uint32_t table = 0; table < 3; ++table) {
      TestPart part = Part(table, 700, 500, aligned ? Pooling::kMean : Pooling::kSum, !aligned);
      part.offsets = {0, 1, 1, 129, 400};
      part.gradient.resize(part.offsets.size() * tables_[table].dim);
      Trial trial = {.parts = {part, Part(table, 2, 2)},
                     .aligned_rows = aligned,
                     .borrow = true,
                     .sum = false,
                     .steps = 1};
      Compare(trial);
      trial.parts[0].gradient.back() = INFINITY;
      EXPECT_EQ(Must(gpu_->Run(trial)).faults.non_finite_table, table);
    }
  }
}

TEST_P(TrainDeviceTest, MorePartsThanAKernelsParametersHoldGiveTheBitsOfTheCpu) {
  Open(std::vector(60, Trained(4)));
  Trial trial = {.borrow = true, .steps = 1};
  for (uint32_t part = 0; part < 120; ++part) trial.parts.push_back(AnyPart(part / 2, 9, 5));
  Compare(trial);
}

TEST_P(TrainDeviceTest, ALargeBatchGivesTheBitsOfTheCpu) {
  Open({Trained(4), Trained(16, Optimizer::kAdagrad, Dtype::kBf16)});
  const size_t keys = size_t{200} * Rounds(10) * Rounds(10);
  Compare({.parts = {Part(0, keys, 10 * keys), Part(1, keys / 8, keys, Pooling::kSum, true)},
           .steps = 1});
}

TEST_P(TrainDeviceTest, RandomBatchesOfManyFeaturesInAnyMemoryGiveTheBitsOfTheCpu) {
  std::vector<TableSpec> tables;
  for (uint32_t i = 0; i < 12; ++i) {
    tables.push_back(Trained(1 + random_() % 40, kOptimizers[i % 5], kDtypes[i % 3]));
  }
  Open(tables);
  for (int round = 0; round < Rounds(25); ++round) {
    SCOPED_TRACE(round);
    Trial trial = {.where = static_cast<Where>(round % 5),
                   .aligned_rows = random_() % 2 == 0,
                   .lists_on_device = round % 4 == 1,
                   .borrow = round % 3 != 0};
    for (uint32_t table = 0; table < tables.size(); ++table) {
      while (random_() % 2 == 0) {
        const size_t keys = random_() % 4 == 0 ? 0 : random_() % (2 << random_() % 8);
        trial.parts.push_back(AnyPart(table, keys, 1 + random_() % 200));
      }
    }
    // A batch that is given up leaves nothing behind.
    if (round % 3 == 0) {
      ASSERT_OK(gpu_->Load({.parts = {AnyPart(3, 500, 100)}}));
    }
    const bool borrowed = Compare(trial).borrowed;
    // Empty arrays are nowhere, and so can always be borrowed.
    const auto has_gradient = [](const TestPart& part) { return !part.gradient.empty(); };
    if (trial.where != Where::kEachElsewhere && std::ranges::any_of(trial.parts, has_gradient)) {
      EXPECT_EQ(borrowed, trial.borrow && trial.where >= Where::kDevice);
    }
  }
}

// The second table has no keys, and with many ranks some own none.
TEST_P(TrainDeviceTest, KeysAreSortedByOwnerAndPlacedInThatOrder) {
  Open({Trained(1), Trained(2), Trained(3)});
  for (const uint32_t ranks : {2, 3, 1, 200}) {
    const Trial trial = {.parts = {Part(0, 300, 200), Part(2, 1, 1), Part(2, 200, 1000)}};
    for (TrainRig* const rig : {cpu_.get(), gpu_.get()}) {
      const Outcome outcome = Must(rig->Run(trial));
      internal::KeysByOwner expected;
      std::vector<internal::PackedRun> runs;
      std::vector<float*> expected_addresses(outcome.keys.size());
      float* next = rig->Upload(std::vector<float>(3 * outcome.keys.size()));
      for (uint32_t rank = 0; rank < ranks; ++rank) {
        for (uint32_t table = 0, number = 0; table < 3; ++table) {
          internal::PackedRun& run = runs.emplace_back(internal::PackedRun{0, table + 1, next});
          for (; number < outcome.table_ends[table]; ++number) {
            if (ShardOfHash(HashKey(outcome.keys[number]), ranks) != rank) continue;
            expected.keys.push_back(outcome.keys[number]);
            expected_addresses[number] = std::exchange(next, next + run.words);
            ++run.count;
          }
          expected.ends.push_back(expected.keys.size());
        }
      }
      if (ranks != 1) {
        const internal::KeysByOwner sorted = Must(rig->batch().SortByOwner(ranks, Patiently()));
        EXPECT_EQ(sorted.keys, expected.keys);
        EXPECT_EQ(sorted.ends, expected.ends);
      }
      const std::span<float* const> list = Must(rig->batch().Addresses(runs, nullptr));
      std::vector<float*> addresses(list.size());
      ASSERT_OK(rig->device().Copy(addresses.data(), list.data(), list.size_bytes(), nullptr,
                                   Patiently()));
      EXPECT_EQ(addresses, expected_addresses) << ranks << " ranks on " << rig->device().name();
    }
  }
}

TEST_P(TrainDeviceTest, ABatchMayHaveNoPartsNoKeysOrNoBags) {
  Open({Trained(4), Trained(5)});
  EXPECT_EQ(Compare({}).table_ends, (std::vector<uint32_t>{0, 0}));
  Compare({.parts = {Part(0, 0, 1), {.table = 1, .pooling = Pooling::kSum}}});
  const Outcome empty_bags = Compare({.parts = {Part(1, 0, 1, Pooling::kMean)}});
  EXPECT_EQ(empty_bags.results, std::vector<uint32_t>(10, 0));
  Compare({.parts = {{.pooling = Pooling::kMean}, Part(0, 9, 4, Pooling::kMean), Part(1, 0, 1)}});
}

TEST_P(TrainDeviceTest, WrongOffsetsAreNamedAsOnTheCpuAndTheBatchCanBeUsedAgain) {
  Open({Trained(4), Trained(4)});
  const std::vector<std::vector<int64_t>> wrong = {
      {1, 2, 3, 4}, {-1, 2, 3, 4},        {0, 5, 4, 8},
      {0, 1, 2, 9}, {0, INT64_MIN, 2, 3}, {0, 1, int64_t{1} << 32, (int64_t{1} << 32) + 1}};
  for (const std::vector<int64_t>& offsets : wrong) {
    for (const Where where : {Where::kHost, Where::kDevice}) {
      Trial trial = {.parts = {Part(0, 30, 9, Pooling::kSum), Part(1, 8, 9, Pooling::kMean),
                               Part(1, 30, 9, Pooling::kSum)},
                     .where = where};
      Compare(trial);
      trial.parts[1].offsets = offsets;
      const absl::Status refusal = gpu_->Run(trial).status();
      EXPECT_TRUE(Fails(refusal, StatusCode::kInvalidArgument, "the offsets for table \"t1\""));
      EXPECT_EQ(refusal, cpu_->Run(trial).status());
    }
  }
}

TEST_P(TrainDeviceTest, AGradientOrWeightThatIsNotFiniteIsReportedOnce) {
  Open({Trained(4), Trained(7), Trained(4)});
  const Trial good = {
      .parts = {Part(0, 9, 5), Part(1, 33, 5, Pooling::kSum, true), Part(2, 9, 5, Pooling::kMean)},
      .steps = 0};
  for (const float bad : {NAN, -INFINITY}) {
    for (uint32_t place = 0; place < 4; ++place) {
      Trial trial = good;
      const uint32_t table = place % 3 + place / 3;
      (place == 3 ? trial.parts[table].weights : trial.parts[table].gradient).back() = bad;
      EXPECT_EQ(Must(gpu_->Run(trial)).faults.non_finite_table, table);
      EXPECT_FALSE(Compare(good).faults.non_finite_table);
    }
  }
}

TEST_P(TrainDeviceTest, BorrowedGradientsAreCheckedByASumAndByAStep) {
  Open({Trained(4), Trained(7, Optimizer::kFtrl), Trained(132)});
  Trial good = {.parts = {Part(0, 300, 1), Part(1, 33, 5, Pooling::kSum, true),
                          Part(2, 9, 5, Pooling::kMean), Part(2, 0, 5, Pooling::kSum)},
                .borrow = true,
                .lr = 0};
  good.parts[2].offsets = {0, 4, 4, 9};  // The second and the last bag are empty.
  for (const bool sum : {true, false}) {
    good.sum = sum;
    good.steps = sum ? 0 : 1;
    const auto expect_found = [&](size_t part, std::vector<float> TestPart::*array, size_t at) {
      Trial trial = good;
      (trial.parts[part].*array)[at] = at % 2 == 0 ? NAN : INFINITY;
      const Outcome outcome = Must(gpu_->Run(trial));
      EXPECT_TRUE(outcome.borrowed);
      EXPECT_EQ(outcome.faults.non_finite_table, trial.parts[part].table) << part << " " << at;
    };
    expect_found(0, &TestPart::gradient, 1199);
    expect_found(1, &TestPart::weights, 32);
    for (const size_t at : {0, 133, 395, 527}) expect_found(2, &TestPart::gradient, at);
    expect_found(3, &TestPart::gradient, 263);

    // A sum that overflows has only finite terms.
    Trial large = good;
    std::ranges::fill(large.parts[0].gradient, 3e38F);
    EXPECT_FALSE(Compare(large).faults.non_finite_table);
  }
}

TEST_P(TrainDeviceTest, ARowThatCouldNotBeStoredIsLeftWholeAndItsNeighboursAreStepped) {
  struct Overflow {
    TableSpec spec;
    float gradient;
  };
  for (const uint32_t dim : {2, 8, 128, 301}) {
    const std::vector<Overflow> overflows = {{Trained(dim), 3e38F},
                                             {Trained(dim, Optimizer::kSgd, Dtype::kFp16), 1e5F},
                                             {Trained(dim, Optimizer::kAdagrad), 1e20F},
                                             {Trained(dim, Optimizer::kRowwiseAdagrad), 1e20F},
                                             {Trained(dim, Optimizer::kAdam, Dtype::kBf16), 1e20F}};
    for (const auto& [spec, gradient] : overflows) {
      Open({Trained(4), spec});
      for (const uint32_t column : {0U, dim / 2, dim - 1}) {
        Trial trial = {.parts = {Part(0, 5, 5), Part(1, 5, 5)}, .lr = 8, .steps = 1};
        trial.parts[1].keys = {10, 11, 12, 13, 14};
        trial.parts[1].gradient[2 * dim + column] = gradient;
        const internal::Faults::Row row =
            Compare(trial).faults.unstorable.value_or(internal::Faults::Row{});
        EXPECT_EQ(row.table, 1);
        EXPECT_EQ(row.key, 12);
      }
    }
  }
}

TEST_P(TrainDeviceTest, RowsOfAnyWidthAndAlignmentAreGatheredAndScattered) {
  Open({Trained(4)});
  internal::TrainDevice& device = gpu_->device();
  EXPECT_OK(device.Gather({}, nullptr));
  // The last run has more threads than the side stream's grid.
  const std::vector<std::pair<uint32_t, size_t>> shapes = {
      {1, 9}, {4, 0}, {8, 5}, {13, 70}, {260, 3}, {20, 2100}, {17, 2100}};
  for (const Memory memory : {Memory::kDevice, Memory::kStaging}) {
    for (const size_t shift : {0, 1}) {
      std::vector<float> values(90000);
      std::iota(values.begin(), values.end(), 1);
      float* const source = gpu_->Upload(values);
      float* const target = gpu_->Upload(std::vector<float>(values.size()));
      const auto packed = Must(device.Allocate(memory, values.size()));

      std::deque<std::vector<float*>> lists;
      std::vector<internal::RowRun> gathered, scattered;
      std::vector<uint32_t> expected_packed, expected_target(values.size());
      size_t at = 0;
      for (const auto& [words, count] : shapes) {
        std::vector<float*>& from = lists.emplace_back();
        std::vector<float*>& to = lists.emplace_back();
        float* const run = packed->data() + expected_packed.size();
        at = (at + 3) / 4 * 4 + shift;
        for (size_t row = count; row-- > 0;) {
          from.push_back(source + at + row * words);
          to.push_back(target + at + row * words);
          for (size_t i = at + row * words; i < at + (row + 1) * words; ++i) {
            expected_packed.push_back(expected_target[i] = std::bit_cast<uint32_t>(values[i]));
          }
        }
        at += count * words;
        const bool on_device = memory == Memory::kDevice && (shift == 0 || words % 4 != 0);
        gathered.push_back({on_device ? gpu_->UploadList(from) : from, words, run});
        scattered.push_back({on_device ? gpu_->UploadList(to) : to, words, run});
      }
      void* const stream = shift == 0 ? device.side_stream() : nullptr;
      ASSERT_OK(device.Gather(gathered, stream));
      ASSERT_OK(device.Scatter(scattered, stream));
      lists.clear();
      ASSERT_OK(Must(device.TakeFaults(stream))->Wait(Patiently()));
      EXPECT_EQ(gpu_->Download(packed->data(), expected_packed.size()), expected_packed);
      EXPECT_EQ(gpu_->Download(target, values.size()), expected_target);
    }
  }
}

TEST_P(TrainDeviceTest, CopiesGoBetweenAllKindsOfMemoryInStreamOrder) {
  Open({Trained(4)});
  internal::TrainDevice& device = gpu_->device();
  constexpr size_t kBytes = 1003;
  std::vector<std::unique_ptr<internal::Buffer>> buffers;
  std::array<std::vector<void*>, 2> sides;
  std::array<std::array<char, kBytes>, 2> pageable = {};
  for (size_t i = 0; i < 2; ++i) {
    for (const Memory memory : {Memory::kDevice, Memory::kStaging}) {
      sides[i].push_back(buffers.emplace_back(Must(device.Allocate(memory, kBytes)))->data() + 1);
    }
    sides[i].insert(sides[i].end(), {pageable[i].data(), nullptr, nullptr});
    ThrowIfFailed(cudaHostAlloc(&sides[i][3], kBytes, cudaHostAllocMapped));
    ThrowIfFailed(cudaMallocManaged(&sides[i][4], kBytes));
  }
  const auto copy = [&](void* to, const void* from) {
    EXPECT_OK(device.Copy(to, from, kBytes, streams_[0].get(), Patiently()));
  };
  char fill = 0;
  for (void* const from : sides[0]) {
    for (void* const to : sides[1]) {
      const std::string sent(kBytes, ++fill);
      std::string got(kBytes, 0);
      copy(from, sent.data());
      copy(to, from);
      if (from == sides[0][2] || from == sides[0][3])
        std::fill_n(static_cast<char*>(from), kBytes, 0);
      if (to != sides[1][0] && to != sides[1][1]) {
        EXPECT_EQ(std::string(static_cast<char*>(to), kBytes), sent);
      }
      copy(got.data(), to);
      EXPECT_EQ(got, sent);
      copy(to, nullptr);
      copy(got.data(), to);
      EXPECT_EQ(got, std::string(kBytes, 0));
    }
  }
  for (const std::vector<void*>& side : sides) {
    cudaFreeHost(side[3]);
    cudaFree(side[4]);
  }
}

TEST_P(TrainDeviceTest, SlicesAreAddedInTheirOrder) {
  Open({Trained(1)});
  for (const uint32_t count : {1, 2, 7}) {
    for (const size_t floats : {0, 1, 64, 1001}) {
      const std::vector<float> slices = Part(0, count * floats, 1).gradient;
      const auto add = [&](TrainRig& rig) {
        float* const sum = rig.Upload(std::vector<float>(floats));
        EXPECT_OK(rig.device().AddSlices(rig.Upload(slices), count, floats, count, sum, nullptr));
        return rig.Download(sum, floats);
      };
      EXPECT_EQ(add(*gpu_), add(*cpu_));
    }
  }
}

TEST_P(TrainDeviceTest, KeysThatAreNotAlignedToTheirSizeAreRefused) {
  Open({Trained(4)});
  const auto* const keys = reinterpret_cast<const Key*>(gpu_->Upload(std::vector<float>(5)) + 1);
  const std::array<internal::BatchPart, 1> parts = {{{{.table = "t0", .keys = {keys, 2}}}}};
  EXPECT_TRUE(Fails(gpu_->batch().Load(parts, nullptr), StatusCode::kInvalidArgument,
                    "the keys in GPU memory must be aligned to 8 bytes"));
  Compare({.parts = {Part(0, 9, 5)}});
}

HOTROW_TEST_ON(TrainDeviceTest, GpuDevices());

}  // namespace
}  // namespace hotrow::test
