#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/compiler/fusion/pattern.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight {
namespace {

Pattern make_pattern() {
  const Pattern x = capture(0);
  const Pattern epsilon = capture(1);
  const Pattern centred = op_of("Sub", {x, op_of("ReduceMean", {x})});
  const Pattern square = one_of({op_of("Pow", {centred, number(2)}), op_of("Mul", {centred, centred})});
  return op_of("Div", {centred, op_of("Sqrt", {op_of("Add", {op_of("ReduceMean", {square}), epsilon})})});
}

// The first of the axes that a mean over `shape` reduces, if it keeps its rank and reduces all from there on.
std::optional<int64_t> first_reduced_axis(const Shape& shape, const Shape& mean) {
  if (mean.size() != shape.size()) return std::nullopt;
  const auto reduced = std::mismatch(mean.begin(), mean.end(), shape.begin()).first;
  if (reduced == mean.end() || std::any_of(reduced, mean.end(), [](int64_t size) { return size != 1; })) {
    return std::nullopt;
  }
  return reduced - mean.begin();
}

}  // namespace

void fuse_layer_norm(Dataflow& flow, OperationId id) {
  static const Pattern kPattern = make_pattern();
  if (!flow.is(id, "Div")) return;
  ValueId result = flow[id].outputs[0];
  std::optional<Match> found = match(flow, kPattern, result);
  if (!found) return;
  const ValueId x = found->captures[0];
  const Shape& shape = flow.shape(x);
  const std::optional<float> epsilon = flow.scalar(found->captures[1]);
  if (!epsilon || flow.shape(result) != shape) return;

  int64_t axis = -1;
  for (const OperationId member : found->members) {
    if (!flow.is(member, "ReduceMean")) continue;
    const std::optional<int64_t> reduced = first_reduced_axis(shape, flow.shape(flow[member].outputs[0]));
    if (!reduced || (axis >= 0 && axis != *reduced)) return;
    axis = *reduced;
  }

  Shape row = shape;
  std::fill_n(row.begin(), axis, 1);
  const auto take = [&](std::string_view op) {
    const OperationId next = flow.sole_user(result);
    if (!flow.is(next, op)) return kNoValue;
    const ValueId operand = flow.other_input(next, result);
    if (!broadcasts_to(flow.shape(operand), row) ||
        element_count(flow.shape(operand)) != element_count(row)) {
      return kNoValue;
    }
    found->members.push_back(next);
    result = flow[next].outputs[0];
    return operand;
  };
  const ValueId scale = take("Mul");
  const ValueId bias = take("Add");
  flow.fuse(found->members, {.form = LayerNormForm{axis, *epsilon},
                             .main = flow[id].main,
                             .inputs = {x, scale, bias},
                             .outputs = {result}});
}

void keep_together_layer_norms(CutConstraints& constraints) {
  const Pattern pattern = make_pattern();
  for (const NodeId id : constraints.graph().nodes.ids()) {
    if (keep_together_matches(constraints, pattern, id).empty()) continue;
    NodeId last = id;
    for (const std::string_view op : {"Mul", "Add"}) {
      if (!constraints.is(constraints.follower(last), {op})) continue;
      last = constraints.follower(last);
      constraints.join(id, last);
    }
  }
}

}  // namespace cuelight
