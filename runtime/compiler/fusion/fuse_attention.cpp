#include <cmath>
#include <numeric>

#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/movement/transpose.h"

namespace cuelight {
namespace {

std::vector<int64_t> identity_permutation(size_t rank) {
  std::vector<int64_t> permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

// Collects the nodes around one Softmax. Each peel_ function steps back over nodes that only the next reads.
class AttentionFinder {
 public:
  AttentionFinder(const Dataflow& flow, size_t rank) : flow_(flow), rank_(rank) {}

  // The product that makes `scores`, through constant factors.
  OperationId find_product(ValueId scores) {
    while (peel_factor(scores)) {
    }
    const OperationId product = private_producer(scores);
    return flow_.is(product, "MatMul") ? product : kNoOperation;
  }

  std::vector<int64_t> peel_operand(ValueId& value, bool with_factors) {
    std::vector<int64_t> permutation = identity_permutation(rank_);
    while (true) {
      if (with_factors && peel_factor(value)) continue;
      if (peel_flat_swap(value)) {
        std::vector<int64_t> swap = identity_permutation(rank_);
        std::swap(swap[rank_ - 1], swap[rank_ - 2]);
        permutation = permuted(swap, permutation);
        continue;
      }
      const OperationId transpose = private_producer(value);
      if (!flow_.is(transpose, "Transpose")) return permutation;
      permutation = permuted(permutation_of(transpose), permutation);
      members.push_back(transpose);
      value = flow_[transpose].inputs[0];
    }
  }

  std::vector<int64_t> permutation_of(OperationId transpose) const {
    const Fact* input = &flow_.fact(flow_[transpose].inputs[0]);
    return transpose_permutation({flow_.node(transpose), {&input, 1}});
  }

  std::vector<OperationId> members;
  double scale = 1;

 private:
  OperationId private_producer(ValueId value) const {
    return flow_.sole_user(value) == kNoOperation ? kNoOperation : flow_.producer(value);
  }

  // PyTorch swaps the last two axes by way of a tensor that has one batch axis.
  bool peel_flat_swap(ValueId& value) {
    std::vector<OperationId> found;
    ValueId source = value;
    for (const std::string_view op : {"Reshape", "Transpose", "Reshape"}) {
      if (!flow_.is(found.emplace_back(private_producer(source)), op)) return false;
      source = flow_[found.back()].inputs[0];
    }
    Shape swapped = flow_.shape(value);
    std::swap(swapped[rank_ - 1], swapped[rank_ - 2]);
    const Shape& flat = flow_.shape(flow_[found[1]].inputs[0]);
    if (flow_.shape(source) != swapped || permutation_of(found[1]) != Shape{0, 2, 1} ||
        !std::equal(flat.begin() + 1, flat.end(), swapped.end() - 2)) {
      return false;
    }
    members.insert(members.end(), found.begin(), found.end());
    value = source;
    return true;
  }

  bool peel_factor(ValueId& value) {
    const OperationId id = private_producer(value);
    const bool divides = flow_.is(id, "Div");
    if (!divides && !flow_.is(id, "Mul")) return false;
    const std::vector<ValueId>& inputs = flow_[id].inputs;
    const size_t constant = !divides && flow_.scalar(inputs[0]) ? 0 : 1;
    const std::optional<float> factor = flow_.scalar(inputs[constant]);
    if (!factor || *factor == 0 || flow_.shape(inputs[1 - constant]) != flow_.shape(value)) return false;
    scale = divides ? scale / *factor : scale * *factor;
    members.push_back(id);
    value = inputs[1 - constant];
    return true;
  }

  const Dataflow& flow_;
  size_t rank_;
};

// A Softmax over the last axis, and perhaps the IsNaN and Where with which PyTorch gives zeros to a row that
// sees no key, or the Flatten and Reshape with which ONNX's converter raises its opset.
struct GuardedSoftmax {
  OperationId softmax;
  ValueId scores;
  std::vector<OperationId> guard;
  ValueId zero = kNoValue;
};

std::optional<GuardedSoftmax> flattened_softmax_that_ends_at(const Dataflow& flow, OperationId reshape) {
  const OperationId softmax = flow.producer(flow[reshape].inputs[0]);
  if (!flow.is(softmax, "Softmax")) return std::nullopt;
  const OperationId flatten = flow.producer(flow[softmax].inputs[0]);
  if (!flow.is(flatten, "Flatten")) return std::nullopt;
  const Shape& shape = flow.shape(flow[flatten].inputs[0]);
  if (shape.empty() || shape != flow.shape(flow[reshape].outputs[0]) ||
      shape.back() != flow.shape(flow[flatten].outputs[0]).back())
    return std::nullopt;
  return GuardedSoftmax{softmax, flow[flatten].inputs[0], {flatten, reshape}};
}

std::optional<GuardedSoftmax> softmax_that_ends_at(const Dataflow& flow, OperationId id) {
  if (flow.is(id, "Softmax")) return GuardedSoftmax{id, flow[id].inputs[0]};
  if (flow.is(id, "Reshape")) return flattened_softmax_that_ends_at(flow, id);
  if (!flow.is(id, "Where")) return std::nullopt;
  const std::vector<ValueId>& inputs = flow[id].inputs;
  const OperationId test = flow.producer(inputs[0]);
  if (test == kNoOperation || flow.node(test).op != "IsNaN" || flow[test].inputs[0] != inputs[2] ||
      flow.scalar(inputs[1]) != 0.F || !flow.is(flow.producer(inputs[2]), "Softmax") ||
      flow.shape(inputs[2]) != flow.shape(flow[id].outputs[0])) {
    return std::nullopt;
  }
  return GuardedSoftmax{
      flow.producer(inputs[2]), flow[flow.producer(inputs[2])].inputs[0], {test, id}, inputs[1]};
}

bool try_fuse(Dataflow& flow, const GuardedSoftmax& guarded, OperationId weighted_sum, ValueId scores,
              ValueId mask) {
  const OperationId softmax = guarded.softmax;
  const Shape& shape = flow.shape(guarded.scores);
  if (flow.shape(scores) != shape) return false;
  AttentionFinder finder(flow, shape.size());
  const OperationId product = finder.find_product(scores);
  if (product == kNoOperation) return false;

  std::vector<ValueId> inputs = {flow[product].inputs[0], flow[product].inputs[1],
                                 flow[weighted_sum].inputs[1]};
  for (const ValueId input : inputs) {
    const Shape& operand = flow.shape(input);
    // Against constants the plain products are faster, as they pack them once.
    if (flow.fact(input).data || operand.size() != shape.size() || element_count(operand) == 0 ||
        !std::equal(shape.begin(), shape.end() - 2, operand.begin())) {
      return false;
    }
  }
  AttentionForm form{.query = finder.peel_operand(inputs[0], true),
                     .key = finder.peel_operand(inputs[1], true),
                     .value = finder.peel_operand(inputs[2], false),
                     .output = identity_permutation(shape.size())};
  // Far from 1, moving the factor could take an operand or the scores out of float32's range.
  constexpr double kWidestScale = 1e4;
  if (!(std::abs(finder.scale) > 1 / kWidestScale && std::abs(finder.scale) < kWidestScale)) return false;
  form.scale = static_cast<float>(finder.scale);

  finder.members.insert(finder.members.end(), {product, softmax, weighted_sum});
  if (mask != kNoValue) finder.members.push_back(flow.producer(guarded.scores));
  ValueId result = flow[weighted_sum].outputs[0];
  if (const OperationId transpose = flow.sole_user(result); flow.is(transpose, "Transpose")) {
    form.output = finder.permutation_of(transpose);
    finder.members.push_back(transpose);
    result = flow[transpose].outputs[0];
  }
  inputs.insert(inputs.end(), {mask, guarded.zero});
  finder.members.insert(finder.members.end(), guarded.guard.begin(), guarded.guard.end());
  return flow.fuse(finder.members,
                   {.form = form, .main = flow[softmax].main, .inputs = inputs, .outputs = {result}});
}

// Joins what leads up to `last` through these operators, and is read by nothing else. Returns it and `last`.
std::vector<NodeId> keep_together_backwards(CutConstraints& constraints, NodeId last,
                                            std::initializer_list<std::string_view> ops) {
  std::vector<NodeId> members = {last};
  for (size_t next = 0; next < members.size(); ++next) {
    for (const ValueId input : constraints.graph().nodes[members[next]].inputs) {
      if (constraints.sole_reader(input) == kNoNode || !constraints.is(constraints.producer(input), ops))
        continue;
      members.push_back(constraints.producer(input));
      constraints.join(members.back(), last);
    }
  }
  return members;
}

bool may_be_attention_product(const CutConstraints& constraints, NodeId id) {
  return constraints.is(id, {"MatMul"}) &&
         std::ranges::none_of(constraints.graph().nodes[id].inputs,
                              [&](ValueId input) { return constraints.is_weight(input); });
}

}  // namespace

void fuse_attention(Dataflow& flow, OperationId id) {
  const std::optional<GuardedSoftmax> guarded = softmax_that_ends_at(flow, id);
  if (!guarded) return;
  const ValueId weights = flow[id].outputs[0];
  const int64_t rank = flow.fact(flow[guarded->softmax].inputs[0]).type.rank();
  const Node& softmax = flow.node(guarded->softmax);
  const int64_t axis = softmax.attributes.integer("axis", softmax.opset < 13 ? 1 : -1);
  const OperationId weighted_sum = flow.sole_user(weights);
  if (flow.shape(weights).size() < 2 || (axis != -1 && axis != rank - 1) ||
      !flow.is(weighted_sum, "MatMul") || flow[weighted_sum].inputs[0] != weights) {
    return;
  }

  const ValueId scores = guarded->scores;
  const OperationId add = flow.producer(scores);
  if (!flow.is(add, "Add")) {
    try_fuse(flow, *guarded, weighted_sum, scores, kNoValue);
    return;
  }
  const ValueId left = flow[add].inputs[0];
  const ValueId right = flow[add].inputs[1];
  if (!try_fuse(flow, *guarded, weighted_sum, left, right))
    try_fuse(flow, *guarded, weighted_sum, right, left);
}

void keep_together_attentions(CutConstraints& constraints) {
  for (const NodeId id : constraints.graph().nodes.ids()) {
    if (!constraints.is(id, {"Softmax"})) continue;
    const std::vector<NodeId>& readers = constraints.readers(constraints.graph().nodes[id].outputs[0]);
    const bool is_guarded =
        readers.size() == 2 && constraints.is(readers[0], {"IsNaN"}) && constraints.is(readers[1], {"Where"});
    // What lies between two partners goes with them.
    NodeId weighted_sum = constraints.follower(is_guarded ? readers[1] : id);
    NodeId last_of_scores = id;
    const NodeId before = constraints.producer(constraints.graph().nodes[id].inputs[0]);
    if (constraints.is(weighted_sum, {"Reshape"}) && constraints.is(before, {"Flatten"})) {
      weighted_sum = constraints.follower(weighted_sum);
      last_of_scores = before;
    }
    if (!may_be_attention_product(constraints, weighted_sum)) continue;
    std::vector<NodeId> products = {weighted_sum};
    for (const NodeId member : keep_together_backwards(constraints, last_of_scores, {"Add", "Mul", "Div"})) {
      for (const ValueId input : constraints.graph().nodes[member].inputs) {
        if (constraints.sole_reader(input) != kNoNode &&
            may_be_attention_product(constraints, constraints.producer(input)))
          products.push_back(constraints.producer(input));
      }
    }
    for (const NodeId product : products) {
      constraints.join(id, product);
      keep_together_backwards(constraints, product, {"Transpose", "Reshape", "Mul", "Div"});
    }
    if (constraints.is(constraints.follower(weighted_sum), {"Transpose"}))
      constraints.join(id, constraints.follower(weighted_sum));
  }
}

}  // namespace cuelight
