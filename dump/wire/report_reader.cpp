#include <cstring>

#include "cuelight/dump/report_wire.h"
#include "cuelight/dump/wire/fields.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight {
namespace {

// 36 years, so that times can be shifted and subtracted within 64 bits.
constexpr int64_t kFarthestNanoseconds = int64_t{1} << 60;

template <class In, class Timed>
Status read_time_span(In in, Timed& timed) {
  for (const int64_t time : {in.getBegin(), in.getEnd()}) {
    if (time > kFarthestNanoseconds || time < -kFarthestNanoseconds)
      return invalid("a time of {} ns is out of range", time);
  }
  timed.begin = Instant(std::chrono::nanoseconds(in.getBegin()));
  timed.end = Instant(std::chrono::nanoseconds(in.getEnd()));
  return {};
}

Status check_payload_count(std::span<const Tensor> payload, size_t count) {
  if (payload.size() == count) return {};
  return invalid("it speaks of {} tensors, but came with {}", count, payload.size());
}

Operand read_report_operand(wire::Report::Operand::Reader in, const Tensor& tensor) {
  return {in.getSlot(), ValueId{in.getValue()}, tensor, in.getIsConstant()};
}

Result<InputReport> read_input_report(wire::Report::Operand::Reader in, std::span<const Tensor> payload,
                                      const Graph& graph) {
  CUELIGHT_TRY(check_payload_count(payload, 1));
  Operand input = read_report_operand(in, payload[0]);
  CUELIGHT_TRY(check_index("input", input.slot, graph.inputs.size()));
  if (graph.inputs[input.slot].value != input.value)
    return invalid("input {} is not value {}", input.slot, in.getValue());
  return InputReport{.input = std::move(input)};
}

// `values` are a node's inputs or its outputs.
Status check_operand_slots(const std::vector<Operand>& operands, const std::vector<ValueId>& values) {
  size_t next_slot = 0;
  for (const Operand& operand : operands) {
    CUELIGHT_TRY(check_index("slot", operand.slot, values.size()));
    if (operand.slot < next_slot) return invalid("slot {} is out of order", operand.slot);
    if (values[operand.slot] != operand.value)
      return invalid("slot {} does not hold value {}", operand.slot, index_of(operand.value));
    next_slot = operand.slot + 1;
  }
  return {};
}

// The overflow check then reads each input at the output's indices.
bool can_be_elementwise(const NodeReport& report, const Node& node) {
  const size_t omitted = std::ranges::count(node.inputs, kNoValue);
  return report.outputs.size() == 1 && report.inputs.size() + omitted == node.inputs.size() &&
         std::ranges::all_of(report.inputs, [&](const Operand& input) {
           return input.tensor.size() > 0 &&
                  broadcasts_to(input.tensor.shape(), report.outputs[0].tensor.shape());
         });
}

Result<NodeReport> read_node_report(wire::Report::Node::Reader in, std::span<const Tensor> payload,
                                    const Graph& graph) {
  NodeReport report{.node = NodeId{in.getNode()},
                    .iteration = read_numbers<int64_t>(in.getIteration()),
                    .error = from_wire(in.getError()),
                    .is_elementwise = in.getIsElementwise(),
                    .worker = from_wire(in.getWorker()),
                    .device = from_wire(in.getDevice())};
  CUELIGHT_ASSIGN(report.cause, read_choice(in.getCause(), "cause", NodeReport::Cause::kFailed));
  CUELIGHT_TRY(check_index("node", in.getNode(), graph.nodes.size()));
  if (in.getHasPlace()) report.place = {in.getStream(), in.getTask()};

  const std::array lists{std::pair(in.getInputs(), &report.inputs),
                         std::pair(in.getOutputs(), &report.outputs),
                         std::pair(in.getWatched(), &report.watched)};
  size_t count = 0;
  for (const auto& [list, operands] : lists) count += list.size();
  CUELIGHT_TRY(check_payload_count(payload, count));
  auto tensor = payload.begin();
  for (const auto& [list, operands] : lists) {
    for (const auto operand : list) {
      CUELIGHT_TRY(check_index("value", operand.getValue(), graph.values.size()));
      operands->push_back(read_report_operand(operand, *tensor++));
    }
  }

  const Node& node = graph.nodes[report.node];
  CUELIGHT_TRY(check_operand_slots(report.inputs, node.inputs));
  CUELIGHT_TRY(check_operand_slots(report.outputs, node.outputs));
  if (report.is_elementwise && !can_be_elementwise(report, node))
    return invalid("the operands of {} are not those of an elementwise node", describe(node));
  return report;
}

Status read_part_timeline(capnp::List<wire::Report::StepTime>::Reader in, const Graph& graph,
                          PartReport& part) {
  const size_t steps = part.schedule ? part.schedule->steps.size() : 0;
  part.timeline.reserve(std::min<size_t>(in.size(), steps));
  for (const auto from : in) {
    StepTime time{from.getStep(), NodeId{from.getNode()}, {from.getStream(), from.getTask()}};
    CUELIGHT_TRY(check_index("step", time.step, steps));
    if (!part.timeline.empty() && time.step <= part.timeline.back().step)
      return invalid("step {} is out of order", time.step);
    if (time.node != kNoNode) CUELIGHT_TRY(check_index("node", from.getNode(), graph.nodes.size()));
    CUELIGHT_TRY(check_index("stream", time.place.stream, part.schedule->streams));
    CUELIGHT_TRY(check_index("task", time.place.task, steps));
    CUELIGHT_TRY(read_time_span(from, time));
    part.timeline.push_back(time);
  }
  return {};
}

Result<PartReport> read_part_report(wire::Report::Part::Reader in, std::span<const PartReport> earlier,
                                    const Graph& graph, std::shared_ptr<const ScheduleInfo>& last_schedule) {
  PartReport part{.worker = from_wire(in.getWorker())};
  CUELIGHT_TRY(read_time_span(in, part));
  if (in.getStage() >= 0) part.stage = in.getStage();
  const auto schedule = in.getSchedule();
  if (schedule.isFresh()) {
    CUELIGHT_ASSIGN(ScheduleInfo fresh, read_schedule_info(schedule.getFresh()));
    part.schedule = last_schedule = std::make_shared<const ScheduleInfo>(std::move(fresh));
  } else if (schedule.isEarlier()) {
    CUELIGHT_TRY(check_index("earlier part", schedule.getEarlier(), earlier.size()));
    part.schedule = earlier[schedule.getEarlier()].schedule;
  } else if (!schedule.isNone()) {
    if (!schedule.isSame() || !last_schedule) return invalid("it relies on a schedule that has not come");
    part.schedule = last_schedule;
  }
  CUELIGHT_TRY(read_part_timeline(in.getTimeline(), graph, part));
  for (const auto source : in.getSources()) {
    CUELIGHT_TRY(check_index("earlier part", source.getPart(), earlier.size()));
    part.sources.push_back({source.getPart(), source.getBytes()});
  }
  return part;
}

// A copy, as the report outlives the message.
Result<Frame> read_delivered_frame(capnp::Data::Reader bytes) {
  if (bytes.size() % sizeof(uint64_t) != 0) return invalid("a frame of {} bytes is not whole", bytes.size());
  if (bytes.size() == 0) return Frame();
  const size_t count = bytes.size() / sizeof(uint64_t);
  std::shared_ptr<uint64_t[]> words = std::make_shared<uint64_t[]>(count);
  std::memcpy(words.get(), bytes.begin(), bytes.size());
  return Frame(std::move(words), count);
}

Status read_run_record(wire::Report::Run::Reader in, std::span<const Tensor> payload, RunReport& report) {
  report.is_recorded = in.getIsRecorded();
  const auto names = in.getInputs();
  CUELIGHT_TRY(check_payload_count(payload, names.size()));
  for (unsigned index = 0; index < names.size(); ++index)
    report.inputs.push_back({from_wire(names[index]), payload[index]});
  report.known_inputs = read_numbers<bool>(in.getKnownInputs());
  if (!report.known_inputs.empty() && report.known_inputs.size() != names.size())
    return invalid("it has {} inputs, but says of {} whether they were known", names.size(),
                   report.known_inputs.size());
  report.output_hashes = read_numbers<uint64_t>(in.getOutputHashes());
  report.launch_order = read_numbers<uint32_t>(in.getLaunchOrder());
  for (const auto delivery : in.getMessages()) {
    CUELIGHT_ASSIGN(Frame frame, read_delivered_frame(delivery.getFrame()));
    report.messages.push_back({from_wire(delivery.getActor()), std::move(frame)});
  }
  return {};
}

Result<RunReport> read_run_report(wire::Report::Run::Reader in, std::span<const Tensor> payload,
                                  const Graph& graph, std::shared_ptr<const ScheduleInfo>& last_schedule) {
  RunReport report{.outcome = read_status(in)};
  CUELIGHT_TRY(read_time_span(in, report));
  for (const auto from : in.getParts()) {
    CUELIGHT_ASSIGN(PartReport part, read_part_report(from, report.parts, graph, last_schedule));
    report.parts.push_back(std::move(part));
  }
  CUELIGHT_TRY(read_run_record(in, payload, report));
  return report;
}

}  // namespace

Result<Report> ReportReader::read(wire::Report::Reader in, std::span<const Tensor> payload,
                                  const Graph& graph) {
  // A report that is refused may have held a new schedule, so the old one is kept only after a good one.
  std::shared_ptr<const ScheduleInfo> schedule = std::exchange(last_schedule_, nullptr);
  Result<Report> report = invalid("it is of an unknown kind");
  // tl::expected 1.0 leaks a default value when it converts from another expected.
  const auto as_report = [](auto kind) { return Report(std::move(kind)); };
  if (in.isInputIsNotFinite())
    report = read_input_report(in.getInputIsNotFinite(), payload, graph).map(as_report);
  if (in.isNodeRan()) report = read_node_report(in.getNodeRan(), payload, graph).map(as_report);
  if (in.isRunEnded()) report = read_run_report(in.getRunEnded(), payload, graph, schedule).map(as_report);
  if (!report) return within(fmt::format("a report of run {} is wrong", in.getRun()), report.error());
  std::visit([&](auto& any) { any.run = in.getRun(); }, *report);
  last_schedule_ = std::move(schedule);
  return report;
}

}  // namespace cuelight
