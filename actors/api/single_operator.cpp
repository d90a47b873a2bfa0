// Runtime's calls for single operators.

#include <fmt/format.h>

#include "cuelight/actors/api/check_tensor.h"
#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/operator_cache.h"
#include "cuelight/actors/loading/open_model.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/ops/ml/string_labels.h"
#include "cuelight/runtime/ops/random/random.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/ops/supported.h"
#include "cuelight/runtime/stages/assign.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// With only its name, operator, opset and custom rule.
Node outline_of(const Operator& op, const OperatorRegistry& custom) {
  Node node{.name = op.op, .op = op.op, .custom_rule = custom.find(op.op)};
  node.opset = op.opset == 0 ? default_opset(node) : op.opset;
  return node;
}

// All that decides an operator's model, as bytes: so 0.0 is not -0.0, and a NaN is itself. Each list has its
// length before it, so that no two differ only in where one ends.
class OperatorKey {
 public:
  explicit OperatorKey(const Operator& op) {
    add(op.op);
    add(op.opset == 0 && !is_in_open_domain(op.op) ? kNewestOpset : op.opset);
    add(op.outputs);
    add(op.attributes.size());
    for (const auto& [name, value] : op.attributes) {
      add(name);
      add(static_cast<uint8_t>(value.index()));
      std::visit([this](const auto& kind) { add(kind); }, value);
    }
  }

  void add_input(std::optional<DType> type) { add(type ? static_cast<int>(*type) : -1); }
  std::string_view text() const { return {bytes_.data(), bytes_.size()}; }

 private:
  void add_bytes(std::span<const std::byte> bytes) {
    const auto* first = reinterpret_cast<const char*>(bytes.data());
    bytes_.append(first, first + bytes.size());
  }

  template <class Number>
  requires std::is_arithmetic_v<Number>
  void add(Number number) { add_bytes(std::as_bytes(std::span(&number, 1))); }

  template <std::ranges::sized_range List>
  void add(const List& list) {
    add(list.size());
    if constexpr (std::is_arithmetic_v<typename List::value_type>) {
      add_bytes(std::as_bytes(std::span(list)));
    } else {
      for (const auto& element : list) add(element);
    }
  }

  void add(const Tensor& tensor) {
    add(static_cast<int>(tensor.dtype()));
    add(tensor.shape());
    add_bytes(tensor.bytes());
  }

  fmt::basic_memory_buffer<char, 512> bytes_;  // A convolution with all its attributes fits without the heap.
};

// Before the key reads their bytes.
Status check_tensor_attributes(const Operator& op) {
  for (const auto& [name, value] : op.attributes) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (const Status valid = tensor ? check_tensor(*tensor) : Status(); !valid)
      return within(fmt::format("operator '{}': attribute '{}'", printable(op.op), printable(name)),
                    valid.error());
  }
  return {};
}

// What check_graph() would word for a model, or find only after making the outputs.
Status check_operator(const Operator& op, const Node& node, const OperatorRegistry& custom) {
  const OpRule* rule = find_rule(node);
  if (!rule) {
    std::vector<std::string_view> names;
    for (const OpRule& known : all_rules()) names.push_back(known.name);
    for (const auto& [name, known] : custom.rules()) names.push_back(name);
    return unsupported("operator '{}' is not supported{}", printable(op.op), did_you_mean(op.op, names));
  }
  if (rule->is_interpreted)
    return unsupported("operator '{}' is for subgraphs, sequences or optionals, and runs only in a model",
                       op.op);
  if (!is_in_open_domain(op.op) && (node.opset < rule->since || node.opset > kNewestOpset)) {
    return unsupported("operator '{}' is supported at opsets {} to {}, and not at {}", op.op, rule->since,
                       kNewestOpset, op.opset);
  }
  if (op.outputs > static_cast<size_t>(rule->outputs.max))
    return invalid("operator '{}' cannot have {} outputs; the most is {}", op.op, op.outputs,
                   rule->outputs.max);
  return {};
}

Result<Graph> graph_of_operator(const Operator& op, std::span<const std::optional<DType>> types,
                                const OperatorRegistry& custom) {
  Node node = outline_of(op, custom);
  CUELIGHT_TRY(check_operator(op, node, custom));
  Graph graph{.name = op.op};
  node.attributes = {op.attributes};
  for (Attribute& attribute : node.attributes.all) {
    if (auto* tensor = std::get_if<Tensor>(&attribute.value)) {  // The caller may write it again.
      CUELIGHT_ASSIGN(*tensor, Tensor::copy_of(tensor->type(), tensor->bytes()));
    }
  }
  const auto add_port = [&](std::vector<GraphPort>& ports, Port port) {
    const ValueId value = graph.values.add({port.name});
    ports.push_back({value, std::move(port)});
    return value;
  };
  for (const std::optional<DType> type : types) {
    const std::string name = fmt::format("input{}", node.inputs.size());
    node.inputs.push_back(type ? add_port(graph.inputs, {name, type}) : kNoValue);
  }
  while (node.outputs.size() < op.outputs)
    node.outputs.push_back(add_port(graph.outputs, {fmt::format("output{}", node.outputs.size())}));
  graph.nodes.add(std::move(node));
  CUELIGHT_TRY(check_graph(graph));
  CUELIGHT_TRY(add_random_keys(graph));
  split_string_labels(graph);
  assign_stages(graph);
  return graph;
}

// It runs in this process even where there are workers: a round trip costs more than most operators.
Result<std::shared_ptr<Model::State>> make_operator_model(const std::shared_ptr<Runtime::State>& runtime,
                                                          const Operator& op,
                                                          std::span<const std::optional<DType>> types) {
  CUELIGHT_ASSIGN(Graph graph, graph_of_operator(op, types, runtime->custom_operators));
  CUELIGHT_ASSIGN(Plan plan,
                  ready_weights({}, std::move(graph), false, runtime->device->target(), runtime->log));
  CUELIGHT_ASSIGN(auto model, Model::State::create(runtime, std::move(plan), op.op, {}));
  model->is_operator = true;
  return model;
}

std::optional<DType> type_of_operand(std::optional<DType> type) { return type; }
std::optional<DType> type_of_operand(const std::optional<Tensor>& tensor) {
  return tensor ? std::optional(tensor->dtype()) : std::nullopt;
}

template <class Input>
Result<Model> cached_operator(Runtime::Operators& cache, const std::shared_ptr<Runtime::State>& runtime,
                              const Operator& op, std::span<const Input> inputs) {
  CUELIGHT_TRY(check_tensor_attributes(op));
  OperatorKey key(op);
  for (const Input& input : inputs) key.add_input(type_of_operand(input));
  if (std::shared_ptr<Model::State> model = cache.find(key.text())) return Model(std::move(model));
  std::vector<std::optional<DType>> listed;
  for (const Input& input : inputs) listed.push_back(type_of_operand(input));
  CUELIGHT_ASSIGN(auto made, make_operator_model(runtime, op, listed));
  CUELIGHT_ASSIGN(auto model, cache.add(key.text(), std::move(made)));
  return Model(std::move(model));
}

}  // namespace

Result<Model> Runtime::load_operator(const Operator& op, std::span<const std::optional<DType>> inputs) const {
  return guarded([&] { return cached_operator(*operators_, state_, op, inputs); });
}

Result<Outputs> Runtime::run_operator(const Operator& op, std::span<const std::optional<Tensor>> inputs,
                                      const RunOptions& options) const {
  return guarded([&]() -> Result<Outputs> {
    CUELIGHT_ASSIGN(const Model model, cached_operator(*operators_, state_, op, inputs));
    std::vector<NamedTensor> given;
    given.reserve(inputs.size());
    for (const std::optional<Tensor>& input : inputs) {
      if (input) given.push_back({{}, *input});
    }
    return model.run(given, options);
  });
}

Status Runtime::observe_operators(MakeSubscriber make) const {
  return guarded([&] { return operators_->observe(std::move(make)); });
}

}  // namespace cuelight
