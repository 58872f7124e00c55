#include "common/input/byte_stream.h"

#include <zlib.h>

#include <algorithm>

#include "common/file_error.h"
#include "hotrow/size.h"

namespace hotrow {

void ByteStream::GzipCloser::operator()(gzFile_s* gzip) const { gzclose(gzip); }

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

absl::StatusOr<size_t> ByteStream::ReadGzip(char* to, size_t bytes) {
  if (gzip_ == nullptr) gzip_.reset(gzopen(file_->path().c_str(), "rbe"));
  if (gzip_ == nullptr) return FileError("read", file_->path());
  const size_t got = gzfread(to, 1, bytes, gzip_.get());
  int error = Z_OK;
  gzerror(gzip_.get(), &error);
  if (error == Z_OK) return got;
  if (error == Z_ERRNO) return FileError("read", file_->path());
  return file_->Fault("is a gzip file that is {}", error == Z_BUF_ERROR ? "cut short" : "damaged");
}

double ByteStream::done() const {
  const uint64_t place = gzip_ != nullptr ? gzoffset(gzip_.get()) : offset();
  if (place >= file_->size()) return 1;
  return static_cast<double>(place) / static_cast<double>(file_->size());
}

}  // namespace hotrow
