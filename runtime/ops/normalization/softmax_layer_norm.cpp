#include "cuelight/runtime/ops/normalization/softmax_layer_norm.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_softmax(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_TRY(softmax_axes(node));
  return Types{node.input(0)};
}

Result<Types> infer_layer_norm(const NodeFacts& node) {
  if (has_type_of_scale(node.node())) CUELIGHT_TRY(expect_each_real(node, {0, 1, 2}));
  if (is_centred(node.node())) CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_ASSIGN(const LayerNormForm form, layer_norm_attributes(node));
  CUELIGHT_ASSIGN(const DType stash, precision_attribute(node, "stash_type"));
  const TensorType& x = node.input(0);
  for (const size_t input : {1, 2}) {
    if (node.has_input(input) && !broadcasts_to(node.input(input).shape, x.shape)) {
      return invalid("the {} has shape {}, which does not broadcast to {}", input == 1 ? "scale" : "bias",
                     to_string(node.input(input).shape), to_string(x.shape));
    }
  }
  TensorType statistic{stash, x.shape};
  std::fill(statistic.shape.begin() + form.axis, statistic.shape.end(), 1);
  Types types{{node.input(1).dtype, x.shape}};
  types.resize(node.node().outputs.size(), statistic);
  return types;
}

}  // namespace

Result<SoftmaxAxes> softmax_axes(const NodeFacts& node) {
  const bool flattens = node.opset() < 13;
  const int64_t rank = node.input(0).rank();
  const int64_t stated = node.attributes().integer("axis", flattens ? 1 : -1);
  if (rank == 0 && (stated == 0 || stated == -1)) return SoftmaxAxes{0, 0};  // As in PyTorch, a row of one.
  CUELIGHT_ASSIGN(const int64_t axis, normalize_axis(stated, rank));
  return SoftmaxAxes{axis, flattens ? rank : axis + 1};
}

Result<LayerNormForm> layer_norm_attributes(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, -1));
  return LayerNormForm{axis, node.attributes().real("epsilon", 1e-5f)};
}

bool is_centred(const Node& layer_norm) { return layer_norm.op == "LayerNormalization"; }

bool has_type_of_scale(const Node& node) {
  return node.op == "RMSNormalization" || node.op == "SimplifiedLayerNormalization" ||
         (node.op == "LayerNormalization" && node.opset < 17);
}

void add_softmax_layer_norm_rules(Rules& rules) {
  for (const char* name : {"Softmax", "LogSoftmax"}) {
    rules.push_back({.name = name, .attributes = {{"axis", kInt}}, .infer = infer_softmax});
  }
  // ONNX has it from opset 17, and ONNX Runtime's optimiser writes it into older models too.
  rules.push_back({.name = "LayerNormalization",
                   .inputs = {2, 3},
                   .outputs = {1, 3},
                   .attributes = {{"axis", kInt}, {"epsilon", kFloat}, {"stash_type", kInt}},
                   .infer = infer_layer_norm});
  // ONNX Runtime's name for RMSNormalization. Its second output is the inverse deviation.
  rules.push_back({.name = "SimplifiedLayerNormalization",
                   .inputs = {2, 2},
                   .outputs = {1, 2},
                   .attributes = {{"axis", kInt}, {"epsilon", kFloat}, {"stash_type", kInt}},
                   .infer = infer_layer_norm});
  rules.push_back({.name = "RMSNormalization",
                   .since = 23,
                   .inputs = {2, 2},
                   .attributes = {{"axis", kInt}, {"epsilon", kFloat}, {"stash_type", kInt}},
                   .infer = infer_layer_norm});
}

}  // namespace cuelight
