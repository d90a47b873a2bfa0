#include "cuelight/runtime/stages/interpreter.h"

#include <unordered_set>

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/stages/control_flow.h"
#include "cuelight/runtime/stages/custom_nodes.h"
#include "cuelight/runtime/stages/sequences.h"
#include "cuelight/runtime/stages/string_nodes.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

class StageInterpreter {
 public:
  StageInterpreter(const Staging& staging, Rounding rounding, const Evaluate& evaluate,
                   StageCallbacks& callbacks)
      : staging_(staging),
        graph_(staging.graph()),
        rounding_(rounding),
        element_type_(rounding == Rounding::kAtOutputs ? unrounded : rounded),
        evaluate_(evaluate),
        callbacks_(callbacks) {}

  Result<Results> run(const Feeds& inputs, const std::vector<bool>& known) {
    for (size_t port = 0; port < inputs.size(); ++port) {
      if (!inputs[port]) continue;
      const Tensor& given = *inputs[port];
      CUELIGHT_ASSIGN(const Tensor value, given.dtype() == DType::kSequence
                                              ? cast_value(given, element_type_, evaluate_)
                                              : given);
      CUELIGHT_ASSIGN(StageValue input, StageValue::unpacked(value));
      input.is_known = port < known.size() && known[port];
      live_[graph_.inputs[port].value] = std::move(input);
    }
    CUELIGHT_TRY(take_actions(kMainGraph));

    Results results;
    std::unordered_set<const std::byte*> given;
    for (const GraphPort& port : graph_.outputs) {
      CUELIGHT_ASSIGN(const StageValue output, read(port.value));
      CUELIGHT_ASSIGN(const Tensor packed, output.packed());
      CUELIGHT_ASSIGN(Tensor tensor, port.is_internal ? packed : cast_value(packed, rounded, evaluate_));
      const bool is_new = output.is_sequence() || tensor.dtype() != packed.dtype();
      if (!is_new && !(output.is_fresh && given.insert(tensor.data()).second)) {
        CUELIGHT_ASSIGN(tensor, Tensor::copy_of(tensor.type(), tensor.bytes()));
      }
      results.tensors.push_back(std::move(tensor));
      results.known.push_back(output.is_known);
    }
    return results;
  }

 private:
  Result<StageValue> read(ValueId value) const {
    if (value == kNoValue) return StageValue();
    if (const auto found = live_.find(value); found != live_.end()) return found->second;
    if (const std::optional<Tensor>& constant = graph_.values[value].constant) return StageValue(*constant);
    return invalid("tensor '{}' is read in a stage before the one that writes it",
                   printable(graph_.values[value].name));
  }

  Result<StageValues> read(std::span<const ValueId> values) const {
    StageValues data;
    data.reserve(values.size());
    for (const ValueId value : values) {
      CUELIGHT_ASSIGN(StageValue item, read(value));
      data.push_back(std::move(item));
    }
    return data;
  }

  std::optional<Fact> fact_of(ValueId value) const {
    const Result<Tensor> tensor =
        read(value).and_then([](const StageValue& item) { return item.tensor({}); });
    return tensor ? std::optional(Fact{tensor->type(), *tensor}) : std::nullopt;
  }

  // What a loop carries changes each time, so no schedule is to depend on it.
  void write(std::span<const ValueId> values, StageValues data, bool stays_known = false) {
    for (size_t index = 0; index < values.size(); ++index) {
      data[index].is_known &= stays_known;
      if (values[index] != kNoValue) live_.insert_or_assign(values[index], std::move(data[index]));
    }
  }

  // Tensors that are put in a sequence or stacked must all be rounded, or all be unrounded.
  Result<StageValues> as_elements(StageValues data) const {
    for (StageValue& item : data) {
      if (item.is_sequence() || item.is_nothing()) continue;
      CUELIGHT_ASSIGN(const Tensor tensor, item.packed());
      if (element_type_(tensor.dtype()) == tensor.dtype()) continue;
      CUELIGHT_ASSIGN(Tensor element, cast_value(tensor, element_type_, evaluate_));
      item = StageValue(std::move(element));
    }
    return data;
  }

  Status take_actions(BodyId body) {
    CUELIGHT_TRY(callbacks_.stop_check());
    for (const Action& action : staging_.actions_of(body)) {
      CUELIGHT_TRY(action.node == kNoNode ? run_stage(action) : run_node(action.node));
      for (const ValueId value : action.last_reads) live_.erase(value);
    }
    return {};
  }

  Status run_stage(const Action& action) {
    const Stage& stage = staging_.stages()[action.stage];
    const Graph& graph = *stage.plan.graph;
    Feeds inputs(graph.inputs.size());
    std::vector<bool> known;
    for (size_t port = 0; port < inputs.size(); ++port) {
      const ValueId value = stage.whole_values[graph.inputs[port].value];
      if (graph.inputs[port].port.has_default && !live_.contains(value)) continue;
      CUELIGHT_ASSIGN(const StageValue input, read(value));
      CUELIGHT_ASSIGN(inputs[port], input.packed());
      if (!input.is_known || graph_.values[value].decides_shape) continue;
      known.resize(inputs.size());
      known[port] = true;
    }
    // Already, so that the pass may write over an input that nothing else refers to.
    for (const ValueId value : action.last_reads) live_.erase(value);
    CUELIGHT_ASSIGN(Results results,
                    callbacks_.compute(action.stage, std::move(inputs), std::move(known), iteration_));
    for (size_t port = 0; port < graph.outputs.size(); ++port) {
      StageValue output(std::move(results.tensors[port]));
      output.is_known = results.known[port];
      output.is_fresh = true;
      live_.insert_or_assign(stage.whole_values[graph.outputs[port].value], std::move(output));
    }
    return {};
  }

  Status run_node(NodeId id) {
    const Node& node = graph_.nodes[id];
    CUELIGHT_ASSIGN(const StageValues inputs, read(node.own_inputs()));
    bool failed_inside = false;
    const auto run = [&](const Body& body, std::optional<int64_t> iteration, StageValues given) {
      Result<StageValues> results = run_body(node, body, iteration, std::move(given));
      failed_inside = !results;
      return results;
    };
    const auto infer = [this, &node] {
      return infer_first_iteration(
          graph_, node, [this](ValueId value) { return fact_of(value); }, rounding_, evaluate_);
    };
    Result<StageValues> outputs =
        node.bodies.empty()
            ? compute_here(id, inputs)
            : run_control_flow(node, inputs, {run, infer, [this] { return callbacks_.stop_check(); }});
    if (failed_inside) return Failure(outputs.error());
    for (size_t index = 0; outputs && index < outputs->size(); ++index) {
      if (const Status fits = (*outputs)[index].count_list(); !fits) outputs = Failure(fits.error());
    }
    if (!outputs) outputs = within(describe(node), outputs.error());
    const bool is_piece = outputs && node.op == "If" && node.attributes.find<int64_t>(kIsPiece);
    if (!is_piece) callbacks_.node_ran(id, iteration_, inputs, outputs);
    CUELIGHT_TRY(outputs);
    write(node.outputs, std::move(*outputs), is_piece);
    return {};
  }

  Result<StageValues> compute_here(NodeId id, const StageValues& inputs) const {
    const Node& node = graph_.nodes[id];
    const StopCheck stop_check = [this] { return callbacks_.stop_check(); };
    CUELIGHT_TRY(stop_check());
    const OpRule& rule = rule_of(node);
    if (rule.custom) return run_custom_node(graph_, node, inputs, evaluate_, stop_check);
    if (!rule.is_interpreted && node.op != "Identity") return compute_on_tensors(id, inputs, stop_check);
    const bool makes_elements =
        node.op == "SequenceConstruct" || node.op == "SequenceInsert" || node.op == "SplitToSequence";
    CUELIGHT_ASSIGN(const StageValues operands, makes_elements ? as_elements(inputs) : inputs);
    return run_sequence_op(node, operands, stop_check).map([](const StageValue& output) {
      return StageValues{output};
    });
  }

  Result<StageValues> compute_on_tensors(NodeId id, const StageValues& inputs,
                                         const StopCheck& stop_check) const {
    const Node& node = graph_.nodes[id];
    std::vector<Fact> facts(inputs.size());
    std::vector<const Fact*> present(inputs.size());
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (node.inputs[slot] == kNoValue) continue;
      CUELIGHT_ASSIGN(const Tensor tensor, inputs[slot].tensor("an input"));
      present[slot] = &(facts[slot] = {tensor.type(), tensor});
    }
    CUELIGHT_ASSIGN(
        const std::vector<Tensor> tensors,
        compute_between_stages({node, present, staging_.prepared(id)}, rounding_, evaluate_, stop_check));
    return StageValues(tensors.begin(), tensors.end());
  }

  Result<StageValues> run_body(const Node& node, const Body& body, std::optional<int64_t> iteration,
                               StageValues inputs) {
    if (iteration) {
      CUELIGHT_ASSIGN(Tensor counter, Tensor::of<int64_t>({}, {*iteration}));
      inputs.emplace(inputs.begin(), std::move(counter));
      iteration_.push_back(*iteration);
    }
    write(body.inputs, std::move(inputs));
    const Status ran = take_actions(body.id);
    if (iteration) iteration_.pop_back();
    if (ran) {
      CUELIGHT_ASSIGN(StageValues outputs, read(node.outputs_of(body)));
      for (const ValueId value : staging_.own_outputs_of(body.id)) live_.erase(value);
      return iteration ? as_elements(std::move(outputs)) : std::move(outputs);
    }
    const std::string place = iteration ? fmt::format("iteration {}", *iteration) : body.name;
    return within(fmt::format("in {} of {}", place, describe(node)), ran.error());
  }

  const Staging& staging_;
  const Graph& graph_;
  Rounding rounding_;
  DType (*element_type_)(DType);
  const Evaluate& evaluate_;
  StageCallbacks& callbacks_;
  std::unordered_map<ValueId, StageValue> live_;
  std::vector<int64_t> iteration_;
};

}  // namespace

Result<Results> interpret_stages(const Staging& staging, const Feeds& inputs, const std::vector<bool>& known,
                                 Rounding rounding, const Evaluate& evaluate, StageCallbacks& callbacks) {
  return StageInterpreter(staging, rounding, evaluate, callbacks).run(inputs, known);
}

}  // namespace cuelight
