#include "server/storage/deferred_reads.h"

#include <fcntl.h>
#include <liburing.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "common/mapped_memory.h"
#include "common/status.h"
#include "common/unique_fd.h"
#include "server/storage/page_blocks.h"

namespace hotrow::storage {
namespace {

constexpr unsigned kRingDepth = 64;
constexpr unsigned kReadsPerSubmit = 16;

// Each deferral runs the lookup again. Past this many, it reads for itself and waits.
constexpr size_t kMaxDeferralsPerLookup = 6;

size_t BytesOfPagesAround(uint64_t offset, size_t bytes) {
  return RoundUp(offset % kPageBytes + bytes, kPageBytes);
}

}  // namespace

// Memory for the whole pages around some bytes of a file, as direct I/O needs it.
class PageBuffer {
 public:
  void Cover(uint64_t offset, size_t bytes) {
    skipped_ = offset % kPageBytes;
    start_ = offset - skipped_;
    const size_t size = BytesOfPagesAround(offset, bytes);
    if (std::exchange(size_, size) == size) return;
    pages_.reset(static_cast<char*>(std::aligned_alloc(kPageBytes, size)));
  }

  char* pages() const { return pages_.get(); }
  uint64_t start() const { return start_; }
  size_t size() const { return size_; }

  // What there is of the `bytes` that were asked for, once `filled` bytes of pages have been read.
  std::string_view Wanted(size_t bytes, size_t filled) const {
    return {pages() + skipped_, std::min(bytes, filled - std::min(filled, skipped_))};
  }

 private:
  struct Free {
    void operator()(char* data) const { std::free(data); }
  };

  std::unique_ptr<char, Free> pages_;
  uint64_t start_ = 0;
  size_t skipped_ = 0;
  size_t size_ = 0;
};

struct DeferredRead {
  std::shared_ptr<const UniqueFd> file;  // A compaction may drop the file meanwhile.
  uint64_t offset = 0;
  size_t bytes = 0;
  PageBuffer buffer;
  std::string_view result;  // Shorter than `bytes` if the read failed.
};

// One lookup under way, with the reads that it has asked for so far.
struct ReadRing::Attempt {
  size_t index = 0;
  std::vector<DeferredRead> reads;
  PageBuffer spare;             // A page kept from one lookup for the next.
  bool deferred = false;        // Whether its latest run was cut short, and so does not count.
  bool may_be_put_off = false;  // Whether reads are in flight that will give memory back.
  ReadAllowance* allowance = nullptr;

  void Reset() {
    for (const DeferredRead& read : reads) allowance->GiveBack(read.buffer.size());
    if (!reads.empty() && reads[0].buffer.size() == kPageBytes) spare = std::move(reads[0].buffer);
    reads.clear();
  }
};

namespace {

// RocksDB gives a file no way to know whose lookup it is serving.
thread_local ReadRing::Attempt* current_attempt = nullptr;

// It does not tell RocksDB of direct I/O, which would then widen each read and hide its block.
class DeferrableFile final : public rocksdb::FSRandomAccessFile {
 public:
  DeferrableFile(std::string path, UniqueFd fd, bool direct_io)
      : path_(std::move(path)),
        fd_(std::make_shared<UniqueFd>(std::move(fd))),
        direct_io_(direct_io) {}

  rocksdb::IOStatus Read(uint64_t offset, size_t bytes, const rocksdb::IOOptions& /*options*/,
                         rocksdb::Slice* result, char* scratch,
                         rocksdb::IODebugContext* /*debug*/) const override {
    *result = {scratch, bytes};
    if (ReadRing::Attempt* const attempt = current_attempt) {
      // What a run asks for after its first failed read is guesswork.
      if (attempt->deferred) return rocksdb::IOStatus::Busy();
      const DeferredRead* const done = FindRead(*attempt, offset, bytes);
      if (done != nullptr && done->result.size() == bytes) {
        memcpy(scratch, done->result.data(), bytes);
        return rocksdb::IOStatus::OK();
      }
      if (done == nullptr && attempt->reads.size() < kMaxDeferralsPerLookup) {
        if (ReadFromPageCache(offset, bytes, scratch)) return rocksdb::IOStatus::OK();
        if (attempt->allowance->Take(BytesOfPagesAround(offset, bytes))) {
          attempt->reads.push_back({fd_, offset, bytes, std::exchange(attempt->spare, {})});
          attempt->deferred = true;
        } else {
          attempt->deferred = attempt->may_be_put_off && attempt->reads.empty();
        }
        if (attempt->deferred) return rocksdb::IOStatus::Busy();
      }
    }
    return ReadAndWait(offset, bytes, result, scratch);
  }

 private:
  const DeferredRead* FindRead(const ReadRing::Attempt& attempt, uint64_t offset,
                               size_t bytes) const {
    for (const DeferredRead& read : attempt.reads) {
      if (read.file == fd_ && read.offset == offset && read.bytes == bytes) return &read;
    }
    return nullptr;
  }

  bool ReadFromPageCache(uint64_t offset, size_t bytes, char* scratch) const {
    const iovec target = {scratch, bytes};
    return !direct_io_ && preadv2(fd_->get(), &target, 1, static_cast<off_t>(offset), RWF_NOWAIT) ==
                              static_cast<ssize_t>(bytes);
  }

  rocksdb::IOStatus ReadAndWait(uint64_t offset, size_t bytes, rocksdb::Slice* result,
                                char* scratch) const {
    PageBuffer buffer;
    buffer.Cover(offset, bytes);
    size_t done = 0;
    while (done < buffer.size()) {
      const ssize_t got = pread(fd_->get(), buffer.pages() + done, buffer.size() - done,
                                static_cast<off_t>(buffer.start() + done));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) return rocksdb::IOStatus::IOError("reading " + path_, ErrnoText(errno));
      done += got;
      if (got == 0 || (direct_io_ && done % kPageBytes != 0)) break;  // The end of the file.
    }
    *result = {scratch, buffer.Wanted(bytes, done).copy(scratch, bytes)};
    return rocksdb::IOStatus::OK();
  }

  const std::string path_;
  const std::shared_ptr<const UniqueFd> fd_;
  const bool direct_io_;
};

// RocksDB would align its buffer only to a sector, which can cut a disk's speed to a third.
class PageAlignedFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  using FSWritableFileOwnerWrapper::FSWritableFileOwnerWrapper;
  size_t GetRequiredBufferAlignment() const override { return kPageBytes; }
};

class DeferringFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  DeferringFileSystem(const std::shared_ptr<rocksdb::FileSystem>& base, bool direct_io)
      : FileSystemWrapper(base), direct_io_(direct_io) {}

  const char* Name() const override { return "hotrow.DeferringFileSystem"; }

  rocksdb::IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                    std::unique_ptr<rocksdb::FSWritableFile>* file,
                                    rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus status = target()->NewWritableFile(path, options, file, debug);
    if (status.ok()) *file = std::make_unique<PageAlignedFile>(std::move(*file));
    return status;
  }

  rocksdb::IOStatus NewRandomAccessFile(const std::string& path,
                                        const rocksdb::FileOptions& /*options*/,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                        rocksdb::IODebugContext* /*debug*/) override {
    UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | (direct_io_ ? O_DIRECT : 0)));
    if (!fd.valid()) {
      return errno == ENOENT ? rocksdb::IOStatus::PathNotFound("opening " + path, ErrnoText(errno))
                             : rocksdb::IOStatus::IOError("opening " + path, ErrnoText(errno));
    }
    posix_fadvise(fd.get(), 0, 0, POSIX_FADV_RANDOM);
    *file = std::make_unique<DeferrableFile>(path, std::move(fd), direct_io_);
    return rocksdb::IOStatus::OK();
  }

 private:
  const bool direct_io_;
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> WithDeferrableReads(
    const std::shared_ptr<rocksdb::FileSystem>& base, bool direct_io) {
  return std::make_shared<DeferringFileSystem>(base, direct_io);
}

bool AllowsDirectIo(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
  alignas(kPageBytes) char buffer[kPageBytes];
  return fd.valid() && pread(fd.get(), buffer, sizeof buffer, 0) > 0;
}

std::unique_ptr<ReadRing> ReadRing::Create() {
  auto ring = std::make_unique<io_uring>();
  if (io_uring_queue_init(kRingDepth, ring.get(), 0) != 0) return nullptr;
  return std::unique_ptr<ReadRing>(new ReadRing(std::move(ring)));
}

ReadRing::ReadRing(std::unique_ptr<io_uring> ring)
    : ring_(std::move(ring)), attempts_(kRingDepth) {}

ReadRing::~ReadRing() { io_uring_queue_exit(ring_.get()); }

void ReadRing::Queue(Attempt& attempt) {
  DeferredRead& read = attempt.reads.back();
  read.buffer.Cover(read.offset, read.bytes);
  // The ring has an entry for each attempt, and an attempt has one read in flight.
  io_uring_sqe* const entry = io_uring_get_sqe(ring_.get());
  io_uring_prep_read(entry, read.file->get(), read.buffer.pages(), read.buffer.size(),
                     read.buffer.start());
  io_uring_sqe_set_data(entry, &attempt);
  if (io_uring_sq_ready(ring_.get()) >= kReadsPerSubmit) io_uring_submit(ring_.get());
}

absl::Status ReadRing::Run(const Lookups& lookups, ReadAllowance& allowance) {
  const size_t count = lookups.count;
  absl::Status status;
  size_t next = 0;
  size_t in_flight = 0;
  // Runs the attempt's lookup, and further ones in its place, until one has to wait for the disk.
  // False if none is left, or the next has to wait for memory.
  const auto advance = [&](Attempt& attempt) {
    attempt.allowance = &allowance;
    attempt.may_be_put_off = in_flight > 0;
    while (status.ok() && (!attempt.reads.empty() || next < count)) {
      if (attempt.reads.empty()) attempt.index = next++;
      attempt.deferred = false;
      current_attempt = &attempt;
      absl::Status result = lookups.run(attempt.index);
      current_attempt = nullptr;
      if (attempt.deferred && attempt.reads.empty()) {
        --next;
        return false;
      }
      if (attempt.deferred) {
        Queue(attempt);
        ++in_flight;
        return true;
      }
      status = std::move(result);
      attempt.Reset();
    }
    attempt.Reset();
    return false;
  };
  std::vector<Attempt*> idle;
  idle.reserve(attempts_.size());
  for (Attempt& attempt : attempts_) idle.push_back(&attempt);
  const auto advance_idle = [&] {
    while (!idle.empty() && advance(*idle.back())) idle.pop_back();
  };

  advance_idle();
  // Even after an error, the kernel has to be done with the buffers.
  while (in_flight > 0) {
    io_uring_cqe* completion = nullptr;
    if (io_uring_peek_cqe(ring_.get(), &completion) != 0) {
      io_uring_submit_and_wait(ring_.get(), 1);  // It fails only for a moment: a signal, or memory.
      continue;
    }
    Attempt& attempt = *static_cast<Attempt*>(io_uring_cqe_get_data(completion));
    DeferredRead& read = attempt.reads.back();
    read.result = read.buffer.Wanted(read.bytes, std::max(completion->res, 0));
    io_uring_cqe_seen(ring_.get(), completion);
    --in_flight;
    if (lookups.finish(attempt.index, read.result)) attempt.Reset();
    idle.push_back(&attempt);
    advance_idle();
  }
  return status;
}

}  // namespace hotrow::storage
