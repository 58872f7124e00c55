#ifndef HOTROW_COMMON_INPUT_BYTE_STREAM_H_
#define HOTROW_COMMON_INPUT_BYTE_STREAM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "common/input/input_file.h"

namespace hotrow {

// What a file holds, from its start to its end and in bounded memory. gzip is unpacked on the way.
// Not thread-safe.
class ByteStream {
 public:
  explicit ByteStream(SharedFile file) : file_(std::move(file)) {}

  // The bytes from the offset on: at least `least`, or all that are left. They last until the next
  // Peek.
  absl::StatusOr<std::string_view> Peek(size_t least);
  // Passes over bytes that Peek has given.
  void Skip(size_t bytes) { used_ += bytes; }

  const InputFile& file() const { return *file_; }
  uint64_t offset() const { return read_ - (buffer_.size() - used_); }
  // The share that has been read, from 0 to 1.
  double done() const;

 private:
  struct Inflater;
  struct InflaterDeleter {
    void operator()(Inflater* inflater) const;
  };

  // Both give fewer bytes only at the end.
  absl::StatusOr<size_t> ReadPlain(char* to, size_t bytes) const;
  absl::StatusOr<size_t> ReadGzip(char* to, size_t bytes);

  SharedFile file_;
  std::unique_ptr<Inflater, InflaterDeleter> gzip_;
  std::string buffer_;
  size_t used_ = 0;
  uint64_t read_ = 0;
  bool has_ended_ = false;
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_INPUT_BYTE_STREAM_H_
