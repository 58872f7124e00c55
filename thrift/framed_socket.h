#ifndef HOTROW_THRIFT_FRAMED_SOCKET_H_
#define HOTROW_THRIFT_FRAMED_SOCKET_H_

#include <thrift/protocol/TBinaryProtocol.h>
#include <thrift/transport/TVirtualTransport.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/backend.h"
#include "common/deadline.h"
#include "common/net/stream.h"
#include "thrift/spinner.h"

namespace hotrow::wire {

// Room for the largest request, and for the names of as many tables as there can be.
inline constexpr size_t kMaxFrameBytes = kMaxRequestBytes + kMiB;

// What TFramedTransport over TSocket puts on the wire, with what those lack: one deadline for a
// whole call rather than a time-out per read, the frame's size known before memory is spent on it,
// and no copy of a large field on its way in or out.
//
// Like any Thrift transport it throws: TTransportException for the connection, and
// TProtocolException for a frame that is oversized or ends early. One thread at a time.
class FramedSocket : public apache::thrift::transport::TVirtualTransport<FramedSocket> {
 public:
  explicit FramedSocket(UniqueFd socket);

  int fd() const { return stream_.fd(); }
  Stream& stream() { return stream_; }
  void set_deadline(Deadline deadline) { deadline_ = deadline; }

  // While the peer keeps this waiting, `gives_up` is asked at intervals, and can end the wait as
  // the deadline would. Null asks nobody.
  void set_gives_up(std::function<bool()> gives_up, int every_ms = 250) {
    gives_up_ = std::move(gives_up);
    ask_every_ms_ = every_ms;
  }

  // Whether the peer has hung up, or has sent something that nobody asked for.
  bool IsStale();

  // Waits for the first bytes of a frame. False if the peer hangs up, or the time given passes.
  bool AwaitFrame(std::optional<Deadline> deadline = std::nullopt);
  // Reads a frame's size. Reads then stay within the frame.
  size_t BeginFrame();

  // The method that the frame just begun calls, or nothing if it names none. It consumes no input.
  std::string PeekMethod();
  // Discards the rest of the frame.
  void SkipFrame();

  // Ends the connection such that the peer can still read what was sent last.
  void Linger();

  bool isOpen() const override { return true; }
  uint32_t read(uint8_t* data, uint32_t bytes) { return readAll(data, bytes); }
  uint32_t readAll(uint8_t* data, uint32_t bytes);
  uint32_t readEnd() override;
  // A large `data` is not copied, and must stay until the flush, as generated code ensures.
  void write(const uint8_t* data, uint32_t bytes);
  void flush() override;
  // Forgets what was written since the last flush.
  void DiscardOutput();

 private:
  struct Piece {
    size_t after;  // Bytes of small_output_ that precede it.
    const uint8_t* data;
    size_t bytes;
  };

  // Waits until `bytes` of input, no more than the buffer holds, are in it.
  const uint8_t* Peek(size_t bytes);
  void Receive(uint8_t* data, size_t bytes);
  size_t ReceiveSome(uint8_t* data, size_t bytes);
  void WaitFor(int16_t events);

  Stream stream_;
  Deadline deadline_ = Deadline::After({});
  std::function<bool()> gives_up_;
  int ask_every_ms_ = 0;
  Spinner spinner_;

  std::array<uint8_t, 2048> input_{};
  size_t input_begin_ = 0;
  size_t input_end_ = 0;
  size_t frame_left_ = 0;

  std::string small_output_;
  std::vector<Piece> large_output_;
};

// Thrift's strict binary protocol, which can also read binary fields into the caller's memory and
// write them from there.
class DirectProtocol final : public apache::thrift::protocol::TBinaryProtocolT<FramedSocket> {
 public:
  using TBinaryProtocolT::TBinaryProtocolT;

  // Calls `read`, during which the binary fields go to `targets` in turn and leave their strings
  // empty. Throws unless the message has exactly these fields, of exactly these sizes.
  void ReadInto(std::span<const std::span<std::byte>> targets, absl::FunctionRef<void()> read);

  // The bytes that are sent in place of a field's.
  struct Source {
    const std::string* field;
    std::span<const std::byte> bytes;
  };
  // Calls `write`, which must write and flush a message that has these fields in this order.
  void WriteFrom(std::span<const Source> sources, absl::FunctionRef<void()> write);

  uint32_t readBinary_virt(std::string& bytes) override;
  uint32_t writeBinary_virt(const std::string& bytes) override;

 private:
  std::optional<std::span<const std::span<std::byte>>> targets_;
  std::span<const Source> sources_;
};

// A socket with the binary protocol on it.
struct Channel {
  explicit Channel(UniqueFd fd);

  // Begins a frame, and limits strings and containers to its size. Thrift would otherwise allocate
  // whatever length a few bytes declare.
  size_t BeginFrame() const;

  std::shared_ptr<FramedSocket> socket;
  std::shared_ptr<DirectProtocol> protocol;
};

}  // namespace hotrow::wire

#endif  // HOTROW_THRIFT_FRAMED_SOCKET_H_
