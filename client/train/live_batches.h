#ifndef HOTROW_CLIENT_TRAIN_LIVE_BATCHES_H_
#define HOTROW_CLIENT_TRAIN_LIVE_BATCHES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/train/batch_shape.h"
#include "client/train/key_routes.h"
#include "client/train/rank_group.h"
#include "client/train/row_pipeline.h"
#include "common/codec.h"

namespace hotrow::internal {

// One of this rank's batches.
struct OwnBatch {
  uint64_t number = 0;
  absl::Status status;  // If it is not OK, there may be nothing else.
  BatchShape shape;
  std::shared_ptr<DeviceBatch> device;
  bool is_deduplicated = false;     // Only in a job of several ranks.
  std::optional<KeyRoutes> routes;  // Once the owners have been told. A lone rank may have none.
  uint64_t forwarded_under = 0;     // The lease of its last Forward.
};

// A claim on this rank's rows, which stay pinned for as long as this lives.
class HeldClaim {
 public:
  HeldClaim(RowPipeline& pipeline, std::shared_ptr<Claim> claim)
      : pipeline_(pipeline), claim_(std::move(claim)) {}
  HeldClaim(const HeldClaim&) = delete;
  HeldClaim& operator=(const HeldClaim&) = delete;
  ~HeldClaim() { pipeline_.Unpin(claim_); }

  const std::shared_ptr<Claim>& claim() const { return claim_; }

  // Asks again if the last admission failed, as in an outage that may be over, or timed out waiting
  // for the claim's keys.
  absl::Status AwaitAdmission(Deadline deadline);

 private:
  RowPipeline& pipeline_;
  std::shared_ptr<Claim> claim_;
};

// The batches of one collective call. Either may be null for a rank that has joined.
struct CallBatches {
  std::shared_ptr<OwnBatch> own;
  std::vector<std::shared_ptr<HeldClaim>> by_rank;
};

// The batches that this rank has prefetched, and the claims that all ranks' batches have on the
// rows that it owns.
//
// Prefetching is no collective call, so that ranks may look ahead by different amounts and run out
// at different times. Owners hear of new and dropped batches as news, with the next call that is.
//
// One thread at a time.
class LiveBatches {
 public:
  LiveBatches(TrainDevice& device, RowPipeline& pipeline, std::span<const TableInfo> tables,
              uint32_t ranks)
      : device_(device), pipeline_(pipeline), tables_(tables), claims_(ranks) {}

  // `number` is above those before it, and above 0.
  void Add(uint64_t number, std::span<const Feature> features, const absl::Status& status,
           StreamHandle stream);
  std::shared_ptr<OwnBatch> Find(uint64_t number) const { return own_.at(number); }
  void Drop(uint64_t number);

  // Appends this rank's news to its message for each rank. Wrong offsets come to light here, unless
  // the rank is alone. After a time-out, the batches that are left are news for the next call.
  absl::Status AppendNews(std::span<std::string> by_rank, const Turn& turn);
  absl::Status HearNews(std::span<Decoder> by_rank);

  absl::StatusOr<CallBatches> Named(std::span<const RankNote> notes, uint32_t rank) const;

 private:
  // Device batches that wait to be used again. They come back on either thread.
  struct Spares {
    Mutex mutex;
    std::vector<std::unique_ptr<DeviceBatch>> batches ABSL_GUARDED_BY(mutex);
  };

  bool alone() const { return claims_.size() == 1; }
  absl::Status Load(std::span<const Feature> features, StreamHandle stream, OwnBatch& batch);
  absl::StatusOr<std::shared_ptr<DeviceBatch>> TakeSpare();
  absl::StatusOr<KeyRoutes> Route(OwnBatch& batch, const Turn& turn);
  std::shared_ptr<Claim> Hold(uint32_t rank, uint64_t number, Claim claim);

  TrainDevice& device_;
  RowPipeline& pipeline_;
  const std::span<const TableInfo> tables_;
  const std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();
  std::map<uint64_t, std::shared_ptr<OwnBatch>> own_;
  uint64_t told_up_to_ = 0;
  std::vector<uint64_t> dropped_;  // Of which the owners have yet to hear.
  std::vector<std::map<uint64_t, std::shared_ptr<HeldClaim>>> claims_;  // By rank and number.
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_LIVE_BATCHES_H_
