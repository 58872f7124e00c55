// The runtime's calls about streams, events and launches.

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include "tests/emulator/grid.h"
#include "tests/emulator/machine.h"

using hotrow::emulator::Call;
using hotrow::emulator::Queue;

namespace {

thread_local cudaStream_t newest_stream = nullptr;

bool NoWork() { return true; }

cudaError_t CheckHostWait(const Call& call, cudaEvent_t event) {
  return event->captured ? Call::Fail(cudaErrorCapturedEvent) : call.CheckUnsafeCall();
}

}  // namespace

cudaError_t hotrow::emulator::LaunchGrid(std::function<void()> body, unsigned blocks,
                                         unsigned threads, cudaStream_t stream) {
  Call call;
  if (blocks == 0 || threads == 0 || threads > 1024) {
    return Call::Fail(cudaErrorInvalidConfiguration);
  }
  if (call.QueueOf(stream)->device != Call::device()) {
    return Call::Fail(cudaErrorInvalidResourceHandle);
  }
  if (call->hardware.launches_fail) return Call::Fail(cudaErrorLaunchFailure);
  ++call->launches;
  // Made when it starts, so that a graph can copy the work.
  call.Enqueue(stream, [=, body = std::move(body), device = Call::device(),
                        machine = call.operator->(), grid = std::shared_ptr<Grid>()]() mutable {
    if (grid == nullptr) {
      grid =
          std::make_shared<Grid>(body, blocks, threads, device, machine->memory, machine->random);
    }
    return grid->Step();
  });
  return cudaSuccess;
}

cudaStream_t hotrow::emulator::NewestStream() { return newest_stream; }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  const auto kind =
      flags == cudaStreamNonBlocking ? Queue::Kind::kNonBlocking : Queue::Kind::kBlocking;
  *stream = new CUstream_st{std::make_shared<Queue>(Queue{.device = Call::device(), .kind = kind})};
  newest_stream = *stream;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call;
  delete stream;  // Its work goes on.
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Call call;
  if (const cudaError_t error = call.CheckUnsafeCall()) return error;
  call.Await(call.Enqueue(stream, NoWork));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Call call;
  if (const auto capture = call->captures.find(stream); capture == call->captures.end()) {
    if (event->captured) return Call::Fail(cudaErrorCapturedEvent);
  } else if (event->point.queue != nullptr) {
    capture->second.invalidated = true;
    return Call::Fail(cudaErrorStreamCaptureIsolation);
  }
  call.Enqueue(stream, NoWork, event->point);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{.device = Call::device()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Call call;
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Call call;
  if (call.QueueOf(stream)->device != event->device) {
    return Call::Fail(cudaErrorInvalidResourceHandle);
  }
  event->point = call.Enqueue(stream, NoWork);
  event->captured = call->captures.contains(stream);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  Call call;
  if (const cudaError_t error = CheckHostWait(call, event)) return error;
  return call.Poll(event->point) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Call call;
  if (const cudaError_t error = CheckHostWait(call, event)) return error;
  const hotrow::emulator::Point point = event->point;  // Another thread may record it again.
  call.Await(point);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Call call;
  if (!start->point.reached() || !end->point.reached()) return cudaErrorNotReady;
  *milliseconds = 0;
  return cudaSuccess;
}
