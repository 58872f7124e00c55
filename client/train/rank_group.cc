#include "client/train/rank_group.h"

#include <algorithm>
#include <numeric>

#include "client/train/messages.h"

namespace hotrow::internal {
namespace {

// Every message's length and beginning travel in a cell of this size, and most need no more.
constexpr size_t kCellBytes = 256;
constexpr size_t kCellText = kCellBytes - sizeof(uint64_t);
constexpr uint64_t kLongestMessage = 32 * kGiB;

}  // namespace

absl::Status RankGroup::BreakOn(const absl::Status& status) {
  if (status.ok() || links_.host == nullptr) return status;
  links_ = {};
  broken_ = Annotate(status, "this job cannot go on");
  return broken_;
}

absl::Status RankGroup::AllToAll(std::span<const Transfer> by_rank, const Turn& turn) {
  HOTROW_RETURN_IF_ERROR(broken_);
  const Transfer& own = by_rank[rank_];
  HOTROW_RETURN_IF_ERROR(
      BreakOn(device_.Copy(own.receive, own.send, own.send_bytes, turn.stream, turn.deadline)));
  if (size_ == 1) return absl::OkStatus();
  return Send(links_.device != nullptr ? *links_.device : *links_.host, by_rank, turn);
}

absl::Status RankGroup::Send(Communicator& link, std::span<const Transfer> by_rank,
                             const Turn& turn) {
  for (uint32_t rank = 0; rank < size_; ++rank) {
    if (rank != rank_) sent_bytes_ += by_rank[rank].send_bytes;
  }
  return BreakOn(link.AllToAll(by_rank, turn.stream, turn.deadline));
}

absl::StatusOr<std::vector<std::string>> RankGroup::Exchange(std::vector<std::string> by_rank,
                                                             const Turn& turn) {
  if (size_ == 1) return by_rank;
  std::string cells(size_ * kCellBytes, '\0');
  std::vector<std::string_view> out(size_);
  for (uint32_t rank = 0; rank < size_; ++rank) {
    char* const cell = &cells[rank * kCellBytes];
    BytesOf(uint64_t{by_rank[rank].size()}).copy(cell, sizeof(uint64_t));
    by_rank[rank].copy(cell + sizeof(uint64_t), kCellText);
    out[rank] = {cell, kCellBytes};
  }
  std::vector<size_t> sizes(size_, kCellBytes);
  std::string in;
  HOTROW_RETURN_IF_ERROR(ExchangeBytes(out, sizes, in, turn));

  std::vector<std::string> messages(size_);
  bool any_rest = false;
  for (uint32_t rank = 0; rank < size_; ++rank) {
    uint64_t length = 0;
    memcpy(&length, &in[rank * kCellBytes], sizeof length);
    if (length > kLongestMessage) return BreakOn(Garbled(rank));
    messages[rank] = in.substr(rank * kCellBytes + sizeof length, std::min(length, kCellText));
    sizes[rank] = length - messages[rank].size();
    out[rank] = by_rank[rank];
    out[rank].remove_prefix(std::min(out[rank].size(), kCellText));
    any_rest = any_rest || sizes[rank] != 0 || !out[rank].empty();
  }
  if (!any_rest) return messages;
  HOTROW_RETURN_IF_ERROR(ExchangeBytes(out, sizes, in, turn));
  for (size_t rank = 0, at = 0; rank < size_; at += sizes[rank++]) {
    messages[rank].append(in, at, sizes[rank]);
  }
  return messages;
}

absl::Status RankGroup::ExchangeBytes(std::span<const std::string_view> out,
                                      std::span<const size_t> in_sizes, std::string& in,
                                      const Turn& turn) {
  HOTROW_RETURN_IF_ERROR(broken_);
  in.resize(std::accumulate(in_sizes.begin(), in_sizes.end(), size_t{0}));
  std::vector<Transfer> transfers(size_);
  for (size_t rank = 0, received = 0; rank < size_; received += in_sizes[rank++]) {
    transfers[rank] = {out[rank].data(), out[rank].size(), in.data() + received, in_sizes[rank]};
    if (rank == rank_) out[rank].copy(in.data() + received, in_sizes[rank]);
  }
  return Send(*links_.host, transfers, turn);
}

absl::Status RankGroup::Settle(const absl::Status& mine, const Turn& turn) {
  std::string message;
  AppendStatus(mine, message);
  HOTROW_ASSIGN_OR_RETURN(const auto all, Exchange(std::vector(size_, message), turn));
  for (uint32_t rank = 0; rank < size_; ++rank) {
    Decoder in(all[rank]);
    absl::Status status;
    if (!ReadStatus(in, status)) return BreakOn(Garbled(rank));
    HOTROW_RETURN_IF_ERROR(OfRank(rank, size_, status));
  }
  return absl::OkStatus();
}

absl::Status RankGroup::AllReduce(float* values, size_t count, float divisor, const Turn& turn) {
  if (size_ == 1 || count == 0) return absl::OkStatus();
  return BreakOn(Reduce(values, count, divisor, turn));
}

// Each rank adds up one slice and hands it round. That moves as many bytes as a ring does, and
// unlike the libraries' own all-reduces it adds in an order that does not depend on the hardware.
absl::Status RankGroup::Reduce(float* values, size_t count, float divisor, const Turn& turn) {
  const size_t step = PaddedFloats((count + size_ - 1) / size_);
  const auto begin = [&](size_t rank) { return std::min(rank * step, count); };
  const auto bytes = [&](size_t rank) { return (begin(rank + 1) - begin(rank)) * sizeof(float); };
  const size_t mine = bytes(rank_) / sizeof(float);
  HOTROW_ASSIGN_OR_RETURN(float* const all, outgoing_.Reserve(count));
  HOTROW_ASSIGN_OR_RETURN(float* const slices, incoming_.Reserve(size_ * mine));
  HOTROW_RETURN_IF_ERROR(
      device_.Copy(all, values, count * sizeof(float), turn.stream, turn.deadline));
  std::vector<Transfer> transfers(size_);
  for (uint32_t rank = 0; rank < size_; ++rank) {
    transfers[rank] = {all + begin(rank), bytes(rank), slices + rank * mine, bytes(rank_)};
  }
  HOTROW_RETURN_IF_ERROR(AllToAll(transfers, turn));
  float* const sum = all + begin(rank_);
  if (mine != 0) {
    HOTROW_RETURN_IF_ERROR(device_.AddSlices(slices, size_, mine, divisor, sum, turn.stream));
  }
  for (uint32_t rank = 0; rank < size_; ++rank) {
    transfers[rank] = {sum, bytes(rank_), all + begin(rank), bytes(rank)};
  }
  transfers[rank_] = {};
  HOTROW_RETURN_IF_ERROR(AllToAll(transfers, turn));
  if (values == nullptr) return absl::OkStatus();
  return device_.Copy(values, all, count * sizeof(float), turn.stream, turn.deadline);
}

absl::Status RankGroup::Broadcast(std::span<float> values, uint32_t root, const Turn& turn) {
  if (size_ == 1 || values.empty()) return absl::OkStatus();
  return BreakOn(Spread(values, root, turn));
}

absl::Status RankGroup::Spread(std::span<float> values, uint32_t root, const Turn& turn) {
  HOTROW_ASSIGN_OR_RETURN(float* const copy, outgoing_.Reserve(values.size()));
  const size_t bytes = values.size_bytes();
  std::vector<Transfer> transfers(size_);
  if (rank_ != root) {
    transfers[root] = {.receive = copy, .receive_bytes = bytes};
    HOTROW_RETURN_IF_ERROR(AllToAll(transfers, turn));
    return device_.Copy(values.data(), copy, bytes, turn.stream, turn.deadline);
  }
  HOTROW_RETURN_IF_ERROR(device_.Copy(copy, values.data(), bytes, turn.stream, turn.deadline));
  std::ranges::fill(transfers, Transfer{.send = copy, .send_bytes = bytes});
  transfers[rank_] = {};
  return AllToAll(transfers, turn);
}

}  // namespace hotrow::internal
