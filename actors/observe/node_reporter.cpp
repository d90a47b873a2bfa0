#include "cuelight/actors/observe/node_reporter.h"

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/maps.h"
#include "cuelight/runtime/tensor/scan.h"
#include "cuelight/runtime/tensor/tensor_list.h"

namespace cuelight {
namespace {

bool covers_run(const Interest& interest, uint64_t run) {
  return interest.runs.empty() || std::ranges::any_of(interest.runs, [&](const auto& range) {
           return range.first <= run && run <= range.last;
         });
}

// A view only shows what a weight holds, and may be as large.
bool folds_to_non_finite(const Program& program) {
  return std::ranges::any_of(program.graph->nodes, [&](const Node& node) {
    return std::ranges::any_of(node.outputs, [&](ValueId output) {
      if (output == kNoValue) return false;
      const std::optional<Tensor>& data = program.facts[output].data;
      return data && is_floating(data->dtype()) && !rule_of(node).is_view &&
             has_non_finite(*data, data->dtype());
    });
  });
}

// What cannot be read or computed for a subscriber is that subscriber's failure, not the run's. A cancel
// only ends its reports.
void note_failure(ReportChannel& channel, const Status& status) {
  if (!status && status.error().kind != ErrorKind::kCancelled)
    channel.fail(within("a tensor could not be observed", status.error()).value());
}

Result<Tensor> copy_in_own_type(const Tensor& value, const Evaluate& evaluate) {
  CUELIGHT_ASSIGN(const Tensor own, cast_value(value, rounded, evaluate));
  return own.data() == value.data() ? Tensor::copy_of(own.type(), own.bytes()) : own;
}

// Every slot where `wanted` is null.
Result<std::vector<Operand>> operands_from(const Graph& graph, std::span<const ValueId> values,
                                           const StageValues& data, const std::vector<bool>* wanted,
                                           const Evaluate& evaluate) {
  std::vector<Operand> found;
  for (size_t slot = 0; slot < std::min(values.size(), data.size()); ++slot) {
    if (values[slot] == kNoValue || (wanted && (slot >= wanted->size() || !(*wanted)[slot]))) continue;
    CUELIGHT_ASSIGN(Tensor tensor, data[slot].packed());
    CUELIGHT_ASSIGN(tensor, copy_in_own_type(tensor, evaluate));
    found.push_back({slot, values[slot], std::move(tensor), graph.values[values[slot]].constant.has_value()});
  }
  return found;
}

}  // namespace

Result<std::optional<Tensor>> copy_if_not_finite(const Tensor& value, const Evaluate& evaluate) {
  CUELIGHT_ASSIGN(const std::vector<Tensor> tensors, tensors_in(value));
  for (const Tensor& tensor : tensors) {
    if (has_non_finite(tensor, tensor.dtype())) return copy_in_own_type(tensor, evaluate);
  }
  return std::nullopt;
}

ValueId StagePass::own(ValueId value) const {
  if (!stage) return value;
  const auto found = std::ranges::find(stage->whole_values, value);
  return found == stage->whole_values.end() ? kNoValue
                                            : static_cast<ValueId>(found - stage->whole_values.begin());
}

void report_node_between_stages(RunId run, const RunSubscribers& subscribers, const Graph& graph, NodeId id,
                                Iteration iteration, const StageValues& inputs,
                                const Result<StageValues>& outputs, const Evaluate& evaluate,
                                const std::stop_token& cancel) {
  const Node& node = graph.nodes[id];
  const auto report_node = [&](const RunSubscriber& subscriber) -> Status {
    const Interest& interest = subscriber.channel->interest();
    const auto wanted_node = interest.nodes.find(id);
    if (outputs ? wanted_node == interest.nodes.end() || !covers_run(interest, subscriber.run)
                : !interest.failures)
      return {};
    NodeReport report{.run = subscriber.run,
                      .node = id,
                      .iteration = {iteration.begin(), iteration.end()},
                      .device = "cpu"};
    CUELIGHT_ASSIGN(report.inputs, operands_from(graph, node.inputs, inputs,
                                                 outputs ? &wanted_node->second.inputs : nullptr, evaluate));
    if (outputs) {
      CUELIGHT_ASSIGN(report.outputs,
                      operands_from(graph, node.outputs, *outputs, &wanted_node->second.outputs, evaluate));
    } else {
      report.cause = NodeReport::Cause::kFailed;
      report.error = outputs.error().message;
    }
    subscriber.channel->send(run, std::move(report), cancel);
    return {};
  };
  // A node may bring in what is not finite from a weight, or make it, as a cast from strings can.
  const auto report_non_finite = [&](const RunSubscriber& subscriber) -> Status {
    const auto is_suspect = [&](ValueId value) {
      const Tensor* weight =
          value != kNoValue && graph.values[value].constant ? &*graph.values[value].constant : nullptr;
      return weight && has_non_finite(*weight, weight->dtype());
    };
    const auto is_faulty = [](const StageValue& output) {
      const Result<Tensor> tensor = output.tensor({});
      return tensor && is_floating(tensor->dtype()) && has_non_finite(*tensor, tensor->dtype());
    };
    const bool computes = !rule_of(node).is_interpreted && node.op != "Identity";
    if (!node.bodies.empty() || (std::ranges::none_of(node.inputs, is_suspect) &&
                                 !(computes && std::ranges::any_of(*outputs, is_faulty))))
      return {};
    NodeReport report{
        NodeReport::Cause::kNonFinite, subscriber.run, id, {iteration.begin(), iteration.end()}};
    report.device = "cpu";
    CUELIGHT_ASSIGN(report.inputs, operands_from(graph, node.inputs, inputs, nullptr, evaluate));
    CUELIGHT_ASSIGN(report.outputs, operands_from(graph, node.outputs, *outputs, nullptr, evaluate));
    for (Operand& input : report.inputs) {
      if (input.tensor.dtype() != DType::kMaps) continue;
      CUELIGHT_ASSIGN(const Maps maps, unpack_maps(input.tensor));
      input.tensor = maps.values;
    }
    std::erase_if(report.inputs, [](const Operand& input) {
      return !is_element_type(input.tensor.dtype()) || input.tensor.dtype() == DType::kString;
    });
    for (Operand& output : report.outputs) {
      CUELIGHT_ASSIGN(const std::optional<Tensor> element, copy_if_not_finite(output.tensor, evaluate));
      output.tensor = element.value_or(Tensor());
    }
    subscriber.channel->send(run, std::move(report), cancel);
    return {};
  };
  for (const RunSubscriber& subscriber : subscribers) {
    if (subscriber.channel->has_failed()) continue;
    note_failure(*subscriber.channel, report_node(subscriber));
    if (outputs && subscriber.channel->interest().scan != Interest::Scan::kNone)
      note_failure(*subscriber.channel, report_non_finite(subscriber));
  }
}

struct NodeReporter::StepContext {
  StepId step;
  Probe probe;
  std::optional<TaskPlace> place;
  std::string device;
};

NodeReporter::NodeReporter(RunId run, const RunSubscribers& subscribers, const BoundSchedule& bound,
                           const Feeds& inputs, const Evaluate& evaluate, Probe::WholeWeight whole_weight,
                           std::stop_token cancel, StagePass pass)
    : run_(run),
      bound_(bound),
      program_(bound.schedule().program),
      inputs_(inputs),
      evaluate_(evaluate),
      whole_weight_(std::move(whole_weight)),
      cancel_(std::move(cancel)),
      pass_(pass) {
  for (const auto& [channel, number] : subscribers) {
    const Interest& interest = channel->interest();
    const Recipient& recipient = recipients_.emplace_back(
        Recipient{*channel, number, !interest.nodes.empty() && covers_run(interest, number)});
    scans_ |= interest.scan != Interest::Scan::kNone;
    const auto watches = [](const auto& entry) { return !entry.second.watched.empty(); };
    if (recipient.wants_nodes && !live_slots_ && std::ranges::any_of(interest.nodes, watches))
      live_slots_.emplace(bound.schedule());
  }
}

NodeReporter::StepContext NodeReporter::context_of(StepId step, const StepMemory* memory) {
  std::call_once(nodes_by_step_made_, [this] { nodes_by_step_.emplace(program_); });
  StepContext context{step, {program_, *nodes_by_step_, inputs_, evaluate_, whole_weight_, step, memory}};
  if (step == kNoStep) return context;
  const Schedule& schedule = bound_.schedule();
  context.place = {index_of(schedule.placement.tasks[step].stream), schedule.wiring.task_index[step]};
  context.device = bound_.device_of(step);
  return context;
}

void NodeReporter::send(const Recipient& recipient, NodeReport report) const {
  report.node = pass_.whole(report.node);
  report.iteration.assign(pass_.iteration.begin(), pass_.iteration.end());
  for (std::vector<Operand>* operands : {&report.inputs, &report.outputs, &report.watched}) {
    for (Operand& operand : *operands) operand.value = pass_.whole(operand.value);
  }
  recipient.channel.send(run_, std::move(report), cancel_);
}

bool NodeReporter::report_start(bool has_bad_input) {
  const bool is_hit = has_bad_input || (scans_ && folds_to_non_finite(program_));
  if (has_reports(kNoStep, is_hit)) report_step(kNoStep, nullptr, is_hit);
  return is_hit;
}

bool NodeReporter::is_hit(StepId step, const StepMemory& memory) const {
  const Step& ended = program_.steps[step];
  return scans_ && !ended.nodes.empty() &&
         std::ranges::any_of(ended.inner ? ended.node_outputs : ended.outputs,
                             [&](SlotId slot) { return slot != kNoSlot && memory.has_non_finite(slot); });
}

bool NodeReporter::looks_inside(const Recipient& recipient, StepId step, bool is_hit) const {
  const Interest::Scan scan = recipient.channel.interest().scan;
  const bool hides_tensors = step != kNoStep && program_.steps[step].nodes.size() > 1;
  return scan != Interest::Scan::kNone && (is_hit || (scan == Interest::Scan::kNodes && hides_tensors));
}

bool NodeReporter::has_reports(StepId step, bool is_hit) const {
  return std::ranges::any_of(recipients_, [&](const Recipient& recipient) {
    return recipient.wants_nodes || looks_inside(recipient, step, is_hit);
  });
}

void NodeReporter::report_step(StepId step, const StepMemory* memory, bool is_hit) {
  StepContext context = context_of(step, memory);
  for (const NodeId node : step == kNoStep ? nodes_by_step_->before_steps : nodes_by_step_->after[step]) {
    for (const Recipient& recipient : recipients_) {
      if (recipient.channel.has_failed() || cancel_.stop_requested()) continue;
      if (recipient.wants_nodes && recipient.channel.interest().nodes.contains(pass_.whole(node)))
        recipient.channel.prepare_report(
            recipient.run, [&] { note_failure(recipient.channel, report_wanted(context, recipient, node)); });
      if (looks_inside(recipient, step, is_hit))
        recipient.channel.prepare_report(recipient.run, [&] {
          note_failure(recipient.channel, report_if_not_finite(context, recipient, node));
        });
    }
  }
}

// Computing it on the side may take longer than the step did.
Result<Tensor> NodeReporter::tensor_at(StepContext& context, ValueId value) const {
  const LimitScope limits({[this] {
    return cancel_.stop_requested() ? failure(ErrorKind::kCancelled, "the run was cancelled") : Status();
  }});
  return context.probe.tensor(value);
}

Result<std::vector<Operand>> NodeReporter::operands(StepContext& context, const std::vector<ValueId>& values,
                                                    const std::vector<bool>* wanted) const {
  std::vector<Operand> found;
  for (size_t slot = 0; slot < values.size(); ++slot) {
    if (values[slot] == kNoValue || (wanted && (slot >= wanted->size() || !(*wanted)[slot]))) continue;
    CUELIGHT_ASSIGN(Tensor tensor, tensor_at(context, values[slot]));
    found.push_back({slot, values[slot], std::move(tensor), program_.facts[values[slot]].data.has_value()});
  }
  return found;
}

Status NodeReporter::report_wanted(StepContext& context, const Recipient& recipient, NodeId id) {
  const Interest::Wish& wanted_node = recipient.channel.interest().nodes.at(pass_.whole(id));
  const Node& node = program_.graph->nodes[id];
  NodeReport report{.run = recipient.run, .node = id, .place = context.place, .device = context.device};
  // A node that is known before the steps, such as Shape, used only the type of an input that a step makes.
  std::vector<ValueId> inputs = node.inputs;
  std::ranges::replace_if(
      inputs, [&](ValueId input) { return input != kNoValue && !context.probe.reaches(input); }, kNoValue);
  CUELIGHT_ASSIGN(report.inputs, operands(context, inputs, &wanted_node.inputs));
  CUELIGHT_ASSIGN(report.outputs, operands(context, node.outputs, &wanted_node.outputs));
  for (const ValueId watched : wanted_node.watched) {
    const ValueId value = pass_.own(watched);
    const SlotId slot = context.step == kNoStep ? kNoSlot : live_slots_->find(value, context.step);
    if (slot == kNoSlot || nodes_by_step_->producers[value] == kNoNode ||
        nodes_by_step_->producers[value] >= id)
      continue;
    const std::vector<ValueId>& siblings = program_.graph->nodes[nodes_by_step_->producers[value]].outputs;
    CUELIGHT_ASSIGN(Tensor tensor, context.probe.read(slot));
    report.watched.push_back({static_cast<size_t>(std::ranges::find(siblings, value) - siblings.begin()),
                              value, std::move(tensor)});
  }
  send(recipient, std::move(report));
  return {};
}

Result<NodeReport> NodeReporter::full_report(StepContext& context, const Recipient& recipient, NodeId id,
                                             NodeReport::Cause cause) const {
  const Node& node = program_.graph->nodes[id];
  NodeReport report{
      .cause = cause, .run = recipient.run, .node = id, .place = context.place, .device = context.device};
  CUELIGHT_ASSIGN(report.inputs, operands(context, node.inputs, nullptr));
  // An expansion that fails has no memory for its outputs yet.
  if (cause == NodeReport::Cause::kFailed && program_.steps[context.step].inner) return report;
  CUELIGHT_ASSIGN(report.outputs, operands(context, node.outputs, nullptr));
  return report;
}

Status NodeReporter::report_if_not_finite(StepContext& context, const Recipient& recipient, NodeId id) {
  for (const ValueId output : program_.graph->nodes[id].outputs) {
    if (output == kNoValue) continue;
    CUELIGHT_ASSIGN(const Tensor tensor, tensor_at(context, output));
    if (!has_non_finite(tensor, tensor.dtype())) continue;
    CUELIGHT_ASSIGN(NodeReport report, full_report(context, recipient, id, NodeReport::Cause::kNonFinite));
    const auto reaches_each_element = [&](const Operand& input) {
      return input.tensor.size() > 0 && broadcasts_to(input.tensor.shape(), tensor.shape());
    };
    report.is_elementwise = report.outputs.size() == 1 &&
                            rule_of(program_.graph->nodes[id]).layout == LayoutUse::kAny &&
                            std::ranges::all_of(report.inputs, reaches_each_element);
    send(recipient, std::move(report));
    break;
  }
  return {};
}

void NodeReporter::report_failure(StepId step, const StepMemory& memory, const Error& error) {
  const NodeId node = program_.steps[step].main;
  for (const Recipient& recipient : recipients_) {
    if (!recipient.channel.interest().failures || node == kNoNode) continue;
    StepContext context = context_of(step, &memory);
    note_failure(
        recipient.channel,
        full_report(context, recipient, node, NodeReport::Cause::kFailed).map([&](NodeReport report) {
          report.error = error.message;
          send(recipient, std::move(report));
        }));
  }
}

}  // namespace cuelight
