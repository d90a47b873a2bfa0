#include "cuelight/devices/cpu/bind.h"

#include "cuelight/devices/cpu/compute_scope.h"
#include "cuelight/devices/cpu/job_slot.h"
#include "cuelight/devices/cpu/run.h"
#include "cuelight/devices/cpu/weight_cache.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight::cpu {
namespace {

class CpuSchedule final : public BoundSchedule {
 public:
  CpuSchedule(Schedule schedule, Table<StepId, BoundStep> steps, Cores& cores)
      : BoundSchedule(std::move(schedule)), steps_(std::move(steps)), cores_(cores) {
    const Placement& placement = this->schedule().placement;
    Table<StreamId, size_t> largest(placement.stream_count);
    for (const StepId id : steps_.ids()) {
      const size_t bytes = steps_[id].kernel.scratch_bytes;
      size_t& of_stream = largest[placement.tasks[id].stream];
      if (bytes > Scratch::kMostKeptBytes) of_stream = std::max(of_stream, bytes * steps_[id].cores);
    }
    for (const size_t bytes : largest) scratch_bytes_ += bytes;
  }

  size_t scratch_bytes() const override { return scratch_bytes_; }
  std::string device_of(StepId /*step*/) const override { return "cpu"; }
  std::unique_ptr<DeviceRun> begin_run(RunOperands operands) const override {
    return make_run(*this, steps_, std::move(operands), cores_);
  }

 private:
  Table<StepId, BoundStep> steps_;
  Cores& cores_;
  size_t scratch_bytes_ = 0;
};

class CpuProgram final : public BoundProgram {
 public:
  CpuProgram(Table<StepId, BoundStep> steps, Cores& cores) : steps_(std::move(steps)), cores_(cores) {}

  Table<StepId, int64_t> widths() const override {
    Table<StepId, int64_t> slices;
    slices.reserve(steps_.size());
    for (const BoundStep& step : steps_) slices.add(step.kernel.slices);
    return slices;
  }

  std::shared_ptr<BoundSchedule> place(Schedule schedule) && override {
    for (const StepId id : steps_.ids()) {
      const Step& step = schedule.program.steps[id];
      const Task& task = schedule.placement.tasks[id];
      BoundStep& bound = steps_[id];
      bound.operands.reserve(step.inputs.size() + step.outputs.size());
      for (const SlotId slot : step.inputs) bound.operands.push_back(address_of(schedule, slot));
      for (const SlotId slot : step.outputs) bound.operands.push_back(address_of(schedule, slot));
      bound.input_count = step.inputs.size();
      bound.cores = task.cores;
      bound.has_events = !task.waits.empty() || schedule.wiring.notifies[id] != kNoEvent;
      bound.has_peers =
          std::holds_alternative<SendForm>(step.form) || std::holds_alternative<ReceiveForm>(step.form);
    }
    return std::make_shared<CpuSchedule>(std::move(schedule), std::move(steps_), cores_);
  }

 private:
  Table<StepId, BoundStep> steps_;
  Cores& cores_;
};

}  // namespace

ValueId weight_id(const Program& program, ValueId value) {
  const std::optional<Tensor>& data = program.facts[value].data;
  if (!data || !program.graph->values.has(value)) return kNoValue;
  const std::optional<Tensor>& weight = program.graph->values[value].constant;
  return weight && weight->data() == data->data() ? value : kNoValue;
}

StepBinding::StepBinding(const Program& program, const Step& step, WeightCache& weights)
    : inputs_(step.inputs.size()), weight_ids_(step.inputs.size(), kNoValue) {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (step.inputs[index] == kNoSlot) continue;
    const Slot& slot = program.slots[step.inputs[index]];
    inputs_[index] = &program.facts[slot.value];
    weight_ids_[index] = weight_id(program, slot.tensor());
    if (inputs_[index]->data && slot.layout != Layout::kPlain) {
      relaid_.reserve(inputs_.size());
      inputs_[index] = &relaid_.emplace_back(Fact{inputs_[index]->type});
    }
  }
  outputs_.reserve(step.outputs.size());
  for (const SlotId slot : step.outputs)
    outputs_.push_back(slot == kNoSlot ? nullptr : &program.type_of(slot));
  binding_.emplace(program.node_of(step), Binding::Operands{inputs_, outputs_, weight_ids_}, step.form,
                   step.layout, &weights);
}

Result<Kernel> kernel_for(const Program& program, const Step& step, WeightCache& weights) {
  const StepBinding facts(program, step, weights);
  const Binding& binding = facts.binding();
  CUELIGHT_ASSIGN(Kernel kernel, make_kernel(binding));
  for (size_t index = 0; index < binding.input_count(); ++index) {
    if (facts.is_weight(index) && binding.constant(index) && !binding.has_packed(index))
      CUELIGHT_TRY(weights.note_plain(*binding.constant(index)));
  }
  return kernel;
}

Address address_of(const Schedule& schedule, SlotId slot) {
  if (slot == kNoSlot) return {};
  const Program& program = schedule.program;
  const BufferId id = program.buffer_of(slot);
  const Buffer& buffer = program.buffers[id];
  switch (buffer.home) {
    case Buffer::Home::kArena:
      return {kArenaBase, schedule.placement.offsets[id]};
    case Buffer::Home::kInput:
      return {kFirstInputBase + buffer.port};
    case Buffer::Home::kOutput:
      return {kFirstInputBase + static_cast<uint32_t>(program.graph->inputs.size()) + buffer.port};
    case Buffer::Home::kConstant:
      break;
  }
  return {.offset = reinterpret_cast<uintptr_t>(program.facts[buffer.value].data->data())};
}

Result<std::unique_ptr<BoundProgram>> bind_program(const Program& program, WeightCache& weights,
                                                   Cores& cores) {
  const ComputeScope scope;
  Table<StepId, BoundStep> steps;
  steps.reserve(program.steps.size());
  for (const StepId id : program.steps.ids()) {
    CUELIGHT_TRY(check_stop());
    Result<Kernel> kernel = kernel_for(program, program.steps[id], weights);
    if (!kernel) return within(program.describe(id), kernel.error());
    steps.add({std::move(*kernel)});
  }
  return std::make_unique<CpuProgram>(std::move(steps), cores);
}

}  // namespace cuelight::cpu
