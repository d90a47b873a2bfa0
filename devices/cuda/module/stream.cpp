#include "cuelight/devices/cuda/module/context.h"
#include "cuelight/devices/cuda/module/launch.h"

namespace cuelight::cuda {
namespace {

// A handle of CUDA's, as one of the device's own types.
template <class Base, class Handle, cudaError_t (*kDestroy)(Handle)>
struct Held final : Base {
  explicit Held(std::shared_ptr<Context> owner) : context(std::move(owner)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() override {
    if (handle) context->use_in_destructor([this] { kDestroy(handle); });
  }

  std::shared_ptr<Context> context;
  Handle handle = nullptr;
};
using HeldEvent = Held<GpuEvent, cudaEvent_t, cudaEventDestroy>;
using HeldGraph = Held<GpuGraph, cudaGraphExec_t, cudaGraphExecDestroy>;

class Stream final : public GpuQueue {
 public:
  explicit Stream(std::shared_ptr<Context> context) : context_(std::move(context)) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() override {
    context_->use_in_destructor([this] {
      if (cudnn_) cudnnDestroy(cudnn_);
      if (stream_) cudaStreamDestroy(stream_);
    });
  }

  // It does not wait for the default stream, which a host program may use.
  Status open() {
    CUELIGHT_TRY(checked("making a stream",
                         [&] { return cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking); }));
    CUELIGHT_TRY(checked("starting cuDNN", [&] { return cudnnCreate(&cudnn_); }));
    return checked("starting cuDNN", [&] { return cudnnSetStream(cudnn_, stream_); });
  }

  Status copy(void* to, const void* from, size_t bytes) override {
    return checked("a copy", [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_); });
  }

  Status launch(const Kernel& kernel, const Operands& operands) override {
    return checked("launching a kernel", [&] { return launch_kernel(kernel, operands, stream_); });
  }

  Status call(const LibraryCall& call, const Operands& operands) override {
    return context_->use(
        [&] { return static_cast<const PreparedCall&>(call).run(operands, stream_, cudnn_); });
  }

  std::unique_ptr<GpuGraph> capture(const std::function<Status()>& enqueue) override {
    auto graph = std::make_unique<HeldGraph>(context_);
    Context::is_capturing = true;
    // In this mode, it forbids other threads least.
    if (checked("a capture", [&] { return cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed); })) {
      bool enqueued = false;
      try {
        enqueued = enqueue().has_value();
      } catch (const std::bad_alloc&) {  // The capture must end all the same.
      }
      std::ignore = checked("a capture", [&] {
        cudaGraph_t recorded = nullptr;
        cudaError_t result = cudaStreamEndCapture(stream_, &recorded);
        if (result == cudaSuccess && enqueued) result = cudaGraphInstantiate(&graph->handle, recorded, 0);
        if (result != cudaSuccess) graph->handle = nullptr;
        if (recorded) cudaGraphDestroy(recorded);
        return result;
      });
    }
    Context::is_capturing = false;
    return graph->handle ? std::move(graph) : nullptr;
  }

  Status replay(const GpuGraph& graph) override {
    return checked("launching a graph",
                   [&] { return cudaGraphLaunch(static_cast<const HeldGraph&>(graph).handle, stream_); });
  }

  Status signal(GpuEvent& event) override {
    return checked("recording an event",
                   [&] { return cudaEventRecord(static_cast<HeldEvent&>(event).handle, stream_); });
  }

  Status await(const GpuEvent& event) override {
    return checked("waiting for an event", [&] {
      return cudaStreamWaitEvent(stream_, static_cast<const HeldEvent&>(event).handle, 0);
    });
  }

  Status finish() override {
    return checked("a run", [&] { return cudaStreamSynchronize(stream_); });
  }

 private:
  template <class Call>
  Status checked(std::string_view doing, const Call& call) {
    return context_->use([&] { return context_->check(call(), doing); });
  }

  std::shared_ptr<Context> context_;
  cudaStream_t stream_ = nullptr;
  cudnnHandle_t cudnn_ = nullptr;  // Threads may not share one.
};

}  // namespace

Result<std::unique_ptr<GpuQueue>> make_stream(const std::shared_ptr<Context>& context) {
  auto stream = std::make_unique<Stream>(context);
  CUELIGHT_TRY(stream->open());
  return stream;
}

Result<std::unique_ptr<GpuEvent>> make_cuda_event(const std::shared_ptr<Context>& context) {
  auto event = std::make_unique<HeldEvent>(context);
  CUELIGHT_TRY(context->use([&] {
    return context->check(cudaEventCreateWithFlags(&event->handle, cudaEventDisableTiming),
                          "making an event");
  }));
  return event;
}

}  // namespace cuelight::cuda
