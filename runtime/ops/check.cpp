#include "cuelight/runtime/ops/check.h"

#include <array>
#include <set>

#include "cuelight/runtime/custom/operator.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/ops/supported.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// Follows the values through the graph, in the order in which a run would make them.
class Definitions {
 public:
  explicit Definitions(const Graph& graph) : graph_(graph), defined_(graph.values.size(), false) {}

  Status define(ValueId id) {
    CUELIGHT_TRY(check_range(id));
    if (defined_[id]) return invalid("tensor '{}' is defined twice", printable(graph_.values[id].name));
    defined_[id] = true;
    return {};
  }

  Status use(ValueId id) const {
    CUELIGHT_TRY(check_range(id));
    if (defined_[id]) return {};
    return invalid("tensor '{}' is used before it is defined", printable(graph_.values[id].name));
  }

  Status pass(const Node& node) {
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) CUELIGHT_TRY(use(input));
    }
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) CUELIGHT_TRY(define(output));
    }
    return {};
  }

  // After the inputs, whose defaults are constants too.
  void define_constants() {
    for (const ValueId id : graph_.values.ids()) {
      if (graph_.values[id].constant) defined_[id] = true;
    }
  }

 private:
  Status check_range(ValueId id) const {
    if (graph_.values.has(id)) return {};
    return invalid("there is no tensor number {} among the graph's {}", index_of(id), graph_.values.size());
  }

  const Graph& graph_;
  Table<ValueId, bool> defined_;
};

Failure within_port(std::string_view role, const GraphPort& port, const Error& error) {
  return within(fmt::format("{} '{}'", role, printable(port.port.name)), error);
}

Status check_definitions(const Graph& graph) {
  Definitions definitions(graph);
  for (const GraphPort& input : graph.inputs) {
    if (auto status = definitions.define(input.value); !status)
      return within_port("input", input, status.error());
  }
  for (const Node& node : graph.nodes) {
    for (const Body& body : node.bodies) {
      for (const ValueId input : body.inputs) CUELIGHT_TRY(definitions.define(input));
    }
  }
  definitions.define_constants();
  for (const Node& node : graph.nodes) {
    if (node.name.empty()) return invalid("a {} node has no name", printable(node.op));
    if (auto status = definitions.pass(node); !status) return within(describe(node), status.error());
  }
  for (const GraphPort& output : graph.outputs) {
    if (auto status = definitions.use(output.value); !status)
      return within_port("output", output, status.error());
  }
  return {};
}

Status check_dtype(DType dtype) {
  const int number = static_cast<int>(dtype);
  return dtype_from_onnx(number) ? Status() : invalid("there is no element type number {}", number);
}

Status check_type(const TensorType& type) {
  CUELIGHT_TRY(check_dtype(type.dtype));
  return check_limits(type);
}

Status check_port(const Port& port) {
  if (port.dtype) CUELIGHT_TRY(check_dtype(*port.dtype));
  if (!port.dims) return {};
  TensorType smallest{port.dtype.value_or(DType::kUint8), {}};
  for (const Dim& dim : *port.dims) {
    if (dim.min > dim.max) return invalid("an axis has the empty range of sizes {}~{}", dim.min, dim.max);
    smallest.shape.push_back(dim.min);
  }
  return check_limits(smallest);
}

bool fits(const TensorType& type, const Port& port) {
  return port.dtype == type.dtype && takes_shape(port, type.shape);
}

Status check_input(const Port& port, const std::optional<Tensor>& default_value, InputTypes input_types) {
  if (!port.dtype && input_types == InputTypes::kDeclared) return invalid("it has no element type");
  CUELIGHT_TRY(check_port(port));
  if (port.has_default != default_value.has_value()) {
    return invalid("it {}", port.has_default ? "lacks the default that it declares" : "is also a constant");
  }
  if (default_value && (port.is_sequence || !fits(default_value->type(), port))) {
    return invalid("it is declared as {}, but its default is {}", printable(type_text(port)),
                   to_string(default_value->type()));
  }
  return {};
}

std::string arity_text(Arity arity, int64_t count) {
  if (arity.min == arity.max) return std::to_string(arity.min);
  if (arity.max == kVariadic && count < arity.min) return fmt::format("at least {}", arity.min);
  return fmt::format("{} to {}", arity.min, arity.max);
}

Status check_arity(std::string_view role, std::span<const ValueId> operands, Arity arity, bool may_omit) {
  const int64_t count = std::ssize(operands);
  if (count < arity.min || count > arity.max) {
    return invalid("it has {} {}{}, but must have {}", count, role, count == 1 ? "" : "s",
                   arity_text(arity, count));
  }
  const int64_t required = may_omit ? 0 : arity.max == kVariadic ? count : arity.min;
  for (int64_t index = 0; index < required; ++index) {
    if (operands[index] == kNoValue) return invalid("{} {} is omitted, but it is required", role, index);
  }
  return {};
}

std::string_view kind_text(AttributeKind kind) {
  constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> kTexts = {
      "an integer",       "a float",           "a string", "a list of integers",
      "a list of floats", "a list of strings", "a tensor"};
  return kTexts[static_cast<size_t>(kind)];
}

Failure unknown_attribute(std::string_view name, const std::vector<std::string_view>& known) {
  return invalid("unknown attribute '{}'{}", printable(name), did_you_mean(name, known));
}

Failure unknown_attribute(std::string_view name, const std::vector<AttributeRule>& rules) {
  std::vector<std::string_view> known(rules.size());
  std::ranges::transform(rules, known.begin(), &AttributeRule::name);
  return unknown_attribute(name, known);
}

Status check_attributes(const Attributes& attributes, const std::vector<AttributeRule>& rules) {
  std::vector<bool> is_set(rules.size());
  for (const Attribute& attribute : attributes.all) {
    const size_t index = std::ranges::find(rules, attribute.name, &AttributeRule::name) - rules.begin();
    if (index == rules.size()) return unknown_attribute(attribute.name, rules);
    if (is_set[index]) return invalid("attribute '{}' is set twice", attribute.name);
    is_set[index] = true;
    const auto kind = static_cast<AttributeKind>(attribute.value.index());
    if (kind != rules[index].kind) {
      return invalid("attribute '{}' is {}, but must be {}", attribute.name, kind_text(kind),
                     kind_text(rules[index].kind));
    }
    if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) CUELIGHT_TRY(check_type(tensor->type()));
  }
  for (size_t index = 0; index < rules.size(); ++index) {
    if (rules[index].required && !is_set[index]) {
      return invalid("the required attribute '{}' is missing", rules[index].name);
    }
  }
  return {};
}

// Their kinds are checked when the operator reads them.
Status check_custom_attributes(const Attributes& attributes, const CustomOperator& op) {
  const std::vector<std::string_view> known(op.attributes.begin(), op.attributes.end());
  std::set<std::string_view> names;
  for (const auto& [name, value] : attributes.all) {
    if (!op.takes_any_attribute && !std::ranges::count(known, name)) return unknown_attribute(name, known);
    if (!names.insert(name).second) return invalid("attribute '{}' is set twice", printable(name));
    if (const auto* tensor = std::get_if<Tensor>(&value)) CUELIGHT_TRY(check_type(tensor->type()));
  }
  return {};
}

Status check_node(const Node& node, const OpRule& rule) {
  CUELIGHT_TRY(check_bodies_of(node, rule));
  // Which of its operands a node with bodies may omit is for that check to say.
  CUELIGHT_TRY(check_arity("input", node.own_inputs(), rule.inputs, !node.bodies.empty()));
  CUELIGHT_TRY(check_arity("output", node.outputs, rule.outputs, !node.bodies.empty()));
  if (rule.custom) return check_custom_attributes(node.attributes, *rule.custom);
  return check_attributes(node.attributes, rule.attributes);
}

}  // namespace

Status check_types(const Graph& graph, InputTypes input_types) {
  for (const Value& value : graph.values) {
    if (!value.constant) continue;
    if (auto status = check_type({rounded(value.constant->dtype()), value.constant->shape()}); !status) {
      return within(fmt::format("tensor '{}'", printable(value.name)), status.error());
    }
  }
  std::set<std::string_view> names;
  for (const GraphPort& input : graph.inputs) {
    if (!names.insert(input.port.name).second)
      return invalid("two inputs are named '{}'", printable(input.port.name));
    if (auto status = check_input(input.port, graph.values[input.value].constant, input_types); !status) {
      return within_port("input", input, status.error());
    }
  }
  for (const GraphPort& output : graph.outputs) {
    if (auto status = check_port(output.port); !status) return within_port("output", output, status.error());
  }
  return {};
}

Status check_graph(const Graph& graph, InputTypes input_types) {
  CUELIGHT_TRY(check_definitions(graph));
  CUELIGHT_TRY(check_types(graph, input_types));
  CUELIGHT_TRY(check_supported(graph.nodes));
  for (const Node& node : graph.nodes) {
    if (auto status = check_node(node, rule_of(node)); !status) return within(describe(node), status.error());
  }
  return check_nesting(graph);
}

}  // namespace cuelight
