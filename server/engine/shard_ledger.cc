#include "server/engine/shard_ledger.h"

#include <algorithm>

#include "common/codec.h"
#include "common/status.h"
#include "server/engine/engine_options.h"

namespace hotrow::engine {
namespace {

// It stands where the first client's time of issue would, and an id of that time has always
// expired.
constexpr uint64_t kLeasesFollow = 0;

}  // namespace

absl::StatusOr<ShardLedger> ShardLedger::Decode(std::string_view bytes) {
  ShardLedger ledger;
  Decoder decoder(bytes);
  bool whole = decoder.Read(ledger.position_) && decoder.Read(ledger.expired_through_ms_);
  uint64_t mark = 0;
  if (Decoder ahead = decoder; whole && ahead.Read(mark) && mark == kLeasesFollow) {
    decoder = ahead;
    ledger.leases_ = LeaseBook::Decode(decoder);
    whole = ledger.leases_ != nullptr;
  }
  while (whole && !decoder.done()) {
    ClientId id;
    Client client;
    uint64_t count = 0;
    whole = decoder.Read(id) && decoder.Read(client.oldest_unfinished) && decoder.Read(count);
    for (; whole && count > 0; --count) whole = decoder.Read(client.applied.emplace_back());
    ledger.clients_[id] = std::move(client);
  }
  if (!whole) return absl::DataLossError("a shard's stored state is corrupt: it ends early");
  return ledger;
}

std::string ShardLedger::Encode() const {
  std::string bytes(BytesOf(position_));
  bytes += BytesOf(expired_through_ms_);
  if (leases_->highest_token() != 0) {
    bytes += BytesOf(kLeasesFollow);
    leases_->Encode(bytes);
  }
  for (const auto& [id, client] : clients_) {
    bytes += BytesOf(id);
    bytes += BytesOf(client.oldest_unfinished);
    bytes += BytesOf(uint64_t{client.applied.size()});
    AppendArray<uint64_t>(client.applied, bytes);
  }
  return bytes;
}

size_t ShardLedger::memory_bytes() const {
  return clients_.size() * kBytesPerClient + leases_->memory_bytes();
}

absl::StatusOr<bool> ShardLedger::HasApplied(const RequestId& id) const {
  if (id.sequence == 0) return false;
  if (id.client.issued_ms <= expired_through_ms_) {
    return absl::AbortedError("the client's id has expired");
  }
  const auto found = clients_.find(id.client);
  if (found == clients_.end()) return false;
  const Client& client = found->second;
  if (id.sequence < client.oldest_unfinished) return GivenUpError();
  if (std::binary_search(client.applied.begin(), client.applied.end(), id.sequence)) return true;
  // The one that the others are waiting for is let in.
  if (client.applied.size() >= kMaxUnfinishedPerClient && id.sequence != client.oldest_unfinished &&
      id.oldest_unfinished <= client.applied.front()) {
    return Error(absl::StatusCode::kUnavailable,
                 "the client has made {} writes since one that it has not finished",
                 kMaxUnfinishedPerClient);
  }
  return false;
}

std::optional<uint64_t> ShardLedger::ClientsToExpire(uint64_t now_ms, size_t most_clients) const {
  if (clients_.size() > most_clients) {
    return std::next(clients_.begin(), most_clients / 4)->first.issued_ms;
  }
  // The slack gathers many clients into one entry.
  const auto lifetime_ms = static_cast<uint64_t>(kClientLifetime.count());
  if (clients_.empty() || clients_.begin()->first.issued_ms + lifetime_ms * 5 / 4 > now_ms) {
    return std::nullopt;
  }
  return now_ms - lifetime_ms;
}

void ShardLedger::Apply(const storage::LoggedWrite& write) {
  if (write.expire_clients_through_ms > expired_through_ms_) {
    expired_through_ms_ = write.expire_clients_through_ms;
    clients_.erase(clients_.begin(), clients_.upper_bound({expired_through_ms_, ~uint64_t{0}}));
  }
  if (write.lease != nullptr) leases_ = leases_->With(write.lease);
  // Should one of these still arrive, it is taken for a retry, whose answer nobody awaits.
  for (const RequestId& id : write.given_up) {
    if (id.client.issued_ms > expired_through_ms_) NoteRequest(id);
  }
  NoteRequest(write.id);
}

void ShardLedger::NoteRequest(const RequestId& id) {
  if (id.sequence == 0) return;
  Client& client = clients_[id.client];
  std::vector<uint64_t>& applied = client.applied;
  const auto place = std::lower_bound(applied.begin(), applied.end(), id.sequence);
  if (place == applied.end() || *place != id.sequence) applied.insert(place, id.sequence);
  client.oldest_unfinished = std::max(client.oldest_unfinished, id.oldest_unfinished);
  applied.erase(applied.begin(),
                std::lower_bound(applied.begin(), applied.end(), client.oldest_unfinished));
}

absl::Status GivenUpError() {
  return MarkOutcomeUnknown(
      absl::FailedPreconditionError("the client has already given up on this request"));
}

}  // namespace hotrow::engine
