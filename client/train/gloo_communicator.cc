// Gloo's transport is used, and not its collectives, which cannot say which rank failed them.

#include "client/train/gloo_communicator.h"

#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <optional>

#include "absl/strings/str_split.h"
#include "client/train/gloo_network.h"
#include "client/train/gloo_pair.h"
#include "client/train/nudger.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

// Gloo writes to its sockets without MSG_NOSIGNAL. Threads that start meanwhile inherit the mask.
class SigpipeShield {
 public:
  SigpipeShield() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  ~SigpipeShield() {
    if (sigismember(&before_, SIGPIPE) == 1) return;
    const timespec at_once = {};
    sigtimedwait(&sigpipe_, nullptr, &at_once);
    pthread_sigmask(SIG_UNBLOCK, &sigpipe_, nullptr);
  }
  SigpipeShield(const SigpipeShield&) = delete;
  SigpipeShield& operator=(const SigpipeShield&) = delete;

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

// Without the place in Gloo's source that its messages start with.
std::string_view WordsOf(const std::exception& error) {
  const std::string_view text = error.what();
  const size_t end = text.find("] ");
  return text.starts_with('[') && end != std::string_view::npos ? text.substr(end + 2) : text;
}

// A rank has a socket address for every other. These differ in few of their many bytes, so each is
// written as a count and that many pairs of a place and a byte that differs from the one before.
void AppendAddress(const std::vector<char>& address, std::vector<char>& before, std::string& out) {
  before.resize(address.size());
  std::string changes;
  for (size_t i = 0; i < address.size(); ++i) {
    if (address[i] != before[i]) changes.append({static_cast<char>(i), address[i]});
  }
  out.append(1, static_cast<char>(changes.size() / 2)).append(changes);
  before = address;
}

std::optional<std::vector<char>> AddressAt(std::string_view list, size_t index, size_t bytes) {
  std::vector<char> address(bytes);
  for (size_t i = 0; i <= index; ++i) {
    const size_t length = list.empty() ? 1 : 1 + 2 * size_t{static_cast<uint8_t>(list[0])};
    if (list.size() < length) return std::nullopt;
    for (size_t at = 1; at < length; at += 2) {
      const auto place = static_cast<uint8_t>(list[at]);
      if (place >= bytes) return std::nullopt;
      address[place] = list[at + 1];
    }
    list.remove_prefix(length);
  }
  return address;
}

// What a rank tells the others. One that cannot listen says why, so that they do not wait for it.
struct RankCard {
  std::string Encode() const {
    if (!problem.empty()) return "!" + problem;
    return fmt::format("{}\n{}\n{}\n{}", network.is_loopback ? "loopback" : "routed", network.host,
                       network.identity, addresses);
  }

  static RankCard Decode(const std::string& text) {
    if (text.starts_with('!')) return {.problem = text.substr(1)};
    const std::vector<std::string> lines = absl::StrSplit(text, absl::MaxSplits('\n', 3));
    if (lines.size() != 4) return {.problem = "it brought no Gloo address to the meeting"};
    return {{"", lines[0] == "loopback", lines[1], lines[2]}, lines[3]};
  }

  RankNetwork network;
  std::string addresses;
  std::string problem;
};

absl::Status CheckRankCards(const std::vector<RankCard>& cards) {
  for (size_t rank = 0; rank < cards.size(); ++rank) {
    if (cards[rank].problem.empty()) continue;
    return Error(absl::StatusCode::kFailedPrecondition, "rank {} cannot connect to the others: {}",
                 rank, cards[rank].problem);
  }
  const auto hidden =
      std::ranges::find_if(cards, [](const RankCard& card) { return card.network.is_loopback; });
  for (size_t rank = 0; hidden != cards.end() && rank < cards.size(); ++rank) {
    if (cards[rank].network.identity == hidden->network.identity) continue;
    return Error(absl::StatusCode::kFailedPrecondition,
                 "rank {} on {} listens on loopback, where rank {} on {} cannot reach it: set "
                 "GLOO_SOCKET_IFNAME or MASTER_ADDR, or open the store by an address that all "
                 "hosts can reach",
                 hidden - cards.begin(), Quote(hidden->network.host), rank,
                 Quote(cards[rank].network.host));
  }
  return absl::OkStatus();
}

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(uint32_t rank, uint32_t world_size) : rank_(rank), windows_(world_size) {}
  ~GlooCommunicator() override { HangUp(); }

  absl::StatusOr<RankCard> Listen(const Rendezvous& place, Deadline deadline);
  absl::Status Connect(const std::vector<RankCard>& cards, Deadline deadline);

  absl::Status AllToAll(std::span<const Transfer> by_rank, StreamHandle stream,
                        Deadline deadline) override;

 private:
  using Window = gloo::transport::UnboundBuffer;

  gloo::transport::Pair& PairWith(uint32_t peer) {
    return *context_->getPair(static_cast<int>(peer));
  }
  absl::Status ConnectPair(uint32_t peer, const RankCard& card);
  void Post(uint32_t peer, const Transfer& transfer);
  void Await(uint32_t peer, const Transfer& transfer, Deadline deadline);
  void HangUp();

  const uint32_t rank_;
  std::shared_ptr<gloo::transport::Context> context_;
  size_t address_bytes_ = 0;
  // By rank, once there has been a transfer with it: a buffer that spans all of memory, so that it
  // serves for every array and an offset is an address.
  std::vector<std::unique_ptr<Window>> windows_;
  Nudger nudger_;
};

absl::StatusOr<RankCard> GlooCommunicator::Listen(const Rendezvous& place, Deadline deadline) {
  RankCard card;
  HOTROW_ASSIGN_OR_RETURN(card.network, place.on_one_host
                                            ? LoopbackNetwork()
                                            : ChooseRankNetwork(place.store_host, deadline));
  try {
    const auto device = gloo::transport::tcp::CreateDevice(card.network.ip.c_str());
    context_ = device->createContext(static_cast<int>(rank_), static_cast<int>(windows_.size()));
    context_->setTimeout(std::chrono::milliseconds::zero());  // None: each call brings its own.
    std::vector<char> before;
    for (uint32_t peer = 0; peer < windows_.size(); ++peer) {
      const std::vector<char> address =
          peer == rank_
              ? before
              : CreateGuardedPair(*device, *context_, static_cast<int>(peer)).address().bytes();
      AppendAddress(address, before, card.addresses);
    }
    address_bytes_ = before.size();
    HOTROW_CHECK(address_bytes_ <= UINT8_MAX);
  } catch (const std::exception& error) {
    return Error(absl::StatusCode::kUnavailable, "cannot listen on {}: {}", card.network.ip,
                 WordsOf(error));
  }
  return card;
}

// Gloo's own time-out is for each pair, and is fixed before the ranks meet. So the pairs connect on
// another thread, and this one closes them at the deadline.
absl::Status GlooCommunicator::Connect(const std::vector<RankCard>& cards, Deadline deadline) {
  std::atomic<uint32_t> peer = 0;
  std::future<absl::Status> connected;
  try {
    connected = std::async(std::launch::async, [&] {
      for (; peer < cards.size(); ++peer) {
        if (peer != rank_) HOTROW_RETURN_IF_ERROR(ConnectPair(peer, cards[peer]));
      }
      return absl::OkStatus();
    });
  } catch (const std::system_error& error) {
    return Error(absl::StatusCode::kResourceExhausted, "cannot start a thread: {}", error.what());
  }
  if (deadline.Await(connected)) return connected.get();
  const uint32_t silent = peer;
  if (silent == cards.size()) return connected.get();
  for (uint32_t open = silent; open < cards.size(); ++open) {
    if (open != rank_) PairWith(open).close();
  }
  return Error(absl::StatusCode::kDeadlineExceeded,
               "the deadline passed while connecting to rank {} on {}: it has died or stalled, or "
               "cannot be reached (GLOO_SOCKET_IFNAME chooses the interface)",
               silent, Quote(cards[silent].network.host));
}

absl::Status GlooCommunicator::ConnectPair(uint32_t peer, const RankCard& card) {
  const std::optional<std::vector<char>> address = AddressAt(card.addresses, rank_, address_bytes_);
  if (!address) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "rank {} gave a malformed address: all ranks need the same build", peer);
  }
  try {
    PairWith(peer).connect(*address);
  } catch (const std::exception& error) {
    return Error(absl::StatusCode::kUnavailable, "cannot connect to rank {} on {}: {}", peer,
                 Quote(card.network.host), WordsOf(error));
  }
  return absl::OkStatus();
}

absl::Status GlooCommunicator::AllToAll(std::span<const Transfer> by_rank, StreamHandle /*stream*/,
                                        Deadline deadline) {
  HOTROW_CHECK(context_ != nullptr && by_rank.size() == windows_.size());
  const SigpipeShield shield;
  const auto ranks = static_cast<uint32_t>(by_rank.size());
  uint32_t peer = 0;
  try {
    // Each rank starts with its neighbour, so that they do not all send to the same one at once.
    for (uint32_t step = 1; step < ranks; ++step) {
      peer = (rank_ + step) % ranks;
      Post(peer, by_rank[peer]);
    }
    for (uint32_t step = 1; step < ranks; ++step) {
      peer = (rank_ + step) % ranks;
      Await(peer, by_rank[peer], deadline);
    }
    return absl::OkStatus();
  } catch (const std::exception& error) {
    absl::Status status =
        deadline.expired()
            ? Error(absl::StatusCode::kDeadlineExceeded,
                    "the deadline passed while waiting for rank {}", peer)
            : Error(absl::StatusCode::kUnavailable, "rank {} has died, failed or left the job: {}",
                    peer, WordsOf(error));
    HangUp();
    return status;
  }
}

// A transfer's slot is its size. Sizes that disagree then never meet, where Gloo would abort.
void GlooCommunicator::Post(uint32_t peer, const Transfer& transfer) {
  if (transfer.send_bytes == 0 && transfer.receive_bytes == 0) return;
  const auto other = static_cast<int>(peer);
  std::unique_ptr<Window>& window = windows_[peer];
  if (window == nullptr) {
    window = context_->createUnboundBuffer(nullptr, SIZE_MAX);
    // Gloo tells of a lost connection only those buffers that have a transfer which has not begun.
    // This one never does.
    window->recv(other, 0, 0, 0);
  }
  if (const size_t bytes = transfer.receive_bytes; bytes != 0) {
    window->recv(other, bytes, reinterpret_cast<uintptr_t>(transfer.receive), bytes);
  }
  if (const size_t bytes = transfer.send_bytes; bytes != 0) {
    window->send(other, bytes, reinterpret_cast<uintptr_t>(transfer.send), bytes);
  }
}

void GlooCommunicator::Await(uint32_t peer, const Transfer& transfer, Deadline deadline) {
  Window* const window = windows_[peer].get();
  if (window == nullptr) return;
  // A wait that times out ends the connection, whereas one that is aborted just returns false.
  const auto nudging = nudger_.While([window] {
    window->abortWaitRecv();
    window->abortWaitSend();
  });
  // Gloo goes by the real clock, so under a test's only the nudges end a wait.
  const auto slack = std::chrono::hours(Deadline::Clock::is_set_by_test() ? 1 : 0);
  const auto await = [&](const auto& wait) {
    const auto until_done = [&] {
      while (!wait(std::chrono::milliseconds(deadline.remaining_ms()) + slack)) {
        if (deadline.expired()) throw std::runtime_error("interrupted");
      }
    };
    try {
      until_done();
    } catch (const std::exception&) {
      // If the transfer was complete before the peer hung up, a second wait succeeds.
      until_done();
    }
  };
  if (transfer.receive_bytes != 0) await([&](auto timeout) { return window->waitRecv(timeout); });
  if (transfer.send_bytes != 0) await([&](auto timeout) { return window->waitSend(timeout); });
}

// Destroying a pair, unlike closing it, lets the kernel deliver what has been sent.
void GlooCommunicator::HangUp() {
  if (context_ == nullptr) return;
  for (int peer = 0; peer < context_->size; ++peer) context_->getPair(peer).reset();
  windows_.clear();
  context_.reset();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> ConnectGloo(const Rendezvous& rendezvous,
                                                          Deadline deadline) {
  const SigpipeShield shield;
  auto communicator = std::make_unique<GlooCommunicator>(rendezvous.rank, rendezvous.world_size);
  const absl::StatusOr<RankCard> mine = communicator->Listen(rendezvous, deadline);
  const absl::StatusOr<std::vector<std::string>> texts = rendezvous.meet(
      mine.value_or(RankCard{.problem = std::string(Message(mine.status()))}).Encode());
  HOTROW_RETURN_IF_ERROR(mine.status());
  HOTROW_RETURN_IF_ERROR(texts.status());
  HOTROW_CHECK(texts->size() == rendezvous.world_size);
  std::vector<RankCard> cards;
  for (const std::string& text : *texts) cards.push_back(RankCard::Decode(text));
  HOTROW_RETURN_IF_ERROR(CheckRankCards(cards));
  HOTROW_RETURN_IF_ERROR(communicator->Connect(cards, deadline));
  return communicator;
}

}  // namespace hotrow::internal
