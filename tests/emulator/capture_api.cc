// The runtime's calls about capturing streams into graphs.

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include "tests/emulator/machine.h"

using hotrow::emulator::Call;

struct CUuserObject_st {
  ~CUuserObject_st() { Call::CallBack(destroy, data); }

  cudaHostFn_t destroy;
  void* data;
};

struct CUgraphExec_st {
  CUgraph_st graph;
  hotrow::emulator::Point last_launch;
};

namespace {

thread_local cudaStreamCaptureMode thread_capture_mode = cudaStreamCaptureModeGlobal;

}  // namespace

cudaError_t Call::CheckUnsafeCall() const {
  cudaError_t error = cudaSuccess;
  if (thread_capture_mode == cudaStreamCaptureModeRelaxed) return error;
  for (auto& [stream, capture] : machine_.captures) {
    if (capture.mode == cudaStreamCaptureModeRelaxed) continue;
    capture.invalidated = true;
    error = Fail(cudaErrorStreamCaptureUnsupported);
  }
  return error;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const bool began =
      stream != nullptr && Call()->captures.emplace(stream, hotrow::emulator::Capture{mode}).second;
  return began ? cudaSuccess : Call::Fail(cudaErrorStreamCaptureUnsupported);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  const auto ended = Call()->captures.extract(stream);
  if (ended.empty()) return Call::Fail(cudaErrorInvalidValue);
  if (ended.mapped().invalidated) return Call::Fail(cudaErrorStreamCaptureInvalidated);
  *graph = ended.mapped().graph.release();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = Call()->captures.contains(stream) ? cudaStreamCaptureStatusActive
                                              : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* /*id*/, cudaGraph_t* graph) {
  const Call call;
  const auto capture = call->captures.find(stream);
  const bool is_active = capture != call->captures.end();
  *status = is_active ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  *graph = is_active ? capture->second.graph.get() : nullptr;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const Call call;
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const Call call;
  *exec = new CUgraphExec_st{*graph, {}};
  return cudaSuccess;
}

// Launches of one graph follow each other, whatever their streams.
cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  Call call;
  for (const hotrow::emulator::Work& node : exec->graph.nodes) {
    call.Enqueue(stream, node, exec->last_launch);
  }
  exec->last_launch = call.Enqueue(stream, [held = exec->graph.objects] { return true; });
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  const Call call;
  delete exec;  // Its launches go on.
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  Call().Enqueue(stream, [=] {
    Call::CallBack(function, data);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  if (references != 1 || flags != cudaUserObjectNoDestructorSync) {
    return Call::Fail(cudaErrorInvalidValue);
  }
  *object = new CUuserObject_st{destroy, data};
  return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned /*count*/) {
  delete object;
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  if (graph == nullptr || count != 1 || flags != cudaGraphUserObjectMove) {
    return Call::Fail(cudaErrorInvalidValue);
  }
  const Call call;
  graph->objects.emplace_back(object);
  return cudaSuccess;
}
