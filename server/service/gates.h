#ifndef HOTROW_SERVER_SERVICE_GATES_H_
#define HOTROW_SERVER_SERVICE_GATES_H_

#include <algorithm>
#include <array>

#include "hotrow/size.h"
#include "server/service/memory_gate.h"
#include "server/service/work_queue.h"

namespace hotrow::service {

// What a server's calls in flight share. A call takes a place in the queue, passes a gate for
// frames and then one of the others, and last awaits its turn. So none waits for something that
// only a call behind it could free.
//
// Reads and writes have gates apart, since writes may wait for long when write-back is behind.
// Other nodes and the change feed have theirs too, and no place in the queue: if they were held up,
// leases would lapse and caches would send all their lookups here. So do training jobs' renewals,
// and their ranks while they wait for each other.
struct Gates {
  Gates(size_t bytes, const WorkLimits& limits)
      : max_silence(limits.max_silence),
        queue(limits),
        frames(4 * kMiB + bytes / 4),
        read_frames(kMiB + bytes / 16),
        peer_frames(4 * kMiB + bytes / 8),
        poll_frames(kMiB + bytes / 16),
        job_frames(kMiB),
        reads(4 * kMiB + bytes / 2),
        writes(2 * kMiB + bytes / 4),
        scans(8 * kMiB),
        change_pages(3 * kMiB + bytes / 8) {}

  // Whether some client's call waits for what others hold.
  bool IsCrowded() {
    return queue.IsCrowded() ||
           std::ranges::any_of(std::array{&frames, &read_frames, &poll_frames, &job_frames, &reads,
                                          &writes, &scans, &change_pages},
                               &MemoryGate::IsCrowded);
  }

  const std::chrono::milliseconds max_silence;
  WorkQueue queue;
  MemoryGate frames;
  MemoryGate read_frames;
  MemoryGate peer_frames;
  MemoryGate poll_frames;
  MemoryGate job_frames;
  MemoryGate reads;
  MemoryGate writes;
  MemoryGate scans;
  MemoryGate change_pages;
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_GATES_H_
