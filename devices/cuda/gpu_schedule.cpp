#include "cuelight/devices/cuda/gpu_schedule.h"

#include "cuelight/devices/cuda/gpu_run.h"

namespace cuelight::cuda {

GpuSchedule::GpuSchedule(Schedule own, Table<StepId, UnplacedStep> unplaced, const GpuContext& context)
    : BoundSchedule(std::move(own)), context(context) {
  const Program& program = schedule().program;
  lay_out(unplaced);
  steps.reserve(unplaced.size());
  for (const StepId id : unplaced.ids()) {
    auto* work = std::get_if<GpuWork>(&unplaced[id]);
    BoundStep step = work ? place_on_gpu(id, std::move(*work))
                          : place_on_cpu(id, std::get<cpu::Kernel>(std::move(unplaced[id])));
    program.for_each_buffer(program.steps[id].outputs, [&](BufferId buffer) {
      if (program.buffers[buffer].bytes == 0) return;
      if (sides[buffer].gpu && sides[buffer].cpu) step.crossings.push_back(buffer);
      if (program.buffers[buffer].home == Buffer::Home::kOutput) step.outputs.push_back(buffer);
    });
    steps.add(std::move(step));
  }
  const ChainFinder chains(program, steps);
  for (const LaunchId launch : schedule().wiring.launches.ids())
    batches.push_back(cut_into_batches(schedule(), launch, steps, chains));
}

// The findings; the model's inputs and outputs; the compiler's arena; each stream's scratch. The pinned block
// ends with the last that the host needs.
void GpuSchedule::lay_out(const Table<StepId, UnplacedStep>& unplaced) {
  const Program& program = schedule().program;
  const Placement& placement = schedule().placement;
  sides = Table<BufferId, Sides>(program.buffers.size());
  for (const StepId id : unplaced.ids()) {
    const auto* work = std::get_if<GpuWork>(&unplaced[id]);
    if (work) scratch_bytes_ = std::max(scratch_bytes_, work->scratch_bytes);
    const auto note = [&](BufferId buffer) { (work ? sides[buffer].gpu : sides[buffer].cpu) = true; };
    program.for_each_buffer(program.steps[id].inputs, note);
    program.for_each_buffer(program.steps[id].outputs, note);
  }

  const auto take = [this](size_t bytes) {
    return std::exchange(arena_bytes_, arena_bytes_ + gpu_aligned(bytes));
  };
  take(placement.stream_count * sizeof(Findings));
  offsets = Table<BufferId, uint64_t>(program.buffers.size());
  for (const BufferId id : program.buffers.ids()) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.home == Buffer::Home::kInput && buffer.bytes > 0) inputs.push_back(id);
    if (buffer.home == Buffer::Home::kInput || buffer.home == Buffer::Home::kOutput)
      offsets[id] = take(buffer.bytes);
  }
  const size_t start = pinned_bytes = take(placement.arena_bytes);
  for (const BufferId id : program.buffers.ids()) {
    if (program.buffers[id].home != Buffer::Home::kArena) continue;
    offsets[id] = start + placement.offsets[id];
    if (sides[id].cpu) pinned_bytes = std::max<size_t>(pinned_bytes, offsets[id] + program.buffers[id].bytes);
  }
  first_scratch_ = take(placement.stream_count * scratch_bytes_);
}

BoundStep GpuSchedule::place_on_gpu(StepId id, GpuWork work) const {
  const Program& program = schedule().program;
  const Step& step = program.steps[id];
  // A launch is on the queue of its first stream, which has no other launch meanwhile.
  const StreamId stream = schedule().wiring.launches[schedule().placement.tasks[id].launch].streams.front();
  const auto address_of = [&](const Place& place) -> Address {
    switch (place.kind) {
      case Place::Kind::kInput:
        return {kArena, offsets[program.buffer_of(step.inputs[place.index])] + place.offset};
      case Place::Kind::kOutput:
        return {kArena, offsets[program.buffer_of(step.outputs[place.index])] + place.offset};
      case Place::Kind::kScratch:
        return {kArena, first_scratch_ + index_of(stream) * scratch_bytes_ + place.offset};
      case Place::Kind::kFindings:
        return findings_of(stream);
      default:
        return {kNoBase, place.offset};
    }
  };
  BoundStep bound{.weights = std::move(work.weights)};
  bound.items.reserve(work.items.size());
  for (GpuWork::Item& item : work.items) {
    bound.checks_indices |= item.places[0].kind == Place::Kind::kFindings;
    bound.items.push_back({std::move(item.work)});
    std::ranges::transform(item.places, bound.items.back().operands.begin(), address_of);
  }
  return bound;
}

BoundStep GpuSchedule::place_on_cpu(StepId id, cpu::Kernel kernel) const {
  const Program& program = schedule().program;
  const Step& step = program.steps[id];
  cpu::BoundStep bound{.kernel = std::move(kernel),
                       .input_count = step.inputs.size(),
                       .cores = schedule().placement.tasks[id].cores};
  for (const std::vector<SlotId>* slots : {&step.inputs, &step.outputs}) {
    for (const SlotId slot : *slots) {
      const Address own = cpu::address_of(schedule(), slot);
      bound.operands.push_back(own.base == kNoBase ? own
                                                   : Address{kPinned, offsets[program.buffer_of(slot)]});
    }
  }
  return {.on_cpu = std::move(bound)};
}

std::unique_ptr<DeviceRun> GpuSchedule::begin_run(RunOperands operands) const {
  return make_gpu_run(*this, std::move(operands));
}

}  // namespace cuelight::cuda
