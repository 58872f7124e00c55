#include "server/engine/lease_book.h"

#include <algorithm>

#include "common/status.h"

namespace hotrow::engine {
namespace {

const storage::LoggedLease* FindToken(const std::vector<storage::LeasePtr>& leases,
                                      uint64_t token) {
  const auto found = std::ranges::find(leases, token, &storage::LoggedLease::token);
  return found != leases.end() ? found->get() : nullptr;
}

std::string HowItWasLost(const storage::LoggedLease* lost) {
  if (lost == nullptr) return "it ended long ago, or the store has lost its latest writes";
  const LeaseTerms& next = lost->terms;
  if (lost->end == LeaseEnd::kEnded) return "the job has ended it";
  if (lost->end == LeaseEnd::kBroken) return "it was broken, as by `hotrow lease break`";
  if (lost->end == LeaseEnd::kFenced) {
    return fmt::format("a newer attempt of job {}, by {}, has taken it", Quote(next.job),
                       Quote(next.holder));
  }
  return fmt::format("it lapsed for want of renewals, and then {}",
                     next.job.empty() ? "another writer changed rows, or rows expired"
                                      : fmt::format("job {} took a lease", Quote(next.job)));
}

}  // namespace

LeaseBook::Ptr LeaseBook::Decode(Decoder& decoder) {
  auto book = std::make_shared<LeaseBook>();
  uint64_t count = 0;
  if (!decoder.Read(book->forgotten_through_) || !decoder.Read(count)) return nullptr;
  for (; count > 0; --count) {
    const storage::LeasePtr lease = storage::ParseLease(decoder);
    if (lease == nullptr) return nullptr;
    (lease->end == LeaseEnd::kNone ? book->held_ : book->lost_).push_back(lease);
  }
  return book;
}

void LeaseBook::Encode(std::string& bytes) const {
  bytes += BytesOf(forgotten_through_);
  bytes += BytesOf(uint64_t{held_.size() + lost_.size()});
  for (const auto* leases : {&held_, &lost_}) {
    for (const storage::LeasePtr& lease : *leases) AppendLease(*lease, bytes);
  }
}

LeaseBook::Ptr LeaseBook::With(const storage::LeasePtr& lease) const {
  auto book = std::make_shared<LeaseBook>(*this);
  const bool repeats = lease->end == LeaseEnd::kNone && FindHeld(lease->token) != nullptr;
  if (repeats || FindLost(lease->token) != nullptr) return book;
  std::erase_if(book->held_, [&](const auto& held) { return held->token == lease->token; });
  (lease->end == LeaseEnd::kNone ? book->held_ : book->lost_).push_back(lease);
  if (book->lost_.size() > kMostLost) {
    book->forgotten_through_ = std::max(forgotten_through_, book->lost_.front()->token);
    book->lost_.erase(book->lost_.begin());
  }
  return book;
}

// With its stored form.
size_t LeaseBook::memory_bytes() const {
  size_t bytes = 0;
  for (const auto* leases : {&held_, &lost_}) {
    for (const storage::LeasePtr& lease : *leases) {
      bytes += sizeof *lease + lease->terms.job.size() + lease->terms.holder.size() +
               lease->generations.size() * sizeof(uint64_t);
    }
  }
  return 2 * bytes;
}

uint64_t LeaseBook::highest_token() const {
  uint64_t highest = forgotten_through_;
  for (const auto* leases : {&held_, &lost_}) {
    for (const storage::LeasePtr& lease : *leases) highest = std::max(highest, lease->token);
  }
  return highest;
}

const storage::LoggedLease* LeaseBook::FindHeld(uint64_t token) const {
  return FindToken(held_, token);
}

const storage::LoggedLease* LeaseBook::FindLost(uint64_t token) const {
  return FindToken(lost_, token);
}

const storage::LoggedLease* LeaseBook::HolderOf(uint64_t generation) const {
  const auto found =
      std::ranges::find_if(held_, [&](const auto& lease) { return Covers(*lease, generation); });
  return found != held_.end() ? found->get() : nullptr;
}

absl::Status LeaseBook::Loss(uint64_t token) const {
  return absl::FailedPreconditionError("this job no longer holds its write lease: " +
                                       HowItWasLost(FindLost(token)));
}

bool Covers(const storage::LoggedLease& lease, uint64_t generation) {
  return std::ranges::binary_search(lease.generations, generation);
}

}  // namespace hotrow::engine
