#include "cuelight/dump/report_wire.h"
#include "cuelight/dump/wire/fields.h"

namespace cuelight {
namespace {

int64_t instant_to_wire(Instant time) { return std::chrono::nanoseconds(time.time_since_epoch()).count(); }

void write_report_operand(wire::Report::Operand::Builder out, const Operand& operand,
                          std::vector<Tensor>& payload) {
  out.setSlot(operand.slot);
  out.setValue(index_of(operand.value));
  out.setIsConstant(operand.is_constant);
  payload.push_back(operand.tensor);
}

void write_node_report(wire::Report::Node::Builder out, const NodeReport& report,
                       std::vector<Tensor>& payload) {
  out.setCause(static_cast<wire::Report::Node::Cause>(report.cause));
  out.setNode(index_of(report.node));
  if (!report.iteration.empty()) out.setIteration({report.iteration.data(), report.iteration.size()});
  if (report.place) {
    out.setHasPlace(true);
    out.setStream(report.place->stream);
    out.setTask(report.place->task);
  }
  const auto write = [&](auto to, const Operand& operand) { write_report_operand(to, operand, payload); };
  write_each(out.initInputs(report.inputs.size()), report.inputs, write);
  write_each(out.initOutputs(report.outputs.size()), report.outputs, write);
  write_each(out.initWatched(report.watched.size()), report.watched, write);
  out.setError(to_wire(report.error));
  out.setIsElementwise(report.is_elementwise);
  out.setWorker(to_wire(report.worker));
  out.setDevice(to_wire(report.device));
}

void write_step_time(wire::Report::StepTime::Builder out, const StepTime& time) {
  out.setStep(time.step);
  out.setNode(index_of(time.node));
  out.setStream(time.place.stream);
  out.setTask(time.place.task);
  out.setBegin(instant_to_wire(time.begin));
  out.setEnd(instant_to_wire(time.end));
}

// `earlier` is the first of the run's parts with the same schedule, unless that is this one.
void write_part_report(wire::Report::Part::Builder out, const PartReport& part,
                       std::optional<uint32_t> earlier, std::weak_ptr<const ScheduleInfo>& last_schedule) {
  out.setWorker(to_wire(part.worker));
  out.setBegin(instant_to_wire(part.begin));
  out.setEnd(instant_to_wire(part.end));
  if (part.stage) out.setStage(static_cast<int32_t>(*part.stage));
  if (!part.schedule) {
    out.getSchedule().setNone();
  } else if (earlier) {
    out.getSchedule().setEarlier(*earlier);
  } else if (last_schedule.lock() == part.schedule) {
    out.getSchedule().setSame();
  } else {
    write_schedule_info(out.getSchedule().initFresh(), *part.schedule);
    last_schedule = part.schedule;
  }
  write_each(out.initTimeline(part.timeline.size()), part.timeline, write_step_time);
  write_each(out.initSources(part.sources.size()), part.sources, [](auto to, PartReport::Source source) {
    to.setPart(source.part);
    to.setBytes(source.bytes);
  });
}

void write_run_record(wire::Report::Run::Builder out, const RunReport& report, std::vector<Tensor>& payload) {
  out.setIsRecorded(report.is_recorded);
  auto names = out.initInputs(report.inputs.size());
  for (unsigned index = 0; index < names.size(); ++index) {
    names.set(index, to_wire(report.inputs[index].name));
    payload.push_back(report.inputs[index].tensor);
  }
  write_numbers(out.initKnownInputs(report.known_inputs.size()), report.known_inputs);
  out.setOutputHashes({report.output_hashes.data(), report.output_hashes.size()});
  out.setLaunchOrder({report.launch_order.data(), report.launch_order.size()});
  write_each(out.initMessages(report.messages.size()), report.messages,
             write_delivery<wire::Report::Delivery>);
}

}  // namespace

std::vector<Tensor> ReportWriter::write(wire::Report::Builder out, const Report& report) {
  std::vector<Tensor> payload;
  out.setRun(std::visit([](const auto& any) { return any.run; }, report));
  if (const auto* input = std::get_if<InputReport>(&report)) {
    write_report_operand(out.initInputIsNotFinite(), input->input, payload);
  } else if (const auto* node = std::get_if<NodeReport>(&report)) {
    write_node_report(out.initNodeRan(), *node, payload);
  } else {
    const auto& run = std::get<RunReport>(report);
    auto ended = out.initRunEnded();
    write_status(ended, run.outcome);
    ended.setBegin(instant_to_wire(run.begin));
    ended.setEnd(instant_to_wire(run.end));
    auto parts = ended.initParts(run.parts.size());
    std::map<const ScheduleInfo*, uint32_t> firsts;
    for (uint32_t index = 0; index < parts.size(); ++index) {
      const auto [first, is_new] = firsts.emplace(run.parts[index].schedule.get(), index);
      write_part_report(parts[index], run.parts[index], is_new ? std::nullopt : std::optional(first->second),
                        last_schedule_);
    }
    write_run_record(ended, run, payload);
  }
  return payload;
}

}  // namespace cuelight
