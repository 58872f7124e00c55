#ifndef HOTROW_CLIENT_CUDA_JOB_LIST_H_
#define HOTROW_CLIENT_CUDA_JOB_LIST_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace hotrow::gpu {

// The jobs of one launch, each of which takes some consecutive blocks. A short list travels in the
// kernel's parameters, which saves a copy. A Job has a method blocks().
template <typename Job>
struct JobList {
  // Parameters may take 4 KiB, and this leaves some for the others.
  static constexpr size_t kMostListed = 3840 / (sizeof(Job) + sizeof(uint32_t));

  // Of the memory that a longer list needs.
  static size_t BytesFor(size_t jobs) { return jobs * (sizeof(Job) + sizeof(uint32_t)); }

  // A longer list is written to `staged`, and must be copied to `device` before the launch.
  void Assign(std::span<const Job> all, std::byte* staged, const std::byte* device) {
    const bool fits = all.size() <= kMostListed;
    count = all.size();
    uploaded = fits ? nullptr : reinterpret_cast<const Job*>(device);
    Job* const copies = fits ? jobs : reinterpret_cast<Job*>(staged);
    uint32_t* end = fits ? ends : reinterpret_cast<uint32_t*>(copies + count);
    std::ranges::copy(all, copies);
    std::ranges::fill(ends, UINT32_MAX);
    blocks = 0;
    for (const Job& job : all) *end++ = blocks += job.blocks();
  }

  uint32_t count;
  uint32_t blocks;
  const Job* uploaded;         // Null, or the jobs and then their ends.
  uint32_t ends[kMostListed];  // The block after each job's last.
  Job jobs[kMostListed];
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_JOB_LIST_H_
