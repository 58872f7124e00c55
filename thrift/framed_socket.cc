#include "thrift/framed_socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "thrift/unfilled_string.h"

namespace hotrow::wire {
namespace {

using apache::thrift::protocol::TProtocolException;
using apache::thrift::transport::TTransportException;

constexpr size_t kSizeFieldBytes = 4;
constexpr size_t kLargeFieldBytes = 4096;
constexpr auto kNever = Deadline::Clock::duration::max();

size_t BytesOrThrow(const absl::StatusOr<size_t>& moved) {
  if (!moved.ok()) throw TTransportException(std::string(Message(moved.status())));
  return *moved;
}

[[noreturn]] void ThrowWrongSize() {
  throw TProtocolException(TProtocolException::INVALID_DATA, "it does not have a row for each key");
}

}  // namespace

FramedSocket::FramedSocket(UniqueFd socket) : stream_(std::move(socket)) {
  const int on = 1;
  const int idle_seconds = 60;  // Finds the connections of machines that have vanished.
  setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(fd(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  setsockopt(fd(), IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
  DiscardOutput();
}

bool FramedSocket::IsStale() {
  pollfd event = {fd(), POLLIN};
  return input_begin_ != input_end_ || stream_.HasBufferedInput() || poll(&event, 1, 0) != 0;
}

bool FramedSocket::AwaitFrame(std::optional<Deadline> deadline) {
  if (input_begin_ != input_end_) return true;
  for (bool ready = stream_.HasBufferedInput() || spinner_.AwaitInput(fd());; ready = false) {
    if (!ready && !stream_.Await(POLLIN, deadline.value_or(Deadline::After(kNever)))) return false;
    iovec target = {input_.data(), input_.size()};
    const absl::StatusOr<size_t> got = stream_.Receive({&target, 1});
    if (!got.ok()) return false;
    input_begin_ = 0;
    input_end_ = *got;
    if (*got > 0) return true;
    if (deadline && deadline->expired()) return false;
  }
}

size_t FramedSocket::BeginFrame() {
  uint32_t size = 0;
  Receive(reinterpret_cast<uint8_t*>(&size), sizeof size);
  frame_left_ = ntohl(size);
  if (frame_left_ <= kMaxFrameBytes) return frame_left_;
  throw TProtocolException(
      TProtocolException::SIZE_LIMIT,
      fmt::format("a frame of {} bytes is over the limit of {}; is the peer speaking hotrow's "
                  "protocol?",
                  frame_left_, FormatSize(kMaxFrameBytes)));
}

std::string FramedSocket::PeekMethod() {
  constexpr size_t kNameOffset = 8;  // After the version and the name's length.
  constexpr size_t kLongestName = 64;
  if (frame_left_ < kNameOffset) return {};
  uint32_t length = 0;
  memcpy(&length, Peek(kNameOffset) + kNameOffset - sizeof length, sizeof length);
  length = ntohl(length);
  if (length > std::min(kLongestName, frame_left_ - kNameOffset)) return {};
  return {reinterpret_cast<const char*>(Peek(kNameOffset + length)) + kNameOffset, length};
}

const uint8_t* FramedSocket::Peek(size_t bytes) {
  while (input_end_ - input_begin_ < bytes) {
    input_end_ -= input_begin_;
    memmove(input_.data(), input_.data() + std::exchange(input_begin_, 0), input_end_);
    input_end_ += ReceiveSome(nullptr, 0);
  }
  return &input_[input_begin_];
}

void FramedSocket::SkipFrame() {
  std::array<uint8_t, 8192> discarded{};
  while (frame_left_ > 0) readAll(discarded.data(), std::min(frame_left_, discarded.size()));
}

void FramedSocket::Linger() {
  // Closing with input unread would reset the connection, and the peer could lose our last words.
  shutdown(fd(), SHUT_WR);
  input_begin_ = input_end_ = 0;
  try {
    while (!deadline_.expired()) ReceiveSome(nullptr, 0);
  } catch (const TTransportException&) {
    return;  // The peer has closed its end, or has had its time.
  }
}

uint32_t FramedSocket::readAll(uint8_t* data, uint32_t bytes) {
  if (bytes > frame_left_) {
    throw TProtocolException(TProtocolException::INVALID_DATA, "the frame ends within its message");
  }
  Receive(data, bytes);
  frame_left_ -= bytes;
  return bytes;
}

uint32_t FramedSocket::readEnd() {
  if (frame_left_ == 0) return 0;
  throw TProtocolException(TProtocolException::INVALID_DATA, "the frame goes on after its message");
}

void FramedSocket::Receive(uint8_t* data, size_t bytes) {
  while (bytes > 0) {
    size_t got = 0;
    if (input_begin_ != input_end_) {
      got = std::min(bytes, input_end_ - input_begin_);
      memcpy(data, &input_[input_begin_], got);
      input_begin_ += got;
    } else {
      // What follows the field lands in the buffer, which spares a call for the message's end.
      input_begin_ = input_end_ = 0;
      const size_t received = ReceiveSome(data, bytes);
      got = std::min(received, bytes);
      input_end_ = received - got;
    }
    data += got;
    bytes -= got;
  }
}

// Fills `data` and then the rest of the input buffer with what there is, waiting for at least a
// byte.
size_t FramedSocket::ReceiveSome(uint8_t* data, size_t bytes) {
  std::array<iovec, 2> targets = {
      {{data, bytes}, {input_.data() + input_end_, input_.size() - input_end_}}};
  for (;;) {
    if (const size_t got = BytesOrThrow(stream_.Receive(targets))) return got;
    if (deadline_.expired() || !spinner_.AwaitInput(fd())) WaitFor(POLLIN);
  }
}

void FramedSocket::write(const uint8_t* data, uint32_t bytes) {
  // The bound keeps a frame within what one sendmsg takes.
  if (bytes >= kLargeFieldBytes && large_output_.size() < IOV_MAX / 2 - 1) {
    large_output_.push_back({small_output_.size(), data, bytes});
  } else {
    small_output_.append(reinterpret_cast<const char*>(data), bytes);
  }
}

void FramedSocket::flush() {
  std::vector<iovec> pieces;
  size_t taken = 0;
  size_t frame_bytes = small_output_.size() - kSizeFieldBytes;
  for (const Piece& piece : large_output_) {
    pieces.push_back({&small_output_[taken], piece.after - taken});
    pieces.push_back({const_cast<uint8_t*>(piece.data), piece.bytes});
    taken = piece.after;
    frame_bytes += piece.bytes;
  }
  if (taken < small_output_.size()) {
    pieces.push_back({&small_output_[taken], small_output_.size() - taken});
  }
  const uint32_t size = htonl(static_cast<uint32_t>(frame_bytes));
  memcpy(small_output_.data(), &size, sizeof size);

  for (std::span<iovec> rest(pieces); !rest.empty();) {
    size_t sent = BytesOrThrow(stream_.Send(rest));
    for (; !rest.empty() && sent >= rest[0].iov_len; rest = rest.subspan(1))
      sent -= rest[0].iov_len;
    if (rest.empty()) break;
    rest[0] = {static_cast<char*>(rest[0].iov_base) + sent, rest[0].iov_len - sent};
    WaitFor(POLLOUT);
  }
  DiscardOutput();
}

void FramedSocket::DiscardOutput() {
  if (small_output_.capacity() > 4 * kLargeFieldBytes) std::string().swap(small_output_);
  small_output_.assign(kSizeFieldBytes, '\0');
  large_output_.clear();
}

void FramedSocket::WaitFor(int16_t events) {
  while (!deadline_.expired()) {
    const int patience_ms = std::min(deadline_.remaining_ms(), gives_up_ ? ask_every_ms_ : INT_MAX);
    if (stream_.Await(events, Deadline::After(std::chrono::milliseconds(patience_ms)))) return;
    if (gives_up_ && gives_up_()) break;
  }
  throw TTransportException(TTransportException::TIMED_OUT, "the peer did not answer in time");
}

void DirectProtocol::ReadInto(std::span<const std::span<std::byte>> targets,
                              absl::FunctionRef<void()> read) {
  targets_ = targets;
  const absl::Cleanup forget = [this] { targets_.reset(); };
  read();
  if (!targets_->empty()) ThrowWrongSize();
}

uint32_t DirectProtocol::readBinary_virt(std::string& bytes) {
  int32_t size = 0;
  const uint32_t header = readI32(size);
  if (!targets_) {
    if (size < static_cast<int32_t>(kLargeFieldBytes) || size > string_limit_) {
      return header + readStringBody(bytes, size);
    }
    ResizeUnfilled(bytes, size);
    return header + trans_->readAll(reinterpret_cast<uint8_t*>(bytes.data()), size);
  }
  if (targets_->empty() || size != std::ssize(targets_->front())) ThrowWrongSize();
  auto* const target = reinterpret_cast<uint8_t*>(targets_->front().data());
  targets_ = targets_->subspan(1);
  return header + trans_->readAll(target, size);
}

void DirectProtocol::WriteFrom(std::span<const Source> sources, absl::FunctionRef<void()> write) {
  sources_ = sources;
  const absl::Cleanup forget = [this] { sources_ = {}; };
  write();
}

uint32_t DirectProtocol::writeBinary_virt(const std::string& bytes) {
  if (sources_.empty() || sources_.front().field != &bytes) return writeBinary(bytes);
  const std::span<const std::byte> source = sources_.front().bytes;
  sources_ = sources_.subspan(1);
  const uint32_t header = writeI32(static_cast<int32_t>(source.size()));
  if (!source.empty())
    trans_->write(reinterpret_cast<const uint8_t*>(source.data()), source.size());
  return header + source.size();
}

Channel::Channel(UniqueFd fd)
    : socket(std::make_shared<FramedSocket>(std::move(fd))),
      protocol(std::make_shared<DirectProtocol>(socket)) {
  protocol->setStrict(/*strict_read=*/true, /*strict_write=*/true);
}

size_t Channel::BeginFrame() const {
  const size_t bytes = socket->BeginFrame();
  // To Thrift a limit of 0 means none. An element of any of our containers takes 8 bytes or more.
  protocol->setStringSizeLimit(static_cast<int32_t>(bytes + 1));
  protocol->setContainerSizeLimit(static_cast<int32_t>(std::min(bytes / 8 + 1, 2 * kMaxTables)));
  return bytes;
}

}  // namespace hotrow::wire
