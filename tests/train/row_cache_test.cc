// A trainer's cache by itself, without a store or a pipeline.

#include "client/train/row_cache.h"

#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

using internal::Claim;
using internal::RowId;
using internal::RowRef;

class RowCacheTest : public DeviceTest, private internal::WriteBack {
 protected:
  void Open(const std::vector<TableSpec>& tables, const internal::RowCacheOptions& options) {
    device_ = on_cpu() ? internal::OpenCpuTrainDevice({tables})
                       : Must(internal::OpenCudaTrainDevice(0, {tables}));
    cache_ = Must(device_->NewRowCache(options));
    table_ends_.resize(tables.size());
  }

  // The keys are of the first table. The new rows are left in `added_`.
  std::shared_ptr<Claim> Admit(const Keys& keys) {
    const std::shared_ptr<Claim> claims[] = {std::make_shared<Claim>()};
    std::ranges::fill(table_ends_, keys.size());
    claims[0]->keys = {.keys = keys, .table_ends = table_ends_};
    added_.clear();
    Check(cache_->Admit(claims, *this, added_));
    return claims[0];
  }

  TrainerStats Stats() const {
    TrainerStats stats;
    cache_->AddStats(stats);
    return stats;
  }

  std::unique_ptr<internal::TrainDevice> device_;
  std::unique_ptr<internal::RowCache> cache_;
  std::vector<uint32_t> table_ends_;
  std::vector<RowRef> added_;

 private:
  absl::Status Add(const RowRef& /*row*/) override { return absl::InternalError("a dirty victim"); }
  absl::Status Ship() override { return absl::OkStatus(); }
};
HOTROW_TEST_ON(RowCacheTest, AllDevices());

// The rows stay dirty, as they do when steps change them faster than the store takes them.
TEST_P(RowCacheTest, ARoundOfPublishingListsEachDirtyRowOnce) {
  Open({CounterSpec(4)}, {.bytes = kMiB});
  const Keys keys = Sequence(0, 3000);
  ASSERT_OK(cache_->MarkDirty(*Admit(keys), std::nullopt));
  std::vector<RowRef> rows;
  size_t lists = 0;
  for (std::optional<RowId> next = 0; next && rows.size() <= keys.size(); ++lists) {
    next = Must(cache_->ListDirty(*next, 8 * kKiB, rows));
  }
  Keys listed(rows.size());
  std::ranges::transform(rows, listed.begin(), &RowRef::key);
  std::ranges::sort(listed);
  EXPECT_TRUE(listed == keys) << listed.size() << " rows were listed";
  EXPECT_GT(lists, 4);
  EXPECT_LT(lists, 40);
}

TEST_P(RowCacheTest, NewRowsPushOutOldOnesAndNotEachOther) {
  constexpr size_t kBatch = 400;
  Open({CounterSpec(4)}, {.bytes = 256 * kKiB});
  for (Key first = 0; first < 20 * kBatch; first += kBatch) {
    cache_->Unpin(Admit(Sequence(first, kBatch)));
  }
  ASSERT_GT(Stats().rows, 10 * kBatch);
  size_t misses = 0;
  for (int pass = 0; pass < 2; ++pass) {
    misses = 0;
    for (Key first = 100000; first < 100000 + 5 * kBatch; first += kBatch) {
      cache_->Unpin(Admit(Sequence(first, kBatch)));
      misses += added_.size();
    }
  }
  EXPECT_LT(misses, 2 * kBatch);
}

TEST_P(RowCacheTest, ABudgetBelowTheWidestRowShrinksAfterALargeBatch) {
  Open({CounterSpec(1), CounterSpec(16384)}, {.bytes = 64 * kKiB});
  cache_->Unpin(Admit(Sequence(0, 25000)));
  const uint64_t grown = Stats().memory_bytes;
  cache_->Unpin(Admit({}));
  EXPECT_LT(Stats().memory_bytes, grown / 4);
}

// On the CPU, Use lasts for a whole step, beside which the next admission should run.
TEST_P(RowCacheTest, UnpinningWaitsForNoStep) {
  Open({CounterSpec(4)}, {.bytes = kMiB});
  const std::shared_ptr<Claim> claim = Admit({1, 2});
  std::future<void> unpinned;
  EXPECT_OK(cache_->Use(nullptr, [&] {
    unpinned = std::async(std::launch::async, [&] { cache_->Unpin(claim); });
    EXPECT_EQ(unpinned.wait_for(std::chrono::minutes(1)), std::future_status::ready);
    return absl::OkStatus();
  }));
}

}  // namespace
}  // namespace hotrow::test
