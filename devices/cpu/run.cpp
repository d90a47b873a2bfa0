#include "cuelight/devices/cpu/run.h"

#include "cuelight/devices/cpu/compute_scope.h"
#include "cuelight/devices/cpu/cores.h"
#include "cuelight/devices/cpu/evaluate.h"
#include "cuelight/devices/cpu/first_fault.h"
#include "cuelight/devices/step_run.h"
#include "cuelight/runtime/tensor/scan.h"

namespace cuelight::cpu {
namespace {

std::vector<uintptr_t> base_addresses(const RunOperands& operands) {
  std::vector<uintptr_t> bases;
  bases.reserve(kFirstInputBase + operands.inputs.size() + operands.outputs.size());
  const auto add = [&](const void* data) { bases.push_back(reinterpret_cast<uintptr_t>(data)); };
  add(nullptr);
  add(operands.arena.memory.get());
  for (const std::optional<Tensor>& input : operands.inputs) add(input ? input->data() : nullptr);
  for (const Tensor& output : operands.outputs) add(output.data());
  return bases;
}

class CpuRun final : public StepRun, private StepMemory {
 public:
  CpuRun(const BoundSchedule& bound, const Table<StepId, BoundStep>& steps, RunOperands operands,
         Cores& cores)
      : StepRun(bound, operands),
        steps_(steps),
        bases_(base_addresses(operands)),
        cores_(cores),
        peers_(operands.peers) {}

  Status execute(LaunchId id, size_t begin, size_t end) override {
    const Launch& launch = schedule_.wiring.launches[id];
    const ComputeScope scope;
    Cores::Team team(cores_, launch.cores);
    const StopScope stop_scope(stop_);
    FirstFault fault;
    Job job{.slice = {.bases = bases_.data(), .fault = &fault}, .stop = &stop_};
    if (peers_) suspended_at_.reset();
    for (size_t index = begin; index < end; ++index) {
      const StepId step_id = launch.steps[index];
      const BoundStep& step = steps_[step_id];
      if (step.has_events) CUELIGHT_TRY(wait_for_events(launch, step_id));
      if (step.has_peers && !peers_are_ready(step_id)) [[unlikely]] {
        suspended_at_ = index;
        return {};
      }
      job.kernel = &step.kernel;
      job.slice.inputs = step.operands.data();
      job.slice.outputs = step.operands.data() + step.input_count;
      if (observer_) [[unlikely]]
        observer_->step_begins(step_id);
      team.run(job, step.cores);
      if (step.has_peers) [[unlikely]]
        CUELIGHT_TRY(exchange(step_id));
      if (fault.happened()) [[unlikely]]
        return failed(step_id, fault.message(), *this);
      if (is_stopped()) [[unlikely]]
        return stopped_in(launch, step_id);
      if (observer_) [[unlikely]]
        observer_->step_ended(step_id, *this, {});
      if (step.has_events) notify(launch, step_id);
    }
    return {};
  }

  std::optional<size_t> suspended_at() const override { return suspended_at_; }

 private:
  bool peers_are_ready(StepId step) const {
    const auto* receive = std::get_if<ReceiveForm>(&schedule_.program.steps[step].form);
    return !receive || peers_->await(*receive);
  }

  Status exchange(StepId id) const {
    const Step& step = schedule_.program.steps[id];
    if (const auto* send = std::get_if<SendForm>(&step.form))
      return peers_->send(*send, view(step.inputs[0]).bytes());
    return peers_->receive(std::get<ReceiveForm>(step.form), view(step.outputs[0]).mutable_data());
  }

  // As it lies in memory.
  Tensor view(SlotId slot) const {
    const Address address = address_of(schedule_, slot);
    return {schedule_.program.type_of(slot),
            reinterpret_cast<const void*>(bases_[address.base] + address.offset)};
  }

  Result<Tensor> read(SlotId slot) const override {
    const Tensor stored = view(slot);
    if (schedule_.program.slots[slot].layout == Layout::kPlain)
      return Tensor::copy_of(stored.type(), stored.bytes());
    return relaid_into(Layout::kPlain, stored);
  }

  bool has_non_finite(SlotId slot) const override {
    const Program& program = schedule_.program;
    return cuelight::has_non_finite(view(slot), program.facts[program.slots[slot].tensor()].type.dtype);
  }

  const Table<StepId, BoundStep>& steps_;
  std::vector<uintptr_t> bases_;
  Cores& cores_;
  Peers* peers_;
  std::optional<size_t> suspended_at_;  // A shard has one stream.
};

}  // namespace

std::unique_ptr<DeviceRun> make_run(const BoundSchedule& schedule, const Table<StepId, BoundStep>& steps,
                                    RunOperands operands, Cores& cores) {
  return std::make_unique<CpuRun>(schedule, steps, std::move(operands), cores);
}

}  // namespace cuelight::cpu
