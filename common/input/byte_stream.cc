#include "common/input/byte_stream.h"

#include <zlib.h>

#include <algorithm>
#include <array>

#include "hotrow/size.h"

namespace hotrow {

struct ByteStream::Inflater {
  z_stream stream = {};
  std::array<Bytef, 64 * kKiB> packed;
  uint64_t offset = 0;  // In the file, of the end of what is in `packed`.
  bool is_within_member = false;
};

void ByteStream::InflaterDeleter::operator()(Inflater* inflater) const {
  inflateEnd(&inflater->stream);
  delete inflater;
}

absl::StatusOr<std::string_view> ByteStream::Peek(size_t least) {
  if (buffer_.size() - used_ < least && !has_ended_) {
    buffer_.erase(0, std::exchange(used_, 0));
    const size_t kept = buffer_.size();
    const size_t wanted = least + 256 * kKiB;
    buffer_.resize(kept + wanted);
    const absl::StatusOr<size_t> got =
        file_->is_gzip() ? ReadGzip(&buffer_[kept], wanted) : ReadPlain(&buffer_[kept], wanted);
    buffer_.resize(kept + got.value_or(0));
    HOTROW_RETURN_IF_ERROR(got.status());
    read_ += *got;
    has_ended_ = *got < wanted;
  }
  return std::string_view{buffer_}.substr(used_);
}

absl::StatusOr<size_t> ByteStream::ReadPlain(char* to, size_t bytes) const {
  bytes = std::min<uint64_t>(bytes, file_->size() - read_);
  HOTROW_RETURN_IF_ERROR(file_->ReadAt(read_, bytes, to));
  return bytes;
}

// Not gzread, which takes anything but another member after the first for the end of the file.
absl::StatusOr<size_t> ByteStream::ReadGzip(char* to, size_t bytes) {
  constexpr int kGzipOnly = 16 + MAX_WBITS;
  if (gzip_ == nullptr) {
    gzip_.reset(new Inflater());
    HOTROW_CHECK(inflateInit2(&gzip_->stream, kGzipOnly) == Z_OK);
  }
  z_stream& stream = gzip_->stream;
  stream.next_out = reinterpret_cast<Bytef*>(to);
  stream.avail_out = bytes;
  while (stream.avail_out != 0) {
    if (stream.avail_in == 0) {
      const size_t more = std::min<uint64_t>(gzip_->packed.size(), file_->size() - gzip_->offset);
      if (more == 0 && gzip_->is_within_member) {
        return file_->Fault("is a gzip file that is cut short");
      }
      if (more == 0) break;
      HOTROW_RETURN_IF_ERROR(file_->ReadAt(gzip_->offset, more, gzip_->packed.data()));
      gzip_->offset += more;
      stream.next_in = gzip_->packed.data();
      stream.avail_in = more;
    }
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) {
      return file_->Fault("is a gzip file that is damaged, or has other bytes after its end");
    }
    gzip_->is_within_member = result == Z_OK;
    if (result == Z_STREAM_END) inflateReset(&stream);
  }
  return bytes - stream.avail_out;
}

double ByteStream::done() const {
  const uint64_t place = gzip_ != nullptr ? gzip_->offset - gzip_->stream.avail_in : offset();
  if (place >= file_->size()) return 1;
  return static_cast<double>(place) / static_cast<double>(file_->size());
}

}  // namespace hotrow
