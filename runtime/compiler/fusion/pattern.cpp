#include "cuelight/runtime/compiler/fusion/pattern.h"

#include <cmath>

namespace cuelight {
namespace {

// `written` is the type that the constant has in the model.
bool is_number(const Dataflow& flow, ValueId value, DType written, double wanted) {
  const std::optional<Tensor>& data = flow.fact(value).data;
  if (!data || data->size() != 1) return false;
  // An exporter may be one rounding off on an irrational constant, but not on a whole one. For 16 bits, it
  // must be the nearest.
  const double precision = written == DType::kFloat16    ? 0x1p-11
                           : written == DType::kBfloat16 ? 0x1p-8
                                                         : 0x1p-22;
  const bool is_exact = 2 * wanted == std::round(2 * wanted);
  const double slack = is_exact ? 0 : std::ldexp(precision, std::ilogb(wanted));
  return std::abs(data->as_double(0) - wanted) <= slack;
}

size_t operand_orders(const Pattern& pattern) { return pattern.op == "Add" || pattern.op == "Mul" ? 2 : 1; }

// A node may omit some, as Clip does.
bool has_operands(const Pattern& pattern, std::span<const ValueId> inputs) {
  return inputs.size() >= pattern.parts.size() &&
         std::ranges::count(inputs.first(pattern.parts.size()), kNoValue) == 0;
}

// Leaves `found` as it was unless it matches.
bool extend(const Dataflow& flow, const Pattern& pattern, ValueId value, DType written, Match& found) {
  switch (pattern.kind) {
    case Pattern::Kind::kCapture:
      if (found.captures[pattern.capture] == kNoValue) found.captures[pattern.capture] = value;
      return found.captures[pattern.capture] == value;
    case Pattern::Kind::kNumber:
      return is_number(flow, value, written, pattern.number);
    case Pattern::Kind::kOneOf:
      return std::ranges::any_of(
          pattern.parts, [&](const Pattern& part) { return extend(flow, part, value, written, found); });
    case Pattern::Kind::kOperator:
      break;
  }
  const OperationId id = flow.producer(value);
  if (!flow.is(id, pattern.op) || !has_operands(pattern, flow[id].inputs)) return false;
  const DType operands = flow.fact(flow.node(id).inputs[0]).type.dtype;
  const auto captures = found.captures;
  const size_t member_count = found.members.size();
  for (size_t swap = 0; swap < operand_orders(pattern); ++swap) {
    size_t part = 0;
    while (part < pattern.parts.size() &&
           extend(flow, pattern.parts[part], flow[id].inputs[part ^ swap], rounded(operands), found))
      ++part;
    if (part == pattern.parts.size()) {
      found.members.push_back(id);
      return true;
    }
    found.captures = captures;
    found.members.resize(member_count);
  }
  return false;
}

// Adds the members of all the ways in which it may match. Whether there is one.
bool add_possible_members(const CutConstraints& constraints, const Pattern& pattern, ValueId value,
                          std::vector<NodeId>& members) {
  if (pattern.kind == Pattern::Kind::kCapture || pattern.kind == Pattern::Kind::kNumber) return true;
  bool may_match = false;
  if (pattern.kind == Pattern::Kind::kOneOf) {
    for (const Pattern& part : pattern.parts)
      may_match |= add_possible_members(constraints, part, value, members);
    return may_match;
  }
  const NodeId id = constraints.producer(value);
  if (!constraints.is(id, {pattern.op})) return false;
  const std::vector<ValueId>& inputs = constraints.graph().nodes[id].inputs;
  if (!has_operands(pattern, inputs)) return false;
  for (size_t swap = 0; swap < operand_orders(pattern); ++swap) {
    const size_t member_count = members.size();
    bool fits = true;
    for (size_t part = 0; fits && part < pattern.parts.size(); ++part)
      fits = add_possible_members(constraints, pattern.parts[part], inputs[part ^ swap], members);
    if (!fits) members.resize(member_count);
    may_match |= fits;
  }
  if (may_match) members.push_back(id);
  return may_match;
}

}  // namespace

Pattern capture(size_t index) { return {.kind = Pattern::Kind::kCapture, .capture = index}; }
Pattern number(double value) { return {.kind = Pattern::Kind::kNumber, .number = value}; }
Pattern one_of(std::vector<Pattern> choices) {
  return {.kind = Pattern::Kind::kOneOf, .parts = std::move(choices)};
}
Pattern op_of(std::string_view op, std::vector<Pattern> inputs) {
  return {.kind = Pattern::Kind::kOperator, .op = op, .parts = std::move(inputs)};
}

std::optional<Match> match(const Dataflow& flow, const Pattern& pattern, ValueId result) {
  Match found;
  if (!extend(flow, pattern, result, DType::kFloat32, found)) return std::nullopt;
  return found;
}

std::vector<NodeId> keep_together_matches(CutConstraints& constraints, const Pattern& pattern, NodeId last) {
  std::vector<NodeId> members;
  add_possible_members(constraints, pattern, constraints.graph().nodes[last].outputs[0], members);
  for (const NodeId member : members) constraints.join(member, last);
  return members;
}

}  // namespace cuelight
