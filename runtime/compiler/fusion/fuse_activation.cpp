#include <cmath>
#include <numbers>

#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/compiler/fusion/pattern.h"

namespace cuelight {
namespace {

struct ActivationPattern {
  Activation::Kind kind;
  Pattern pattern;
};

Pattern times(Pattern a, Pattern b) { return op_of("Mul", {std::move(a), std::move(b)}); }

Pattern sixth_of(const Pattern& a) {
  return one_of({op_of("Div", {a, number(6)}), times(a, number(1.0 / 6))});
}

// x / 2 * (1 + curve), with the factors in any order.
Pattern gelu_around(const Pattern& curve) {
  const Pattern x = capture(0);
  const Pattern half = number(0.5);
  const Pattern gate = op_of("Add", {curve, number(1)});
  return one_of({times(times(x, gate), half), times(times(x, half), gate), times(x, times(gate, half))});
}

std::vector<ActivationPattern> make_activation_patterns() {
  using std::numbers::pi;
  using std::numbers::sqrt2;
  const Pattern x = capture(0);
  const Pattern over_sqrt2 = one_of({op_of("Div", {x, number(sqrt2)}), times(x, number(1 / sqrt2))});
  const Pattern weight = number(0.044715);
  const Pattern slope = number(std::sqrt(2 / pi));
  const Pattern cube = one_of({op_of("Pow", {x, number(3)}), times(times(x, x), x)});
  const Pattern weighted_square = one_of({times(times(x, weight), x), times(times(x, x), weight)});
  const Pattern weighted_cube = one_of({times(cube, weight), times(weighted_square, x)});
  const Pattern cubic = one_of({times(op_of("Add", {x, weighted_cube}), slope),
                                times(times(x, slope), op_of("Add", {weighted_square, number(1)}))});
  const Pattern ramp = op_of("Clip", {op_of("Add", {x, number(3)}), number(0), number(6)});
  return {{Activation::Kind::kHardSwish, one_of({sixth_of(times(x, ramp)), times(x, sixth_of(ramp))})},
          {Activation::Kind::kGelu, gelu_around(op_of("Erf", {over_sqrt2}))},
          {Activation::Kind::kGeluTanh, gelu_around(op_of("Tanh", {cubic}))},
          {Activation::Kind::kSilu, times(x, op_of("Sigmoid", {x}))}};
}

// TensorFlow and JAX write a clip's bounds as Max and Min.
void fuse_bound(Dataflow& flow, OperationId id) {
  const ValueId result = flow[id].outputs[0];
  for (size_t place = 0; place < 2 && flow[id].inputs.size() == 2; ++place) {
    const std::optional<float> bound = flow.scalar(flow[id].inputs[place]);
    const ValueId x = flow[id].inputs[1 - place];
    if (!bound || std::isnan(*bound) || flow.shape(x) != flow.shape(result)) continue;
    const bool is_lower = flow.is(id, "Max");
    const Activation clip{Activation::Kind::kClip, is_lower ? *bound : -INFINITY,
                          is_lower ? INFINITY : *bound};
    flow.fuse({id},
              {.form = ActivationForm{clip}, .main = flow[id].main, .inputs = {x}, .outputs = {result}});
    return;
  }
}

}  // namespace

void fuse_activation(Dataflow& flow, OperationId id) {
  static const std::vector<ActivationPattern> kPatterns = make_activation_patterns();
  if (flow.is(id, "Max") || flow.is(id, "Min")) return fuse_bound(flow, id);
  if (!flow.is(id, "Mul") && !flow.is(id, "Div")) return;
  const ValueId result = flow[id].outputs[0];
  for (const ActivationPattern& candidate : kPatterns) {
    const std::optional<Match> found = match(flow, candidate.pattern, result);
    if (!found || flow.shape(found->captures[0]) != flow.shape(result)) continue;
    flow.fuse(found->members, {.form = ActivationForm{{candidate.kind}},
                               .main = flow[id].main,
                               .inputs = {found->captures[0]},
                               .outputs = {result}});
    return;
  }
}

Table<NodeId, bool> keep_together_activations(CutConstraints& constraints) {
  Table<NodeId, bool> is_member(constraints.graph().nodes.size());
  for (const ActivationPattern& candidate : make_activation_patterns()) {
    for (const NodeId id : is_member.ids()) {
      for (const NodeId member : keep_together_matches(constraints, candidate.pattern, id))
        is_member[member] = true;
    }
  }
  return is_member;
}

}  // namespace cuelight
