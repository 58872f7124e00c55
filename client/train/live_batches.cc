#include "client/train/live_batches.h"

#include "client/train/messages.h"

namespace hotrow::internal {
namespace {

bool ReadShare(Decoder& in, size_t tables, KeyShare& share) {
  return ReadCounted(in, share.table_ends) && ReadCounted(in, share.keys) &&
         share.table_ends.size() == tables && std::ranges::is_sorted(share.table_ends) &&
         share.table_ends.back() == share.keys.size();
}

}  // namespace

absl::Status HeldClaim::AwaitAdmission(Deadline deadline) {
  const auto& admission = claim_->admission;
  const auto over = [&] { return admission.wait_for(Seconds(0)) == std::future_status::ready; };
  if (over() && (!admission.get().ok() || absl::IsDeadlineExceeded(claim_->status))) {
    pipeline_.Admit({claim_});
  }
  absl::Status status = pipeline_.AwaitAdmission(*claim_, deadline);
  if (!over()) return status;
  return admission.get().ok() ? claim_->status : admission.get();
}

void LiveBatches::Add(uint64_t number, std::span<const Feature> features,
                      const absl::Status& status, StreamHandle stream) {
  OwnBatch& batch = *(own_[number] = std::make_shared<OwnBatch>());
  batch.number = number;
  batch.status = status.ok() ? Load(features, stream, batch) : status;
  if (!alone() || !batch.status.ok()) return;
  // An admission may be repeated, but Deduplicate only after a time-out.
  const auto find_keys = [loaded = batch.device,
                          found = std::optional<absl::StatusOr<Distinct>>()](Deadline by) mutable {
    if (!found || absl::IsDeadlineExceeded(found->status())) found.emplace(loaded->Deduplicate(by));
    return *found;
  };
  size_t keys = 0;
  for (const Feature& feature : features) keys += feature.keys.size();
  pipeline_.Admit({Hold(0, number, {find_keys, keys})});
}

absl::Status LiveBatches::Load(std::span<const Feature> features, StreamHandle stream,
                               OwnBatch& batch) {
  std::vector<BatchPart> parts;
  HOTROW_ASSIGN_OR_RETURN(batch.shape, BatchShape::Of(features, tables_, parts));
  HOTROW_ASSIGN_OR_RETURN(batch.device, TakeSpare());
  return batch.device->Load(parts, stream);
}

absl::StatusOr<std::shared_ptr<DeviceBatch>> LiveBatches::TakeSpare() {
  std::unique_ptr<DeviceBatch> batch;
  if (const MutexLock lock(spares_->mutex); !spares_->batches.empty()) {
    batch = std::move(spares_->batches.back());
    spares_->batches.pop_back();
  }
  if (batch == nullptr) {
    HOTROW_ASSIGN_OR_RETURN(batch, device_.NewBatch());
  }
  return std::shared_ptr<DeviceBatch>(batch.release(), [spares = spares_](DeviceBatch* used) {
    const MutexLock lock(spares->mutex);
    spares->batches.emplace_back(used);
  });
}

std::shared_ptr<Claim> LiveBatches::Hold(uint32_t rank, uint64_t number, Claim claim) {
  auto shared = std::make_shared<Claim>(std::move(claim));
  claims_[rank][number] = std::make_shared<HeldClaim>(pipeline_, shared);
  return shared;
}

void LiveBatches::Drop(uint64_t number) {
  if (alone()) {
    claims_[0].erase(number);
  } else if (Find(number)->routes) {
    dropped_.push_back(number);
  }
  own_.erase(number);
}

absl::StatusOr<KeyRoutes> LiveBatches::Route(OwnBatch& batch, const Turn& turn) {
  if (!batch.is_deduplicated) {
    HOTROW_RETURN_IF_ERROR(batch.device->Deduplicate(turn.deadline).status());
    batch.is_deduplicated = true;
  }
  HOTROW_ASSIGN_OR_RETURN(KeysByOwner sorted,
                          batch.device->SortByOwner(claims_.size(), turn.deadline));
  return KeyRoutes(std::move(sorted), claims_.size());
}

absl::Status LiveBatches::AppendNews(std::span<std::string> by_rank, const Turn& turn) {
  if (alone()) return absl::OkStatus();
  for (std::string& out : by_rank) AppendCounted(dropped_, out);
  dropped_.clear();
  for (auto next = own_.upper_bound(told_up_to_); next != own_.end(); ++next) {
    OwnBatch& batch = *next->second;
    absl::StatusOr<KeyRoutes> routes = batch.status.ok() ? Route(batch, turn) : batch.status;
    if (batch.status.ok() && absl::IsDeadlineExceeded(routes.status())) return routes.status();
    told_up_to_ = batch.number;
    batch.status = routes.status();
    if (!routes.ok()) continue;
    batch.routes = *std::move(routes);
    for (uint32_t rank = 0; rank < by_rank.size(); ++rank) {
      by_rank[rank] += BytesOf(batch.number);
      AppendCounted(batch.routes->TableEndsOf(rank), by_rank[rank]);
      AppendCounted(batch.routes->KeysOf(rank), by_rank[rank]);
    }
  }
  return absl::OkStatus();
}

absl::Status LiveBatches::HearNews(std::span<Decoder> by_rank) {
  if (alone()) return absl::OkStatus();
  for (uint32_t rank = 0; rank < by_rank.size(); ++rank) {
    std::vector<uint64_t> dropped;
    if (!ReadCounted(by_rank[rank], dropped)) return Garbled(rank);
    for (const uint64_t number : dropped) claims_[rank].erase(number);
  }
  // The first new batch of every rank is likely to be needed first, and they share their fetch.
  for (;;) {
    std::vector<std::shared_ptr<Claim>> round;
    for (uint32_t rank = 0; rank < by_rank.size(); ++rank) {
      if (by_rank[rank].done()) continue;
      uint64_t number = 0;
      const auto share = std::make_shared<KeyShare>();
      if (!by_rank[rank].Read(number) || !ReadShare(by_rank[rank], tables_.size(), *share) ||
          claims_[rank].contains(number)) {
        return Garbled(rank);
      }
      const auto find_keys = [share](Deadline /*deadline*/) -> absl::StatusOr<Distinct> {
        return Distinct{.keys = share->keys, .table_ends = share->table_ends};
      };
      round.push_back(Hold(rank, number, {find_keys, share->keys.size()}));
    }
    if (round.empty()) return absl::OkStatus();
    pipeline_.Admit(round);
  }
}

absl::StatusOr<CallBatches> LiveBatches::Named(std::span<const RankNote> notes,
                                               uint32_t rank) const {
  CallBatches batches = {.own = notes[rank].batch == 0 ? nullptr : Find(notes[rank].batch)};
  batches.by_rank.resize(notes.size());
  for (size_t other = 0; other < notes.size(); ++other) {
    if (notes[other].batch == 0) continue;
    const auto found = claims_[other].find(notes[other].batch);
    if (found == claims_[other].end()) return Garbled(other);
    batches.by_rank[other] = found->second;
  }
  return batches;
}

}  // namespace hotrow::internal
