#include "cuelight/devices/cuda/gpu_binder.h"

#include "cuelight/devices/cpu/compute_scope.h"
#include "cuelight/devices/cpu/weight_cache.h"
#include "cuelight/devices/cuda/steps/float16.h"
#include "cuelight/devices/cuda/weights.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight::cuda {
namespace {

class GpuProgram final : public BoundProgram {
 public:
  GpuProgram(Table<StepId, UnplacedStep> steps, const GpuContext& context)
      : steps_(std::move(steps)), context_(context) {}

  Table<StepId, int64_t> widths() const override {
    Table<StepId, int64_t> cores;
    cores.reserve(steps_.size());
    for (const UnplacedStep& step : steps_) {
      const auto* kernel = std::get_if<cpu::Kernel>(&step);
      cores.add(kernel ? kernel->slices : 1);
    }
    return cores;
  }

  std::shared_ptr<BoundSchedule> place(Schedule schedule) && override {
    return std::make_shared<GpuSchedule>(std::move(schedule), std::move(steps_), context_);
  }

 private:
  Table<StepId, UnplacedStep> steps_;
  const GpuContext& context_;
};

class GpuBinder final : public Binder {
 public:
  GpuBinder(const GpuContext& context, std::shared_ptr<WeightSpace> space)
      : context_(context), on_gpu_(uploading_space(context.gpu, std::move(space))) {}

  Result<std::unique_ptr<BoundProgram>> bind(const Program& program) override {
    const cpu::ComputeScope scope;
    Table<StepId, UnplacedStep> steps;
    steps.reserve(program.steps.size());
    for (const StepId id : program.steps.ids()) {
      CUELIGHT_TRY(check_stop());
      Result<UnplacedStep> step = bind_step(program, id);
      if (!step) return within(program.describe(id), step.error());
      steps.add(std::move(*step));
    }
    return std::make_unique<GpuProgram>(std::move(steps), context_);
  }

 private:
  Result<UnplacedStep> bind_step(const Program& program, StepId id) {
    const Step& step = program.steps[id];
    const cpu::StepBinding facts(program, step, on_gpu_);
    Result<GpuWork> work = gpu_work_for(facts.binding(), index_of(id), *context_.gpu);
    // The CPU's kernels would need the retyped values that a float16 node was spared.
    if (!work && work.error().kind == ErrorKind::kUnsupported && !takes_float16(facts.binding())) {
      CUELIGHT_ASSIGN(cpu::Kernel kernel, cpu::kernel_for(program, step, on_cpu_));
      return kernel;
    }
    CUELIGHT_TRY(work);
    for (GpuWork::Item& item : work->items) {
      for (Place& place : item.places) CUELIGHT_TRY(upload_if_constant(program, step, place, *work));
    }
    return std::move(*work);
  }

  Status upload_if_constant(const Program& program, const Step& step, Place& place, GpuWork& work) {
    if (place.kind != Place::Kind::kInput) return {};
    const Buffer& buffer = program.buffers[program.buffer_of(step.inputs[place.index])];
    if (buffer.home != Buffer::Home::kConstant) return {};
    const Tensor& data = *program.facts[buffer.value].data;
    const ValueId weight = cpu::weight_id(program, buffer.value);
    CUELIGHT_ASSIGN(cpu::PackedWeights copy, on_gpu_.find_or_pack(cpu::WeightCache::key_of(data, weight),
                                                                  buffer.bytes, [&](std::byte* to) {
                                                                    std::ranges::copy(data.bytes(), to);
                                                                    on_gpu_.release_plain(data);
                                                                  }));
    place = {Place::Kind::kFixed, 0, reinterpret_cast<uintptr_t>(copy.get()) + place.offset};
    work.weights.push_back(std::move(copy));
    return {};
  }

  const GpuContext& context_;
  cpu::WeightCache on_gpu_, on_cpu_;
};

}  // namespace

std::unique_ptr<Binder> make_gpu_binder(const GpuContext& context, std::shared_ptr<WeightSpace> space) {
  return std::make_unique<GpuBinder>(context, std::move(space));
}

}  // namespace cuelight::cuda
