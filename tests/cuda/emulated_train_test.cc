// What only the emulator can arrange for training's GPU device: stopped streams, failing hardware,
// and many ranks on one GPU.

#include <gtest/gtest.h>

#include <barrier>
#include <functional>
#include <latch>
#include <thread>

#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/train_rig.h"
#include "tests/emulator/emulator.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;
using internal::Communicator;
using internal::Memory;
using internal::TrainDevice;
using internal::Transfer;

const TableSpec kSgdTable = {.dim = 4, .optimizer = Optimizer::kSgd};

Deadline Briefly() { return Deadline::After(std::chrono::milliseconds(50)); }

std::unique_ptr<TrainDevice> OpenEmulated(size_t tables = 1, int ordinal = 0) {
  return Must(internal::OpenCudaTrainDevice(ordinal, {std::vector(tables, kSgdTable)}));
}

// A batch of one key 300 times for each table, with all that its step needs in device memory.
class Stepper {
 public:
  Stepper(TrainDevice& device, uint32_t tables, void* stream)
      : device_(device),
        stream_(stream),
        batch_(Must(device.NewBatch())),
        memory_(Must(device.Allocate(Memory::kDevice, (3 * kFloats + 8) * tables))),
        stepped_(Must(device.Allocate(Memory::kDevice, size_t{2} * tables))),
        lrs_(tables, 0.1) {
    EXPECT_OK(device.Copy(memory_->data(), nullptr, (3 * kFloats + 8) * tables * sizeof(float),
                          stream, Patiently()));
    std::vector<float*> spare;
    float* next = memory_->data() + kFloats * tables;
    for (uint32_t table = 0; table < tables; ++table, next += 2 * kFloats + 8) {
      parts_.push_back({{"t", {reinterpret_cast<Key*>(next), kKeys}}, table, kFloats * table});
      gradients_.emplace_back(next, kFloats);
      results_.emplace_back(next + kFloats, kFloats);
      rows_.push_back(next + 2 * kFloats);
      spare.push_back(rows_.back() + 4);
    }
    EXPECT_OK(
        device.Copy(stepped_->data(), spare.data(), tables * sizeof(float*), stream, Patiently()));
  }

  absl::Status Load() { return batch_->Load(parts_, stream_); }
  absl::Status Deduplicate(Deadline deadline) { return batch_->Deduplicate(deadline).status(); }
  absl::Status PoolToHost(RowArray result) {
    return batch_->Pool(rows_, {&result, 1}, stream_, Briefly());
  }

  void QueueStep() {
    EXPECT_OK(batch_->Pool(rows_, results_, stream_, Briefly()));
    EXPECT_OK(batch_->KeepGradients(gradients_, memory_->data(), stream_));
    EXPECT_OK(batch_->Step({.kept = memory_->data()}, rows_,
                           {reinterpret_cast<float**>(stepped_->data()), rows_.size()}, lrs_, 1,
                           stream_));
  }

  void WholeStep() {
    EXPECT_OK(Load());
    EXPECT_OK(Deduplicate(Patiently()));
    QueueStep();
    EXPECT_OK(Must(device_.TakeFaults(stream_))->Wait(Patiently()));
  }

  static constexpr size_t kKeys = 300;
  static constexpr size_t kFloats = kKeys * 4;

 private:
  TrainDevice& device_;
  void* const stream_;
  const std::unique_ptr<internal::DeviceBatch> batch_;
  const std::unique_ptr<internal::Buffer> memory_, stepped_;
  const std::vector<double> lrs_;
  std::vector<internal::BatchPart> parts_;
  std::vector<ConstRowArray> gradients_;
  std::vector<RowArray> results_;
  std::vector<float*> rows_;
};

TEST(EmulatedTrainTest, AStepOfManyTablesTakesNoMoreLaunchesThanAStepOfOne) {
  const auto launches = [](uint32_t tables) {
    const auto device = OpenEmulated(tables);
    Stepper stepper(*device, tables, nullptr);
    const uint64_t before = emulator::CurrentUsage().launches;
    stepper.WholeStep();
    return emulator::CurrentUsage().launches - before;
  };
  EXPECT_EQ(launches(300), launches(1));
}

TEST(EmulatedTrainTest, OpeningSortsFewKeysAndManySoThatNoStepHasToLoadAKernel) {
  const uint64_t before = emulator::CurrentUsage().launches;
  const auto device = OpenEmulated();
  EXPECT_EQ(emulator::CurrentUsage().launches - before, 2);
}

TEST(EmulatedTrainTest, StepsAreQueuedWithoutWaitingAndThenAllocateNothing) {
  const GpuStream stream;
  const auto device = OpenEmulated();
  Stepper stepper(*device, 1, stream.get());
  stepper.WholeStep();
  emulator::Pause(stream.get());
  stepper.QueueStep();
  EXPECT_OK(stepper.Load());  // Each call of a whole step is now in flight, and holds a buffer.
  Must(device->TakeFaults(stream.get())).reset();
  auto faults = Must(device->TakeFaults(stream.get()));
  EXPECT_FALSE(faults->ready());
  EXPECT_TRUE(Fails(faults->Wait(Briefly()), StatusCode::kDeadlineExceeded, "in time"));
  emulator::Resume(stream.get());
  EXPECT_OK(faults->Wait(Patiently()));
  EXPECT_TRUE(faults->ready());
  faults.reset();

  const uint64_t allocations = emulator::CurrentUsage().allocations;
  ThrowIfFailed(cudaStreamSynchronize(stream.get()));
  for (int step = 0; step < 30; ++step) stepper.WholeStep();
  EXPECT_EQ(emulator::CurrentUsage().allocations, allocations);
}

TEST(EmulatedTrainTest, WaitsEndAtTheirDeadlinesAndHostMemoryIsNotWrittenAfterwards) {
  const GpuStream stream;
  const auto device = OpenEmulated();
  Stepper stepper(*device, 1, stream.get());
  emulator::Pause(stream.get());
  ASSERT_OK(stepper.Load());
  EXPECT_EQ(stepper.Deduplicate(Briefly()).code(), StatusCode::kDeadlineExceeded);
  emulator::Resume(stream.get());
  stepper.WholeStep();

  const auto buffer = Must(device->Allocate(Memory::kDevice, 1));
  const auto marker = Must(device->NewMarker());
  std::vector<float> host(Stepper::kFloats, 7);
  emulator::Pause(stream.get());
  EXPECT_EQ(stepper.PoolToHost(host).code(), StatusCode::kDeadlineExceeded);
  EXPECT_EQ(device->Copy(host.data(), buffer->data(), 4, stream.get(), Briefly()).code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_OK(marker->Wait(Briefly()));
  ASSERT_OK(marker->Set(stream.get()));
  EXPECT_EQ(marker->Wait(Briefly()).code(), StatusCode::kDeadlineExceeded);
  emulator::Resume(stream.get());
  EXPECT_OK(marker->Wait(Patiently()));
  EXPECT_EQ(host, std::vector<float>(Stepper::kFloats, 7));
}

TEST(EmulatedTrainTest, ClosingWaitsForQueuedWorkAndFreesEverything) {
  const emulator::Usage before = emulator::CurrentUsage();
  const GpuStream stream;
  for (int round = 0; round < 10; ++round) {
    const auto device = OpenEmulated();
    Stepper stepper(*device, 1, stream.get());
    stepper.WholeStep();
    stepper.QueueStep();
  }
  EXPECT_FALSE(emulator::Step(stream.get(), 100));
  EXPECT_EQ(emulator::CurrentUsage().device_bytes, before.device_bytes);
  EXPECT_EQ(emulator::CurrentUsage().pinned_bytes, before.pinned_bytes);
}

TEST(EmulatedTrainTest, ADeviceOnAnotherGpuMovesOnlyTheThreadsThatItAdopts) {
  const auto device = OpenEmulated(1, 1);
  EXPECT_EQ(device->name(), "cuda:1");
  Stepper(*device, 1, nullptr).WholeStep();
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
  std::thread([&] {
    device->AdoptThread();
    cudaGetDevice(&current);
  }).join();
  EXPECT_EQ(current, 1);

  const GpuArray<Key> keys(3, nullptr);
  const std::vector<internal::BatchPart> parts = {{{"t", keys.span()}}};
  EXPECT_TRUE(Fails(Must(device->NewBatch())->Load(parts, nullptr), StatusCode::kInvalidArgument,
                    "the keys are on cuda:0"));
}

TEST(EmulatedTrainTest, MissingOrFailingHardwareGivesErrors) {
  const auto open = [](const emulator::Hardware& hardware, int ordinal = -1) {
    const emulator::ScopedHardware scoped(hardware);
    return internal::OpenCudaTrainDevice(ordinal, {{kSgdTable}}).status();
  };
  EXPECT_TRUE(Fails(open({.gpus = 0}), StatusCode::kNotFound, "no GPU was found"));
  EXPECT_TRUE(Fails(open({}, 2), StatusCode::kInvalidArgument, "there is no cuda:2"));
  EXPECT_TRUE(Fails(open({.compute_capability = 70}), StatusCode::kFailedPrecondition, "7.0"));

  const auto device = OpenEmulated();
  Stepper stepper(*device, 1, nullptr);
  {
    const emulator::ScopedHardware full({.memory_bytes = 0});
    EXPECT_TRUE(
        Fails(device->Allocate(Memory::kDevice, 1), StatusCode::kResourceExhausted, "GPU memory"));
    EXPECT_TRUE(Fails(stepper.Load(), StatusCode::kResourceExhausted, "GPU memory"));
  }
  {
    const emulator::ScopedHardware broken({.launches_fail = true});
    EXPECT_TRUE(Fails(stepper.Load(), StatusCode::kInternal, "launch failure"));
  }
  stepper.WholeStep();
}

// Runs `work` for each rank on a thread of its own, with the result of connecting.
void RunRanks(uint32_t world_size,
              const std::function<void(uint32_t, TrainDevice&,
                                       absl::StatusOr<std::unique_ptr<Communicator>>)>& work) {
  std::vector<std::string> offers(world_size);
  std::barrier met(world_size);
  std::vector<std::jthread> threads;
  for (uint32_t rank = 0; rank < world_size; ++rank) {
    threads.emplace_back([&, rank] {
      const auto meet = [&](std::string_view mine) {
        offers[rank] = mine;
        met.arrive_and_wait();
        return offers;
      };
      const auto device = OpenEmulated(1, rank % 2);
      work(rank, *device, device->Connect({rank, world_size, "", meet}, Patiently()));
    });
  }
}

// A word each way between every two of three ranks.
absl::Status Greet(Communicator& link, internal::Buffer& words, Deadline deadline) {
  std::vector<Transfer> by_rank(3);
  for (int peer = 0; peer < 3; ++peer)
    by_rank[peer] = {words.data(), 4, words.data() + 1 + peer, 4};
  return link.AllToAll(by_rank, nullptr, deadline);
}

TEST(EmulatedNcclTest, ManyRanksExchangeUnevenAndEmptyPartsAfterTheirStreamsWork) {
  constexpr uint32_t kRanks = 32;
  constexpr size_t kRoom = 8;
  RunRanks(kRanks, [](uint32_t rank, TrainDevice& device, auto link) {
    ASSERT_OK(link);
    const auto out = Must(device.Allocate(Memory::kDevice, kRanks * kRoom));
    const auto in = Must(device.Allocate(Memory::kDevice, kRanks * kRoom));
    void* const stream = device.side_stream();
    for (uint32_t round = 0; round < 6; ++round) {
      const auto floats = [&](uint32_t from, uint32_t to) {
        return from == round || to == round ? 0 : (from * 3 + to * 5 + round) % 4 * 2;
      };
      const auto value = [&](uint32_t from, uint32_t to) {
        return round * 10000 + from * 100 + to;
      };
      std::vector<float> sent(kRanks * kRoom), expected(sent.size()), got(sent.size());
      std::vector<Transfer> by_rank;
      for (uint32_t peer = 0; peer < kRanks; ++peer) {
        std::fill_n(&sent[peer * kRoom], kRoom, value(rank, peer));
        if (peer != rank)
          std::fill_n(&expected[peer * kRoom], floats(peer, rank), value(peer, rank));
        by_rank.push_back({out->data() + peer * kRoom, floats(rank, peer) * sizeof(float),
                           in->data() + peer * kRoom, floats(peer, rank) * sizeof(float)});
      }
      const size_t bytes = sent.size() * sizeof(float);
      ASSERT_OK(device.Copy(out->data(), sent.data(), bytes, stream, Patiently()));
      ASSERT_OK(device.Copy(in->data(), nullptr, bytes, stream, Patiently()));
      ASSERT_OK((*link)->AllToAll(by_rank, stream, Patiently()));
      ASSERT_OK(device.Copy(got.data(), in->data(), bytes, stream, Patiently()));
      ASSERT_EQ(got, expected) << "wrong data";
    }
  });
}

TEST(EmulatedNcclTest, AStalledRankTimesTheOthersOutAndCannotReachTheirArraysLater) {
  std::latch gave_up(2);
  RunRanks(3, [&](uint32_t rank, TrainDevice& device, auto link) {
    auto words = Must(device.Allocate(Memory::kDevice, 4));
    EXPECT_OK(Greet(**link, *words, Patiently()));
    if (rank == 1) {
      gave_up.wait();
      EXPECT_TRUE(Fails(Greet(**link, *words, Patiently()), StatusCode::kUnavailable, "remote"));
      return;
    }
    EXPECT_TRUE(Fails(Greet(**link, *words, Deadline::After(std::chrono::milliseconds(500))),
                      StatusCode::kDeadlineExceeded, "a rank may have died or stalled"));
    words.reset();
    gave_up.count_down();
  });
}

TEST(EmulatedNcclTest, ARankThatHasGoneIsNamed) {
  RunRanks(2, [&](uint32_t rank, TrainDevice& device, auto link) {
    if (rank == 1) return;
    const auto word = Must(device.Allocate(Memory::kDevice, 1));
    const std::vector<Transfer> by_rank = {{}, {.receive = word->data(), .receive_bytes = 4}};
    EXPECT_TRUE(Fails((*link)->AllToAll(by_rank, nullptr, Patiently()), StatusCode::kUnavailable,
                      "exchange data with rank 1"));
  });
}

TEST(EmulatedNcclTest, ConnectingFailsIfAnotherRankNeverComesOrCannot) {
  const StallFreeClock clock;
  const auto device = OpenEmulated();
  std::string offered;
  const auto connect = [&](uint32_t rank, const std::string& other) {
    const auto meet = [&](std::string_view mine) {
      std::vector<std::string> offers(2, other);
      offers[rank] = offered = mine;
      return offers;
    };
    return device->Connect({rank, 2, "", meet}, Briefly()).status();
  };
  EXPECT_TRUE(Fails(connect(1, "10.0.0.1:99"), StatusCode::kFailedPrecondition,
                    "rank 0 does not use NCCL"));
  EXPECT_TRUE(
      Fails(connect(0, std::string(offered)), StatusCode::kDeadlineExceeded, "connect the ranks"));
  {
    const emulator::ScopedHardware bare({.has_nccl = false});
    EXPECT_TRUE(Fails(connect(1, ""), StatusCode::kFailedPrecondition, "has no NCCL"));
  }
  EXPECT_TRUE(Fails(connect(0, std::string(offered)), StatusCode::kFailedPrecondition,
                    "rank 1: the emulator has no NCCL"));
}

TEST(EmulatedNcclDeathTest, CountsThatDifferAndHostMemoryAreFaults) {
  const auto exchange = [](Memory memory, size_t received_bytes) {
    RunRanks(2, [&](uint32_t rank, TrainDevice& device, auto link) {
      const auto words = Must(device.Allocate(memory, 2));
      std::vector<Transfer> by_rank(2, {words->data(), 4});
      if (rank == 1) by_rank[0] = {nullptr, 0, words->data(), received_bytes};
      (*link)->AllToAll(by_rank, nullptr, Patiently()).IgnoreError();
    });
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(exchange(Memory::kDevice, 8), "different counts");
  EXPECT_DEATH(exchange(Memory::kStaging, 4), "host memory");
}

}  // namespace
}  // namespace hotrow::test
