#include "cuelight/runtime/ops/transformer/rotary.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_rotary(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals_like_first(node, {Rotary::kCosines, Rotary::kSines}));
  if (node.input(0).dtype == DType::kFloat64) return invalid("ONNX does not define it for float64");
  CUELIGHT_TRY(expect_input_dtype(node, Rotary::kPositions, "position_ids", {DType::kInt64}));
  CUELIGHT_TRY(rotary_node(node));
  return Types{node.input(0)};
}

}  // namespace

Result<Rotary> rotary_node(const NodeFacts& node) {
  using enum Rotary::Input;
  CUELIGHT_ASSIGN(const Heads x, heads_of(node, kX, "num_heads"));
  int64_t rotated = node.attributes().integer("rotary_embedding_dim", 0);
  if (rotated == 0) rotated = x.size;
  if (rotated < 0 || rotated > x.size || rotated % 2 != 0)
    return invalid("cannot rotate {} of a head's {} elements in pairs", rotated, x.size);

  const bool has_positions = node.has_input(kPositions);
  CUELIGHT_TRY(expect_input_rank(node, kCosines, "cos_cache", has_positions ? 2 : 3));
  Shape cache = node.input(kCosines).shape;
  cache.back() = rotated / 2;
  CUELIGHT_TRY(expect_input_shape(node, kCosines, "cos_cache", cache));
  CUELIGHT_TRY(expect_input_shape(node, kSines, "sin_cache", cache));
  const Shape tokens{x.batch, x.length};
  const Shape given = has_positions ? node.input(kPositions).shape : Shape{cache[0], cache[1]};
  if (!broadcasts_to(given, tokens)) {
    return invalid("{} for {} tokens, but the input has {}",
                   has_positions ? "position_ids is" : "the caches are", to_string(given), to_string(tokens));
  }
  return Rotary{x, rotated / 2, node.attributes().integer("interleaved", 0) != 0,
                broadcast_strides(given, tokens)};
}

void add_rotary_rules(Rules& rules) {
  rules.push_back({.name = "RotaryEmbedding",
                   .since = 23,
                   .inputs = {3, 4},
                   .attributes = {{"interleaved", kInt}, {"num_heads", kInt}, {"rotary_embedding_dim", kInt}},
                   .infer = infer_rotary});
}

}  // namespace cuelight
