#include "cuelight/actors/loading/model_info.h"

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/compiler/output_shapes.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// To the least ranges that hold the types which the gears have at that place.
void narrow_port(Port& port, std::span<const GearInfo> gears, std::vector<TensorType> GearInfo::*side,
                 size_t place) {
  const TensorType& first = (gears.front().*side)[place];
  std::vector<Dim> dims(first.shape.size(), {Dim::kUnbounded, 0});
  for (const GearInfo& gear : gears) {
    const Shape& shape = (gear.*side)[place].shape;
    if (shape.size() != dims.size()) return;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      dims[axis] = {std::min(dims[axis].min, shape[axis]), std::max(dims[axis].max, shape[axis]),
                    port.dims && port.dims->size() == dims.size() ? (*port.dims)[axis].symbol : ""};
    }
  }
  port.dtype = first.dtype;
  port.dims = std::move(dims);
}

// Beside `count` inputs or outputs.
std::vector<bool> which_are_states(const Plan& plan, uint32_t StatePorts::*side, size_t count) {
  std::vector<bool> is_state(count);
  for (const StatePorts& state : plan.options.states) is_state[state.*side] = true;
  return is_state;
}

// Where the gear leaves the input open, its default's or else its smallest.
TensorType type_in_gear(const Graph& graph, const Gear& gear, size_t input) {
  const auto& [value, port, is_internal] = graph.inputs[input];
  if (port.has_default) return graph.values[value].constant->type();
  TensorType type{port.dtype.value_or(DType::kFloat32), gear[input].value_or(Shape())};
  if (!gear[input] && port.dims)
    std::ranges::transform(*port.dims, std::back_inserter(type.shape), &Dim::min);
  return type;
}

}  // namespace

ModelInfo info_of(const Plan& plan, const std::filesystem::path& path) {
  const Graph& graph = *plan.graph;
  const std::vector<Gear>& gears = plan.options.gears;
  ModelInfo info{.name = graph.name.empty() ? path.stem().string() : graph.name,
                 .nodes = graph.nodes.size(),
                 .weight_bytes = weight_bytes(graph),
                 .gears = std::vector<GearInfo>(gears.size()),
                 .metadata = graph.metadata,
                 .has_stages = has_stages(graph),
                 .data_files = graph.data_files};
  for (const Node& node : graph.nodes) {
    if (!is_on_device(node)) info.between_stages.push_back({node.name, node.op});
  }
  const std::vector<bool> state_inputs = which_are_states(plan, &StatePorts::input, graph.inputs.size());
  const std::vector<bool> state_outputs = which_are_states(plan, &StatePorts::output, graph.outputs.size());
  for (size_t port = 0; port < graph.inputs.size(); ++port) {
    if (state_inputs[port]) continue;
    info.inputs.push_back(graph.inputs[port].port);
    for (size_t gear = 0; gear < gears.size(); ++gear)
      info.gears[gear].inputs.push_back(type_in_gear(graph, gears[gear], port));
    if (!gears.empty() &&
        std::ranges::all_of(gears, [&](const Gear& gear) { return gear[port].has_value(); }))
      narrow_port(info.inputs.back(), info.gears, &GearInfo::inputs, info.inputs.size() - 1);
  }
  for (size_t port = 0; port < graph.outputs.size(); ++port) {
    if (!state_outputs[port]) info.outputs.push_back(graph.outputs[port].port);
  }
  return info;
}

void add_gear_outputs(ModelInfo& info, const Plan& plan, std::span<const std::vector<TensorType>> outputs,
                      bool are_all) {
  const std::vector<bool> is_state = which_are_states(plan, &StatePorts::output, plan.graph->outputs.size());
  for (size_t gear = 0; gear < info.gears.size(); ++gear) {
    for (size_t port = 0; port < outputs[gear].size(); ++port) {
      if (!is_state[port]) info.gears[gear].outputs.push_back(outputs[gear][port]);
    }
  }
  for (size_t place = 0; are_all && !info.gears.empty() && place < info.outputs.size(); ++place)
    narrow_port(info.outputs[place], info.gears, &GearInfo::outputs, place);
}

Result<std::vector<Port>> Model::infer_outputs() const {
  return guarded([&]() -> Result<std::vector<Port>> {
    CUELIGHT_ASSIGN(const CallCounter::Guard guard, state_->calls.enter());
    const Plan& plan = *state_->plan;
    if (!plan.options.gears.empty()) return info().outputs;  // The gears have told all.
    if (state_->is_connected) return info().outputs;
    const Target& target = state_->runtime->device->target();
    std::vector<Port> all =
        infer_output_ports(*plan.graph, rounding_of(plan.options, target), target.evaluate);
    const std::vector<bool> is_state = which_are_states(plan, &StatePorts::output, all.size());
    std::vector<Port> outputs;
    for (size_t port = 0; port < all.size(); ++port) {
      if (!is_state[port]) outputs.push_back(std::move(all[port]));
    }
    return outputs;
  });
}

Result<NodeInfo> Model::node(std::string_view name) const {
  return guarded([&]() -> Result<NodeInfo> {
    CUELIGHT_ASSIGN(const CallCounter::Guard guard, state_->calls.enter());
    CUELIGHT_TRY(state_->expect_graph());
    const Graph& graph = *state_->plan->graph;
    const auto node = std::ranges::find(graph.nodes, name, &Node::name);
    if (node == graph.nodes.end()) {
      std::vector<std::string_view> names;
      for (const Node& other : graph.nodes) names.push_back(other.name);
      return invalid("the model has no node '{}' that its runs compute{}", printable(name),
                     did_you_mean(name, names));
    }
    NodeInfo info{.op = node->op, .opset = node->opset, .attributes = node->attributes};
    const auto name_of_value = [&](ValueId value) {
      return value == kNoValue ? "" : graph.values[value].name;
    };
    std::ranges::transform(node->own_inputs(), std::back_inserter(info.inputs), name_of_value);
    std::ranges::transform(node->outputs, std::back_inserter(info.outputs), name_of_value);
    for (Attribute& attribute : info.attributes.all) {
      // It may lie in memory that was lent only until the unload.
      if (auto* tensor = std::get_if<Tensor>(&attribute.value)) {
        CUELIGHT_ASSIGN(*tensor, Tensor::copy_of(tensor->type(), tensor->bytes()));
      }
    }
    return info;
  });
}

MemoryUse Model::memory_use() const { return state_->memory->use(); }

MemoryUse Runtime::memory_use() const { return state_->memory.usage()->read(); }

}  // namespace cuelight
