#include "cuelight/runtime/ops/microsoft/embed_skip_norm.h"

#include <array>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

constexpr std::string_view kSkipNormName = "com.microsoft.SkipLayerNormalization";
constexpr std::string_view kQuantizedEmbedNormName = "com.microsoft.QEmbedLayerNormalization";

Result<Types> infer_skip_norm(const NodeFacts& node) {
  using enum SkipNormOperands::Input;
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  const TensorType& x = node.input(kX);
  if (x.rank() != 2 && x.rank() != 3)
    return invalid("the input has shape {}, and must have 2 or 3 axes", to_string(x.shape));
  const Shape& skip = node.input(kSkip).shape;
  if (skip.size() < 2 || !broadcasts_to(skip, x.shape) ||
      !std::equal(skip.end() - 2, skip.end(), x.shape.end() - 2)) {
    return invalid("skip has shape {}, and must have {} or that of one sample", to_string(skip),
                   to_string(x.shape));
  }
  const SkipNormOperands at = skip_norm_operands(node.node());
  CUELIGHT_TRY(expect_input_shape(node, kGamma, "gamma", {x.shape.back()}));
  CUELIGHT_TRY(expect_input_shape(node, at.beta, "beta", {x.shape.back()}));
  CUELIGHT_TRY(expect_input_shape(node, at.bias, "bias", {x.shape.back()}));
  TensorType statistic = x;
  statistic.shape.back() = 1;
  return Types{x, statistic, statistic, x};
}

Status check_embedding_type(const NodeFacts& node, size_t input, std::string_view name) {
  const EmbedNormOperands at = embed_norm_operands(node.node());
  const DType dtype = node.input(input).dtype;
  if (!at.is_quantized)
    return dtype == DType::kFloat32 ? Status() : unsupported("{} inputs are not supported", name_of(dtype));
  const size_t scale = EmbedNormOperands::scale_of(input);
  const size_t zero = EmbedNormOperands::zero_of(input);
  if (!node.has_input(scale) || !node.has_input(zero))
    return invalid("{} needs a scale and a zero point", name);
  CUELIGHT_TRY(expect_input_dtype(node, input, name, {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_same_dtype(node, zero, input));
  if (node.input(scale).dtype != DType::kFloat32)
    return unsupported("{} scales are not supported", name_of(node.input(scale).dtype));
  return expect_one_element(node, {scale, zero});
}

// The three tables, gamma and beta.
Status check_embeddings(const NodeFacts& node) {
  using enum EmbedNormOperands::Input;
  constexpr std::array<std::string_view, 5> kNames = {"word_embedding", "position_embedding",
                                                      "segment_embedding", "gamma", "beta"};
  for (size_t input = kWords; input <= kBeta; ++input) {
    const std::string_view name = kNames[input - kWords];
    if (!node.has_input(input)) {
      if (input == kSegments && !node.has_input(kSegmentIds)) continue;
      return invalid("{} is omitted, but it is required", name);
    }
    CUELIGHT_TRY(check_embedding_type(node, input, name));
    CUELIGHT_TRY(expect_input_rank(node, input, name, input <= kSegments ? 2 : 1));
    Shape shape = node.input(input).shape;
    shape.back() = node.input(kWords).shape[1];
    CUELIGHT_TRY(expect_input_shape(node, input, name, shape));
  }
  return {};
}

Result<Types> infer_embed_norm(const NodeFacts& node) {
  using enum EmbedNormOperands::Input;
  const EmbedNormOperands at = embed_norm_operands(node.node());
  CUELIGHT_TRY(check_embeddings(node));
  CUELIGHT_TRY(expect_input_dtype(node, kIds, "input_ids", {DType::kInt32}));
  CUELIGHT_TRY(expect_input_rank(node, kIds, "input_ids", 2));
  const TensorType& ids = node.input(kIds);
  CUELIGHT_TRY(expect_input_type(node, kSegmentIds, "segment_ids is", ids));
  CUELIGHT_TRY(expect_input_type(node, kMask, "the mask is", ids));
  if (!node.has_input(at.position_ids)) {
    if (const int64_t rows = node.input(kPositions).shape[0]; ids.shape[1] > rows)
      return invalid("there are {} tokens, but position_embedding has {} rows", ids.shape[1], rows);
  } else if (node.input(at.position_ids) != TensorType{DType::kInt32, {1, ids.shape[1]}}) {
    CUELIGHT_TRY(expect_input_type(node, at.position_ids, "position_ids is", ids));
  }
  const TensorType result{DType::kFloat32, {ids.shape[0], ids.shape[1], node.input(kWords).shape[1]}};
  return Types{result, {DType::kInt32, {ids.shape[0]}}, result};
}

}  // namespace

SkipNormOperands skip_norm_operands(const Node& node) {
  if (node.op == kSkipNormName) return {.centres = true, .beta = 3, .bias = 4};
  return {.centres = false, .beta = SIZE_MAX, .bias = 3};
}

EmbedNormOperands embed_norm_operands(const Node& node) {
  if (node.op == kQuantizedEmbedNormName) return {.is_quantized = true, .position_ids = SIZE_MAX};
  return {.is_quantized = false, .position_ids = 8};
}

void add_embed_skip_norm_rules(Rules& rules) {
  const auto add = [&](std::string_view name, Arity inputs, Arity outputs, decltype(OpRule::infer) infer) {
    rules.push_back({.name = name,
                     .inputs = inputs,
                     .outputs = outputs,
                     .attributes = {{"epsilon", kFloat}},
                     .infer = infer});
  };
  add(kSkipNormName, {3, 5}, {1, 4}, infer_skip_norm);
  add("com.microsoft.SkipSimplifiedLayerNormalization", {3, 4}, {1, 4}, infer_skip_norm);
  add(kQuantizedEmbedNormName, {1, 18}, {1, 2}, infer_embed_norm);
  add("com.microsoft.EmbedLayerNormalization", {1, 9}, {1, 3}, infer_embed_norm);
  rules.back().attributes.push_back(
      {"mask_index_type", kInt});  // Only ONNX Runtime's shape inference reads it.
}

}  // namespace cuelight
