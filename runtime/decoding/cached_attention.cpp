#include "cuelight/runtime/decoding/cached_attention.h"

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight {
namespace {

// Whether the permutation of a tensor of this shape leaves its elements in their order.
bool moves_nothing(const Shape& shape, Shape permutation) {
  std::erase_if(permutation, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(permutation);
}

class CachedAttentionFinder {
 public:
  CachedAttentionFinder(const Program& program, int64_t rows)
      : program_(program), view_(*program.graph), rows_(rows) {}

  std::optional<CachedAttention> find(const Step& step) const {
    const std::optional<AttentionForm> form = form_of(step);
    if (!form || form->key != Shape{0, 1, 3, 2} || form->value != Shape{0, 1, 2, 3}) return std::nullopt;
    std::vector<ValueId> operands;
    for (const auto* slots : {&step.inputs, &step.outputs}) {
      for (const SlotId slot : *slots) {
        const ValueId value = operands.emplace_back(slot == kNoSlot ? kNoValue : program_.slots[slot].value);
        if (value != kNoValue && !program_.graph->values.has(value))
          return std::nullopt;  // It stands for a half.
      }
    }
    const ValueId result = operands[step.inputs.size()];
    operands.resize(step.inputs.size());
    operands.resize(5, kNoValue);
    const CachedAttention attention{.nodes = step.nodes,
                                    .main = step.main,
                                    .queries = operands[0],
                                    .mask = operands[3],
                                    .zero = operands[4],
                                    .result = result,
                                    .keys = concat_behind(operands[1]),
                                    .values = concat_behind(operands[2]),
                                    .result_shape = shape(result),
                                    .scale = form->scale};
    const Shape queries = permuted(shape(attention.queries), form->query);
    const Shape results{queries[0], queries[1], 1, shape(operands[2])[3]};
    const bool has_whole_mask = attention.mask == kNoValue ||
                                (shape(attention.mask).size() == 4 && shape(attention.mask)[3] == rows_);
    if (attention.keys == kNoNode || attention.values == kNoNode || queries[2] != 1 || !has_whole_mask ||
        !moves_nothing(shape(attention.queries), form->query) || !moves_nothing(results, form->output))
      return std::nullopt;
    return attention;
  }

 private:
  const Shape& shape(ValueId value) const { return program_.facts[value].type.shape; }
  const Node& node(NodeId id) const { return program_.graph->nodes[id]; }

  // The operator counts as that form where it has no cache of its own, and no use for a query's position.
  std::optional<AttentionForm> form_of(const Step& step) const {
    if (step.inner) return std::nullopt;
    if (const auto* form = std::get_if<AttentionForm>(&step.form)) return *form;
    if (!view_.is(step.main, {"Attention"}) || step.inputs.size() > 4 || step.outputs.size() != 1 ||
        program_.type_of(step.inputs[0]).rank() != 4 ||
        node(step.main).attributes.integer("is_causal", 0) != 0)
      return std::nullopt;
    return AttentionForm{{0, 1, 2, 3}, {0, 1, 3, 2}, {0, 1, 2, 3}, {0, 1, 2, 3}};
  }

  ValueId before_views(ValueId value) const {
    while (view_.is(view_.producer(value), {"Identity", "Reshape", "Unsqueeze"}))
      value = node(view_.producer(value)).inputs[0];
    return value;
  }

  // PyTorch repeats each head by way of [batch, heads, repeats, rows, size].
  NodeId concat_behind(ValueId operand) const {
    ValueId value = before_views(operand);
    Shape cache = shape(operand);
    if (const NodeId expand = view_.producer(value); view_.is(expand, {"Expand"})) {
      const Shape &from = shape(node(expand).inputs[0]), &to = shape(value);
      if (to.size() != 5 || from != Shape{to[0], to[1], 1, to[3], to[4]} ||
          cache != Shape{to[0], to[1] * to[2], to[3], to[4]})
        return kNoNode;
      cache[1] = to[1];
      value = before_views(node(expand).inputs[0]);
    }
    const NodeId concat = view_.producer(value);
    return view_.is(concat, {"Concat"}) && shape(value) == cache && cache[2] == rows_ ? concat : kNoNode;
  }

  const Program& program_;
  CutConstraints view_;
  int64_t rows_;
};

}  // namespace

std::vector<CachedAttention> find_cached_attentions(const Program& program, int64_t rows) {
  const CachedAttentionFinder finder(program, rows);
  std::vector<CachedAttention> all;
  for (const Step& step : program.steps) {
    if (std::optional<CachedAttention> found = finder.find(step)) all.push_back(std::move(*found));
  }
  return all;
}

}  // namespace cuelight
