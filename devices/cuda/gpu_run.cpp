#include "cuelight/devices/cuda/gpu_run.h"

#include "cuelight/devices/cpu/compute_scope.h"
#include "cuelight/devices/cpu/evaluate.h"
#include "cuelight/devices/cpu/first_fault.h"
#include "cuelight/devices/step_run.h"
#include "cuelight/runtime/ops/indexing/gather_scatter.h"
#include "cuelight/runtime/tensor/narrow_floats.h"
#include "cuelight/runtime/tensor/scan.h"

namespace cuelight::cuda {
namespace {

// An event's flag is set once the event is queued, and the GPU orders the rest. Each launch ends with its
// queue empty, so a run that has ended has nothing in flight.
class GpuRun final : public StepRun {
 public:
  GpuRun(const GpuSchedule& bound, RunOperands operands)
      : StepRun(bound, operands),
        bound_(bound),
        program_(bound.schedule().program),
        gpu_(*bound.context.gpu),
        inputs_(operands.inputs),
        outputs_(operands.outputs),
        bases_{0, reinterpret_cast<uintptr_t>(operands.arena.memory.get())} {}

  Status execute(LaunchId id, size_t begin, size_t end) override {
    const Launch& launch = schedule_.wiring.launches[id];
    std::call_once(prepared_, [&] { preparation_ = prepare(launch.streams.front()); });
    if (!resources_) return preparation_;
    const LaunchQueue current(*this, launch);
    const std::span<const StepId> steps = std::span(launch.steps).subspan(begin, end - begin);
    Status status = preparation_;
    if (status) status = enqueue_launch(current, id, steps);
    // Also after a failure, as the arena goes to another run.
    if (const Status synchronized = synchronize(current);
        status || (!synchronized && status.error().kind == ErrorKind::kCancelled))
      status = synchronized;
    if (status) copy_outputs(steps);
    return status;
  }

 private:
  // One launch's queue, and the run's tensors between two of its steps.
  class LaunchQueue final : public StepMemory {
   public:
    LaunchQueue(const GpuRun& run, const Launch& launch)
        : launch(launch),
          queue(*run.resources_->queues[index_of(launch.streams.front())]),
          findings(*reinterpret_cast<Findings*>(pointer_to(findings_of(launch.streams.front()), run.bases_))),
          run_(run) {}

    Result<Tensor> read(SlotId slot) const override {
      const TensorType& type = run_.program_.type_of(slot);
      CUELIGHT_ASSIGN(Tensor copy, Tensor::allocate(type));
      if (const std::optional<Tensor> near = run_.on_host(slot)) {
        std::ranges::copy(near->bytes(), copy.mutable_data());
      } else {
        CUELIGHT_TRY(run_.gpu_.copy_now(copy.mutable_data(), run_.at(kArena, run_.program_.buffer_of(slot)),
                                        type.byte_size()));
      }
      return run_.program_.slots[slot].layout == Layout::kPlain ? copy
                                                                : cpu::relaid_into(Layout::kPlain, copy);
    }

    // If the GPU fails, the read that follows a hit says so.
    bool has_non_finite(SlotId slot) const override {
      const Program& program = run_.program_;
      const TensorType& type = program.type_of(slot);
      const DType own_type = program.facts[program.slots[slot].tensor()].type.dtype;
      if (const std::optional<Tensor> near = run_.on_host(slot))
        return cuelight::has_non_finite(*near, own_type);
      if (!is_floating(type.dtype)) return false;
      if (is_narrow_float(type.dtype)) {  // The GPU only moves these, and has no scan for them.
        const Result<Tensor> copy = read(slot);
        return !copy || cuelight::has_non_finite(*copy, own_type);
      }
      findings.has_non_finite = 0;
      const FindNonFinite scan{static_cast<int>(size_of(type.dtype)), type.size(),
                               least_non_finite_bits(type.dtype, own_type)};
      const Status launched = queue.launch(scan, {{&findings, run_.at(kArena, program.buffer_of(slot))}});
      return !queue.finish() || !launched || findings.has_non_finite != 0;
    }

    const Launch& launch;
    GpuQueue& queue;
    Findings& findings;

   private:
    const GpuRun& run_;
  };

  std::byte* at(Base base, BufferId buffer) const {
    return pointer_to({base, bound_.offsets[buffer]}, bases_);
  }

  // Empty if only the GPU has it.
  std::optional<Tensor> on_host(SlotId slot) const {
    const BufferId id = program_.buffer_of(slot);
    const Buffer& buffer = program_.buffers[id];
    const TensorType& type = program_.type_of(slot);
    if (buffer.home == Buffer::Home::kConstant)
      return Tensor(type, program_.facts[buffer.value].data->data());
    const bool is_pinned =
        buffer.home == Buffer::Home::kInput ? inputs_[buffer.port]->is_on_host() : !bound_.sides[id].gpu;
    if (buffer.bytes == 0) return Tensor(type, nullptr);
    return is_pinned ? std::optional(Tensor(type, at(kPinned, id))) : std::nullopt;
  }

  Status transfer(GpuQueue& queue, BufferId buffer, Base to) const {
    return queue.copy(at(to, buffer), at(to == kArena ? kPinned : kArena, buffer),
                      program_.buffers[buffer].bytes);
  }

  // By the first launch to begin. The other streams' queues wait for its copies.
  Status prepare(StreamId first) {
    const size_t streams = schedule_.placement.stream_count;
    CUELIGHT_ASSIGN(resources_, bound_.context.resource_pool->take(
                                    {streams, schedule_.wiring.events.size() + 1, bound_.pinned_bytes}));
    bases_[kPinned] = reinterpret_cast<uintptr_t>(resources_->pinned.get());
    std::fill_n(reinterpret_cast<Findings*>(resources_->pinned.get()), streams, Findings{});
    GpuQueue& queue = *resources_->queues[index_of(first)];
    for (const BufferId buffer : bound_.inputs) CUELIGHT_TRY(upload_input(queue, buffer));
    if (streams == 1) return {};
    GpuEvent& taken = *resources_->events[schedule_.wiring.events.size()];
    CUELIGHT_TRY(queue.signal(taken));
    for (size_t other = 0; other < streams; ++other) CUELIGHT_TRY(resources_->queues[other]->await(taken));
    return {};
  }

  // One that is on the GPU is copied too, so that graphs can keep their addresses.
  Status upload_input(GpuQueue& queue, BufferId buffer) const {
    const Tensor& input = *inputs_[program_.buffers[buffer].port];
    if (input.is_on_host()) {
      std::ranges::copy(input.bytes(), at(kPinned, buffer));
      return bound_.sides[buffer].gpu ? transfer(queue, buffer, kArena) : Status();
    }
    CUELIGHT_TRY(queue.copy(at(kArena, buffer), input.data(), input.bytes().size()));
    return bound_.sides[buffer].cpu ? transfer(queue, buffer, kPinned) : Status();
  }

  Status enqueue_launch(const LaunchQueue& current, LaunchId id, std::span<const StepId> steps) {
    if (observer_ || steps.size() < current.launch.steps.size()) {
      for (const StepId& step : steps) CUELIGHT_TRY(enqueue_batch(current, StepBatch({&step, 1}, true)));
    } else {
      for (const StepBatch& batch : bound_.batches[index_of(id)]) CUELIGHT_TRY(enqueue_batch(current, batch));
    }
    for (const StepId step : steps) {
      for (const BufferId buffer : bound_.steps[step].outputs)
        CUELIGHT_TRY(download_output(current.queue, buffer));
    }
    return {};
  }

  Status enqueue_batch(const LaunchQueue& current, const StepBatch& batch) {
    const StepId first = batch.steps.front();
    const StepId last = batch.steps.back();
    CUELIGHT_TRY(wait_for_events(current.launch, first));
    for (const StepId awaited : schedule_.placement.tasks[first].waits)
      CUELIGHT_TRY(current.queue.await(*resources_->events[index_of(schedule_.wiring.notifies[awaited])]));
    if (observer_) observer_->step_begins(first);
    if (bound_.steps[first].on_cpu) CUELIGHT_TRY(compute_on_cpu(current, first));
    if (is_stopped()) return stopped_in(current.launch, first);
    CUELIGHT_TRY(batch.start(current.queue, bases_[kArena], resources_->id,
                             [&] { return enqueue_steps(current.queue, batch); }));
    if (batch.is_awaited) CUELIGHT_TRY(synchronize(current));
    if (is_stopped()) return stopped_in(current.launch, last);
    if (observer_) observer_->step_ended(last, current, {});
    if (const EventId event = schedule_.wiring.notifies[last]; event != kNoEvent)
      CUELIGHT_TRY(current.queue.signal(*resources_->events[index_of(event)]));
    notify(current.launch, last);
    return {};
  }

  Status enqueue_steps(GpuQueue& queue, const StepBatch& batch) const {
    auto chain = batch.chains.begin();
    for (size_t index = 0; index < batch.steps.size(); ++index) {
      std::span<const BoundStep::Item> items = bound_.steps[batch.steps[index]].items;
      if (chain != batch.chains.end() && chain->first == index) {
        items = {&chain->item, 1};
        index += chain++->count - 1;
      }
      for (const BoundStep::Item& item : items) CUELIGHT_TRY(enqueue_item(queue, item));
      const BoundStep& last = bound_.steps[batch.steps[index]];
      for (const BufferId buffer : last.crossings)
        CUELIGHT_TRY(transfer(queue, buffer, last.on_cpu ? kArena : kPinned));
    }
    return {};
  }

  Status enqueue_item(GpuQueue& queue, const BoundStep::Item& item) const {
    Operands operands;
    for (int index = 0; index < kMostOperands; ++index)
      operands.at[index] = pointer_to(item.operands[index], bases_);
    const auto* kernel = std::get_if<Kernel>(&item.work);
    return kernel ? queue.launch(*kernel, operands) : queue.call(*std::get<1>(item.work), operands);
  }

  Status compute_on_cpu(const LaunchQueue& current, StepId id) {
    CUELIGHT_TRY(synchronize(current));
    const cpu::BoundStep& step = *bound_.steps[id].on_cpu;
    const cpu::ComputeScope scope;
    const cpu::StopScope stop_scope(stop_);
    cpu::FirstFault fault;
    const cpu::Job job{.kernel = &step.kernel,
                       .slice = {.bases = bases_.data(),
                                 .inputs = step.operands.data(),
                                 .outputs = step.operands.data() + step.input_count,
                                 .fault = &fault},
                       .stop = &stop_};
    cpu::Cores::Team(*bound_.context.cores, step.cores).run(job, step.cores);
    return fault.happened() ? failed(id, fault.message(), current) : Status();
  }

  // Waits for all that is queued, and tells of its first fault, once.
  Status synchronize(const LaunchQueue& current) const {
    CUELIGHT_TRY(current.queue.finish());
    if (std::exchange(current.findings.has_bad_index, 0) == 0) return {};
    const auto [step, index, position, axis, size] = current.findings.first;
    return failed(static_cast<StepId>(step), index_out_of_range(index, position, axis, size), current);
  }

  Status download_output(GpuQueue& queue, BufferId buffer) const {
    Tensor& output = outputs_[program_.buffers[buffer].port];
    const GpuSchedule::Sides sides = bound_.sides[buffer];
    if (!output.is_on_host())
      return queue.copy(output.mutable_data(), at(sides.gpu ? kArena : kPinned, buffer),
                        output.bytes().size());
    return sides.cpu ? Status() : transfer(queue, buffer, kPinned);
  }

  void copy_outputs(std::span<const StepId> steps) const {
    for (const StepId step : steps) {
      for (const BufferId buffer : bound_.steps[step].outputs) {
        Tensor& output = outputs_[program_.buffers[buffer].port];
        if (output.is_on_host())
          std::copy_n(at(kPinned, buffer), output.bytes().size(), output.mutable_data());
      }
    }
  }

  const GpuSchedule& bound_;
  const Program& program_;
  Gpu& gpu_;
  std::span<const std::optional<Tensor>> inputs_;
  std::span<Tensor> outputs_;
  Bases bases_;
  std::once_flag prepared_;
  Status preparation_;
  std::shared_ptr<RunResources> resources_;
};

}  // namespace

std::unique_ptr<DeviceRun> make_gpu_run(const GpuSchedule& schedule, RunOperands operands) {
  return std::make_unique<GpuRun>(schedule, std::move(operands));
}

}  // namespace cuelight::cuda
