#include "cuelight/runtime/decoding/length_analysis.h"

#include <fmt/ranges.h>

#include <unordered_map>

namespace cuelight {
namespace {

constexpr size_t kMostComparedBytes = 1024;  // Larger constants are told apart by their addresses.
constexpr size_t kMostMultipliedBytes = size_t{64} << 10;
constexpr size_t kMostMaskBytes = size_t{16} << 20;

std::string key_of_data(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  if (bytes.size() > kMostComparedBytes)
    return fmt::format("{}@{}", to_string(tensor.type()), fmt::ptr(tensor.data()));
  return to_string(tensor.type()) + "=" +
         std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

std::string key_of_attribute(const Attribute& attribute) {
  const auto text = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return key_of_data(value);
    } else {
      return fmt::format("{}", value);
    }
  };
  const std::string value = std::visit(text, attribute.value);
  return fmt::format(" {}:{}:{}", attribute.name, value.size(), value);
}

std::string key_of_node(const Node& node) {
  std::string key = fmt::format("{} {} {}", node.op, node.opset, node.outputs.size());
  for (const ValueId input : node.inputs) key += fmt::format(" {}", index_of(input));
  for (const ValueId output : node.outputs) key += output == kNoValue ? '-' : '+';
  for (const Attribute& attribute : node.attributes.all) key += key_of_attribute(attribute);
  return key;
}

}  // namespace

LengthAnalysis::LengthAnalysis(const Graph& graph, std::array<const Facts*, 2> probes,
                               std::span<const ValueId> growing)
    : nodes_that_vary_(graph.nodes.size()), kinds_(graph.values.size(), kNoValue) {
  const Facts &first = *probes[0], &second = *probes[1];
  std::unordered_map<std::string, ValueId> leaves;
  const auto leaf = [&](const std::string& key, ValueId value, bool keeps_data) {
    const auto [entry, is_new] = leaves.try_emplace(key);
    if (is_new) entry->second = add_kind(graph.values[value].name, first[value], second[value], keeps_data);
    return entry->second;
  };
  for (const ValueId value : growing) {
    const std::string own =
        first[value].data ? fmt::format("input {}", index_of(value)) : "past " + to_string(first[value].type);
    input_kinds_.push_back(kinds_[value] = leaf(own, value, false));
  }

  std::unordered_map<std::string, NodeId> known;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    const auto input_varies = [&](ValueId value) { return value != kNoValue && varies(value); };
    const auto output_varies = [&](ValueId value) {
      return value != kNoValue &&
             (first[value].data || second[value].data || first[value].type != second[value].type);
    };
    if (std::ranges::none_of(node.inputs, input_varies)) continue;
    // Any other is kept only so that each run checks its types, from which shapes may follow.
    nodes_that_vary_[id] = std::ranges::any_of(node.outputs, output_varies);
    Node own = node;
    for (ValueId& input : own.inputs) {
      if (input == kNoValue) continue;
      const Fact& fact = first[input];
      is_costly_ |= rule_of(node).multiply_adds && fact.data && fact.type.byte_size() > kMostMultipliedBytes;
      input = varies(input) ? kinds_[input]
                            : leaf(fact.data ? key_of_data(*fact.data) : to_string(fact.type), input, true);
    }
    const auto [entry, is_new] = known.try_emplace(key_of_node(own));
    if (is_new) {
      for (ValueId& output : own.outputs) {
        if (output != kNoValue)
          output = add_kind(graph.values[output].name, first[output], second[output], false);
      }
      entry->second = graph_.nodes.add(std::move(own));
    }
    for (size_t index = 0; index < node.outputs.size() && varies(id); ++index) {
      if (node.outputs[index] != kNoValue)
        kinds_[node.outputs[index]] = graph_.nodes[entry->second].outputs[index];
    }
  }
}

ValueId LengthAnalysis::add_kind(const std::string& name, const Fact& first, const Fact& second,
                                 bool keeps_data) {
  facts_.add(keeps_data ? first : Fact{first.type});
  second_shapes_.add(second.type.shape);
  return graph_.values.add({name});
}

void LengthAnalysis::assume_constant(ValueId value, const Tensor& data) {
  assumed_.emplace(kinds_[value], data);
}

std::optional<Facts> LengthAnalysis::infer(std::span<const Fact> inputs, int64_t steps, Rounding rounding,
                                           const Evaluate& evaluate) const {
  Facts facts = facts_;
  for (size_t index = 0; index < inputs.size(); ++index) facts[input_kinds_[index]] = inputs[index];
  for (const Node& node : graph_.nodes) {
    if (!infer_node(graph_, node, facts, kMostMaskBytes, rounding, evaluate)) return std::nullopt;
  }
  for (const ValueId kind : facts.ids()) {
    const Shape &first = facts_[kind].type.shape, &second = second_shapes_[kind],
                &shape = facts[kind].type.shape;
    if (shape.size() != first.size() || second.size() != first.size()) return std::nullopt;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != first[axis] + steps * (second[axis] - first[axis])) return std::nullopt;
    }
  }
  for (const auto& [kind, data] : assumed_) {
    if (!facts[kind].data || !std::ranges::equal(facts[kind].data->bytes(), data.bytes()))
      return std::nullopt;
  }
  return facts;
}

}  // namespace cuelight
