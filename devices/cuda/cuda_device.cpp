#include "cuelight/devices/cuda/cuda_device.h"

#include "cuelight/devices/cpu/evaluate.h"
#include "cuelight/devices/cpu/process_limits.h"
#include "cuelight/devices/cuda/gpu_binder.h"
#include "cuelight/devices/cuda/load_module.h"
#include "cuelight/devices/cuda/steps/float16.h"

namespace cuelight::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  // One large kernel fills a GPU, and an event ends a graph, so further streams seldom pay.
  CudaDevice(GpuContext context, int cores)
      : context_(std::move(context)),
        target_{.cores = cores,
                .multiply_adds_per_nanosecond = context_.gpu->facts().multiply_adds_per_nanosecond,
                .bytes_per_nanosecond = context_.gpu->facts().bytes_per_nanosecond,
                .nanoseconds_per_step = 2000,
                .nanoseconds_per_event = 1e7,
                .evaluate = cpu::evaluate,
                .takes_halves = takes_float16,
                .kind = DeviceKind::kGpu} {}

  std::string name() const override { return context_.name; }
  std::string instruction_set() const override { return context_.gpu->facts().kernels; }
  const Target& target() const override { return target_; }
  std::unique_ptr<Binder> make_binder(std::shared_ptr<WeightSpace> space) override {
    return make_gpu_binder(context_, std::move(space));
  }
  void start(std::function<void()> work) override { context_.cores->start(std::move(work)); }
  size_t memory_bytes() const override { return context_.gpu->facts().memory_bytes; }
  bool has_failed() const override { return context_.gpu->has_failed(); }

  Result<Arena> allocate(size_t bytes) override {
    CUELIGHT_ASSIGN(Gpu::Memory memory, context_.gpu->allocate(bytes));
    return Arena{std::move(memory), bytes};
  }

  Result<Tensor> allocate_own(const TensorType& type) override {
    CUELIGHT_ASSIGN(const Gpu::Memory memory, context_.gpu->allocate(type.byte_size()));
    return Tensor(type, memory.get(), memory, Tensor::Home::kDevice);
  }

  Result<Tensor> on_host(const Tensor& tensor) override {
    if (tensor.is_on_host()) return tensor;
    CUELIGHT_ASSIGN(Tensor copy, Tensor::allocate(tensor.type()));
    CUELIGHT_TRY(context_.gpu->copy_now(copy.mutable_data(), tensor.data(), tensor.bytes().size()));
    return copy;
  }

 private:
  Status reset() override {
    context_.resource_pool->forget_all();
    return context_.gpu->recover();
  }

  GpuContext context_;
  Target target_;
};

}  // namespace

Result<std::unique_ptr<Device>> open(std::string_view kind, int number, int cores) {
  GpuContext context{fmt::format("{}:{}", kind, number)};
  Result<std::shared_ptr<Gpu>> gpu = open_gpu(kind, number);
  if (!gpu) return within(context.name, gpu.error());
  context.gpu = std::move(*gpu);
  context.resource_pool = std::make_shared<RunResourcePool>(context.gpu);
  const int count = cores > 0 ? cores : cpu::usable_cores();
  CUELIGHT_ASSIGN(context.cores, cpu::Cores::create(count));
  return std::make_unique<CudaDevice>(std::move(context), count);
}

}  // namespace cuelight::cuda
