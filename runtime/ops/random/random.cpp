#include "cuelight/runtime/ops/random/random.h"

#include <bit>

#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// Marks the input as ours, whatever the model calls its own.
constexpr std::string_view kSeedMetadata = "cuelight.seed_input";

Status expect_keys(const NodeFacts& node, size_t own_inputs) {
  for (size_t key = own_inputs; key < node.input_count(); ++key) {
    if (!node.has_input(key) || node.input(key) != TensorType{DType::kInt64, {}})
      return invalid("it has too many inputs");
  }
  return {};
}

Result<DType> drawn_type(const NodeFacts& node, size_t own_inputs, DType otherwise) {
  CUELIGHT_TRY(expect_keys(node, own_inputs));
  const int64_t number = node.attributes().integer("dtype", static_cast<int64_t>(otherwise));
  const std::optional<DType> dtype = dtype_from_onnx(number);
  if (!dtype || bits_of(*dtype) < 8) return unsupported("it cannot draw numbers of element type {}", number);
  return *dtype;
}

Result<Types> drawn_reals(const NodeFacts& node, size_t own_inputs, const TensorType& like) {
  CUELIGHT_ASSIGN(const DType dtype, drawn_type(node, own_inputs, like.dtype));
  if (!is_floating(dtype)) return invalid("it draws floats, not {}", name_of(dtype));
  return one_output(dtype, like.shape);
}

Result<Types> infer_random(const NodeFacts& node) {
  return drawn_reals(node, 0, {DType::kFloat32, node.attributes().integers("shape")});
}

Result<Types> infer_random_like(const NodeFacts& node) { return drawn_reals(node, 1, node.input(0)); }

Result<Types> infer_bernoulli(const NodeFacts& node) {
  if (!is_floating(node.input(0).dtype))
    return invalid("its input is {}, but must be floats", name_of(node.input(0).dtype));
  CUELIGHT_ASSIGN(const DType dtype, drawn_type(node, 1, node.input(0).dtype));
  return one_output(dtype, node.input(0).shape);
}

Result<Types> infer_multinomial(const NodeFacts& node) {
  const TensorType& scores = node.input(0);
  if (!is_floating(scores.dtype) || scores.rank() != 2 || scores.shape[1] == 0)
    return invalid("its input is {}, but must be floats of shape [batch, classes]", to_string(scores));
  CUELIGHT_ASSIGN(const DType dtype, drawn_type(node, 1, DType::kInt32));
  if (dtype != DType::kInt32 && dtype != DType::kInt64)
    return invalid("it draws int32 or int64, not {}", name_of(dtype));
  return one_output(dtype, {scores.shape[0], node.attributes().integer("sample_size", 1)});
}

Result<Types> infer_dropout(const NodeFacts& node) {
  CUELIGHT_TRY(expect_keys(node, kDropoutInputs));
  CUELIGHT_ASSIGN(const double ratio, dropout_ratio(node));
  if (ratio > 0 && !is_floating(node.input(0).dtype))
    return invalid("its input is {}, but must be floats", name_of(node.input(0).dtype));
  if (ratio > 0 && (node.input_count() == kDropoutInputs || node.node().outputs.size() == 1))
    return unsupported("training_mode is set, but this plan has no seed for it; compile the model again");
  Types types(node.node().outputs.size(), node.input(0));
  if (types.size() > 1 && node.opset() >= 10) types[1].dtype = DType::kBool;
  return types;
}

// Whether any run could have a Dropout in training mode.
bool may_train(const Graph& graph, const Node& node) {
  if (node.inputs.size() < kDropoutInputs || node.inputs[2] == kNoValue) return false;
  const std::optional<Tensor>& mode = graph.values[node.inputs[2]].constant;
  return !mode || mode->size() != 1 || mode->as_double(0) != 0 ||
         std::ranges::count(graph.inputs, node.inputs[2], &GraphPort::value) > 0;
}

// Dropout's is an integer, and the others' a float.
std::optional<int64_t> own_seed_of(const Node& node) {
  if (const auto* seed = node.attributes.find<float>("seed")) return std::bit_cast<int32_t>(*seed);
  if (const auto* seed = node.attributes.find<int64_t>("seed")) return *seed;
  return std::nullopt;
}

Result<ValueId> add_key(Graph& graph, std::string name, int64_t number) {
  CUELIGHT_ASSIGN(Tensor key, Tensor::of<int64_t>({}, {number}));
  return graph.values.add({std::move(name), std::move(key)});
}

Result<ValueId> run_seed(Graph& graph) {
  if (const std::optional<size_t> port = find_seed_input(graph)) return graph.inputs[*port].value;
  std::string name(kSeedInput);
  while (std::ranges::count(graph.values, name, &Value::name)) name += '_';
  CUELIGHT_ASSIGN(const ValueId seed, add_key(graph, name, 0));
  graph.inputs.push_back({seed, {name, DType::kInt64, std::vector<Dim>(), true}});
  graph.metadata[std::string(kSeedMetadata)] = name;
  return seed;
}

}  // namespace

void add_random_rules(Rules& rules) {
  const auto add = [&](OpRule rule) {
    rule.inputs.max = kVariadic;
    rule.attributes.insert(rule.attributes.end(), {{"dtype", kInt}, {"seed", kFloat}});
    rule.is_random = true;
    rules.push_back(std::move(rule));
  };
  const AttributeRule shape{"shape", kInts, true};
  const AttributeRule mean{"mean", kFloat}, scale{"scale", kFloat}, low{"low", kFloat}, high{"high", kFloat};
  add({.name = "RandomNormal", .inputs = {0}, .attributes = {mean, scale, shape}, .infer = infer_random});
  add({.name = "RandomUniform", .inputs = {0}, .attributes = {low, high, shape}, .infer = infer_random});
  add({.name = "RandomNormalLike", .attributes = {mean, scale}, .infer = infer_random_like});
  add({.name = "RandomUniformLike", .attributes = {low, high}, .infer = infer_random_like});
  add({.name = "Bernoulli", .since = 15, .infer = infer_bernoulli});
  add({.name = "Multinomial", .since = 7, .attributes = {{"sample_size", kInt}}, .infer = infer_multinomial});
  rules.push_back({.name = "Dropout",
                   .since = 7,
                   .inputs = {1, kDropoutInputs + 2 + kMaxNesting},
                   .outputs = {1, 2},
                   .attributes = {{"ratio", kFloat}, {"seed", kInt}},
                   .infer = infer_dropout,
                   .shape_inputs = {1, 2},
                   .is_view = true,
                   .layout = LayoutUse::kAny,
                   .is_random = true});
}

Result<double> dropout_ratio(const NodeFacts& node) {
  const Tensor* training = node.constant(2);
  if (training && training->size() != 1) return invalid("training_mode must have one element");
  if (!training || training->as_double(0) == 0) return 0.0;
  const Tensor* given = node.constant(1);
  if (given && given->size() != 1) return invalid("the ratio must have one element");
  const double ratio = given ? given->as_double(0) : 0.5;
  if (!(ratio >= 0 && ratio < 1))
    return invalid("the ratio is {}, but must be 0 or more, and below 1", ratio);
  return ratio;
}

std::optional<size_t> find_seed_input(const Graph& graph) {
  const auto marked = graph.metadata.find(std::string(kSeedMetadata));
  for (size_t port = 0; marked != graph.metadata.end() && port < graph.inputs.size(); ++port) {
    const Port& input = graph.inputs[port].port;
    if (input.name == marked->second && input.has_default && type_text(input) == "int64[]") return port;
  }
  return std::nullopt;
}

Status add_random_keys(Graph& graph) {
  const BodyOwners owners = owners_of_bodies(graph);
  for (const NodeId id : graph.nodes.ids()) {
    Node& node = graph.nodes[id];
    if (!rule_of(node).is_random) continue;
    if (node.op == "Dropout") {
      if (!may_train(graph, node)) continue;
      node.outputs.resize(2, kNoValue);  // With one, it would be taken for a view of its input.
    }
    const std::optional<int64_t> own_seed = own_seed_of(node);
    CUELIGHT_ASSIGN(node.inputs.emplace_back(),
                    own_seed ? add_key(graph, node.name + "/seed", *own_seed) : run_seed(graph));
    CUELIGHT_ASSIGN(node.inputs.emplace_back(), add_key(graph, node.name + "/place", index_of(id)));
    for (BodyId body = node.within; body != kMainGraph;) {
      const Node& owner = graph.nodes[owners.at(body)];
      if (!owner.bodies[0].inputs.empty()) node.inputs.push_back(owner.bodies[0].inputs[0]);
      body = owner.within;
    }
  }
  return {};
}

}  // namespace cuelight
