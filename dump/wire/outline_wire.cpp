#include "cuelight/dump/report_wire.h"
#include "cuelight/dump/wire/fields.h"
#include "cuelight/runtime/plan/options.h"

namespace cuelight {
namespace {

void write_outline_type(wire::Outline::Type::Builder out, const TensorType& type) {
  out.setDtype(static_cast<uint8_t>(type.dtype));
  out.setShape({type.shape.data(), type.shape.size()});
}

void write_outline_step(wire::Outline::Step::Builder out, const StepInfo& step) {
  out.setName(to_wire(step.name));
  out.setKernel(to_wire(step.kernel));
  write_texts(out.initNodes(step.nodes.size()), step.nodes);
  write_texts(out.initInputs(step.inputs.size()), step.inputs);
  write_texts(out.initOutputs(step.outputs.size()), step.outputs);
  write_numbers(out.initAfter(step.after.size()), step.after);
  out.setStream(step.stream);
  out.setTask(step.task);
  out.setLaunch(step.launch);
  out.setCores(step.cores);
  out.setPart(step.part);
  out.setStage(step.stage);
  out.setDevice(to_wire(step.device));
  out.setExchange(step.exchange);
  out.setSentBytes(step.sent_bytes);
}

void write_outline_launch(wire::Outline::Launch::Builder out, const LaunchInfo& launch) {
  out.setScope(to_wire(launch.scope));
  write_numbers(out.initSteps(launch.steps.size()), launch.steps);
  write_numbers(out.initStreams(launch.streams.size()), launch.streams);
  out.setCores(launch.cores);
  out.setCut(to_wire(launch.cut));
  out.setCutDetail(to_wire(launch.cut_detail));
}

void write_outline_event(wire::Outline::Event::Builder out, const EventInfo& event) {
  out.setAfterStep(event.after_step);
  write_each(out.initWaits(event.waits.size()), event.waits, [](auto to, const EventInfo::Wait& wait) {
    to.setStep(wait.step);
    to.setInMemory(wait.in_memory);
  });
}

Result<TensorType> read_outline_type(wire::Outline::Type::Reader in) {
  const std::optional<DType> dtype = dtype_from_stored(in.getDtype());
  if (!dtype) return invalid("there is no element type {}", in.getDtype());
  TensorType type{*dtype, read_numbers<int64_t>(in.getShape())};
  CUELIGHT_TRY(check_limits(type));
  return type;
}

// What an outline's indices must stay below.
struct OutlineCounts {
  size_t steps = 0;
  size_t launches = 0;
  size_t streams = 0;
};

Result<StepInfo> read_outline_step(wire::Outline::Step::Reader in, const OutlineCounts& counts) {
  StepInfo step{.kernel = from_wire(in.getKernel()),
                .nodes = read_texts(in.getNodes()),
                .inputs = read_texts(in.getInputs()),
                .outputs = read_texts(in.getOutputs()),
                .stream = in.getStream(),
                .task = in.getTask(),
                .launch = in.getLaunch(),
                .cores = in.getCores(),
                .name = from_wire(in.getName()),
                .part = in.getPart(),
                .stage = in.getStage(),
                .device = from_wire(in.getDevice()),
                .exchange = in.getExchange(),
                .sent_bytes = in.getSentBytes()};
  CUELIGHT_ASSIGN(step.after, read_indices<size_t>(in.getAfter(), "step", counts.steps));
  CUELIGHT_TRY(check_index("stream", step.stream, counts.streams));
  CUELIGHT_TRY(check_index("task", step.task, counts.steps));
  CUELIGHT_TRY(check_index("launch", step.launch, counts.launches));
  return step;
}

Result<LaunchInfo> read_outline_launch(wire::Outline::Launch::Reader in, const OutlineCounts& counts) {
  LaunchInfo launch{.scope = from_wire(in.getScope()),
                    .cores = in.getCores(),
                    .cut = from_wire(in.getCut()),
                    .cut_detail = from_wire(in.getCutDetail())};
  CUELIGHT_ASSIGN(launch.steps, read_indices<size_t>(in.getSteps(), "step", counts.steps));
  CUELIGHT_ASSIGN(launch.streams, read_indices<size_t>(in.getStreams(), "stream", counts.streams));
  if (launch.steps.empty()) return invalid("a launch has no steps");
  return launch;
}

Result<EventInfo> read_outline_event(wire::Outline::Event::Reader in, const OutlineCounts& counts) {
  EventInfo event{in.getAfterStep()};
  CUELIGHT_TRY(check_index("step", event.after_step, counts.steps));
  for (const auto wait : in.getWaits()) {
    CUELIGHT_TRY(check_index("step", wait.getStep(), counts.steps));
    event.waits.push_back({wait.getStep(), wait.getInMemory()});
  }
  return event;
}

}  // namespace

void write_schedule_info(wire::Outline::Builder out, const ScheduleInfo& schedule) {
  write_each(out.initOutputTypes(schedule.output_types.size()), schedule.output_types, write_outline_type);
  write_each(out.initSteps(schedule.steps.size()), schedule.steps, write_outline_step);
  write_each(out.initLaunches(schedule.launches.size()), schedule.launches, write_outline_launch);
  write_each(out.initEvents(schedule.events.size()), schedule.events, write_outline_event);
  out.setStreams(schedule.streams);
  out.setReservedCores(schedule.reserved_cores);
  out.setWorkBytes(schedule.work_bytes);
}

Result<ScheduleInfo> read_schedule_info(wire::Outline::Reader in) {
  ScheduleInfo schedule{
      .streams = in.getStreams(), .reserved_cores = in.getReservedCores(), .work_bytes = in.getWorkBytes()};
  const auto steps = in.getSteps();
  const auto launches = in.getLaunches();
  const OutlineCounts counts{steps.size(), launches.size(), schedule.streams};
  // Readers make something for each stream, so a bare number must not stand for millions.
  if (counts.streams > std::max<size_t>(counts.steps, ScheduleOptions::kMaxStreams))
    return invalid("a schedule of {} steps cannot have {} streams", counts.steps, counts.streams);
  for (const auto type : in.getOutputTypes()) {
    CUELIGHT_ASSIGN(schedule.output_types.emplace_back(), read_outline_type(type));
  }
  for (const auto step : steps) {
    CUELIGHT_ASSIGN(schedule.steps.emplace_back(), read_outline_step(step, counts));
  }
  for (const auto launch : launches) {
    CUELIGHT_ASSIGN(schedule.launches.emplace_back(), read_outline_launch(launch, counts));
  }
  for (const auto event : in.getEvents()) {
    CUELIGHT_ASSIGN(schedule.events.emplace_back(), read_outline_event(event, counts));
  }
  return schedule;
}

}  // namespace cuelight
