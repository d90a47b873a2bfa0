// The CUDA runtime's streams, events and graphs, and what launch.cu would queue on them.

#include <cstring>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "cuelight/devices/cuda/module/launch.h"
#include "machine.h"
#include "simulated_gpu/arithmetic.h"

namespace cuelight::mock {

using Task = std::function<void()>;

struct PendingTasks {
  // Until so many tasks have been done in all.
  void advance(size_t until) {
    for (; done < until; ++done, tasks.pop_front()) tasks.front()();
  }
  size_t end() const { return done + tasks.size(); }

  std::deque<Task> tasks;
  size_t done = 0;
};

}  // namespace cuelight::mock

using namespace cuelight::mock;

struct CUstream_st {
  std::shared_ptr<PendingTasks> pending = std::make_shared<PendingTasks>();
  std::optional<std::vector<Task>> captured;
  bool is_invalidated = false;
};

struct CUevent_st {
  Task reach = [] {};
};

struct CUgraph_st {
  std::vector<Task> tasks;
};

struct CUgraphExec_st {
  std::vector<Task> tasks;
};

namespace {

bool is_outside_capture(cudaStream_t stream) {
  return is_usable(stream) && obeys(!stream->captured, "a capturing stream only has work queued on it");
}

}  // namespace

cudaError_t cuelight::mock::enqueue(cudaStream_t stream, Task task) {
  const auto lock = hold_machine();
  if (!is_usable(stream)) return cudaErrorInvalidResourceHandle;
  if (const cudaError_t error = fate()) return error;
  if (!stream->captured) {
    stream->pending->tasks.push_back(std::move(task));
    return cudaSuccess;
  }
  stream->captured->push_back(std::move(task));
  stream->is_invalidated |= mock_invalidates_captures != 0;
  return stream->is_invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  obeys(flags == cudaStreamNonBlocking, "a stream that may capture is not tied to the host's default stream");
  return make(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = hold_machine();
  if (is_outside_capture(stream)) stream->pending->advance(stream->pending->end());
  return destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = hold_machine();
  if (!is_outside_capture(stream) || !may_block()) return cudaErrorStreamCaptureUnsupported;
  stream->pending->advance(stream->pending->end());
  return fate();
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  obeys(kind == cudaMemcpyDefault, "a copy's direction is told by its addresses");
  return enqueue(stream, [=] {
    // An address that CUDA did not give out is of pageable memory.
    const auto fits = [&](const void* side) { return !reaches(side) || reaches(side, bytes); };
    if (obeys(fits(to) && fits(from), "a copy stays inside its blocks")) std::memcpy(to, from, bytes);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return make(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = hold_machine();
  if (!is_usable(event) || !is_outside_capture(stream)) return cudaErrorInvalidResourceHandle;
  if (const cudaError_t error = fate()) return error;
  event->reach = [pending = stream->pending, place = stream->pending->end()] { pending->advance(place); };
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = hold_machine();
  if (!is_usable(event) || !is_outside_capture(stream)) return cudaErrorInvalidResourceHandle;
  ++mock_waits;
  return enqueue(stream, event->reach);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto lock = hold_machine();
  if (!is_outside_capture(stream)) return cudaErrorIllegalState;
  if (const cudaError_t error = fate()) return error;
  stream->captured.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = hold_machine();
  *graph = nullptr;
  if (!is_usable(stream) || !obeys(stream->captured.has_value(), "only a capture that began is ended"))
    return cudaErrorIllegalState;
  CUgraph_st recorded{*std::exchange(stream->captured, std::nullopt)};
  if (std::exchange(stream->is_invalidated, false)) return cudaErrorStreamCaptureInvalidated;
  return make(graph, std::move(recorded));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long /*flags*/) {
  const auto lock = hold_machine();
  return is_usable(graph) ? make(ready, {graph->tasks}) : cudaErrorInvalidValue;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  const auto lock = hold_machine();
  if (!is_usable(graph)) return cudaErrorInvalidValue;
  ++mock_graph_launches;
  return enqueue(stream, [tasks = graph->tasks] {
    for (const Task& task : tasks) task();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return destroy(graph); }

namespace cuelight::cuda {

cudaError_t launch_kernel(const Kernel& kernel, const Operands& operands, cudaStream_t stream) {
  return enqueue(stream, [=] {
    if (mock_kernels_fault) return fault();
    for (const void* operand : operands.at) {
      if (!obeys(!operand || reaches(operand), "a kernel's operands are in its GPU's reach")) return;
    }
    test::compute(kernel, operands);
  });
}

cudaError_t find_kernels() {
  const auto lock = hold_machine();
  return fate(cudaErrorNoKernelImageForDevice);
}

}  // namespace cuelight::cuda
