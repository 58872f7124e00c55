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
    if (all.size() > kMostListed) return AssignUploaded(all, staged, device);
    uploaded = nullptr;
    std::ranges::fill(ends, UINT32_MAX);
    Write(all, jobs, ends);
  }

  // The same, but so is a short one.
  void AssignUploaded(std::span<const Job> all, std::byte* staged, const std::byte* device) {
    uploaded = reinterpret_cast<const Job*>(device);
    auto* const copies = reinterpret_cast<Job*>(staged);
    Write(all, copies, reinterpret_cast<uint32_t*>(copies + all.size()));
  }

  void Write(std::span<const Job> all, Job* copies, uint32_t* their_ends) {
    std::ranges::copy(all, copies);
    count = all.size();
    blocks = 0;
    for (const Job& job : all) *their_ends++ = blocks += job.blocks();
  }

  uint32_t count;
  uint32_t blocks;
  const Job* uploaded;         // Null, or the jobs and then their ends.
  uint32_t ends[kMostListed];  // The block after each job's last.
  Job jobs[kMostListed];
};

}  // namespace hotrow::gpu

#endif  // HOTROW_CLIENT_CUDA_JOB_LIST_H_
