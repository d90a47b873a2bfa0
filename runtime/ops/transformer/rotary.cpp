#include "cuelight/runtime/ops/transformer/rotary.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

bool is_onnx_rotary(const NodeFacts& node) { return node.node().op == "RotaryEmbedding"; }

Rotary::Inputs rotary_inputs(const NodeFacts& node) {
  return is_onnx_rotary(node) ? Rotary::Inputs{1, 2, 3} : Rotary::Inputs{2, 3, 1};
}

Result<Types> infer_rotary(const NodeFacts& node) {
  const Rotary::Inputs at = rotary_inputs(node);
  CUELIGHT_TRY(expect_reals_like_first(node, {at.cosines, at.sines}));
  if (node.input(0).dtype == DType::kFloat64) return invalid("ONNX does not define it for float64");
  CUELIGHT_TRY(expect_input_dtype(node, at.positions, "position_ids", {DType::kInt64}));
  CUELIGHT_TRY(rotary_node(node));
  return Types{node.input(0)};
}

// In com.microsoft the caches may tell the size of a head.
Result<Heads> rotated_heads(const NodeFacts& node, int64_t cache_columns) {
  const Shape& shape = node.input(0).shape;
  if (is_onnx_rotary(node) || shape.size() != 3 || node.attributes().integer("num_heads", 0) != 0 ||
      node.attributes().integer("rotary_embedding_dim", 0) != 0) {
    return heads_of(node, 0, "num_heads");
  }
  if (cache_columns == 0 || shape[2] == 0 || shape[2] % (2 * cache_columns) != 0) {
    return invalid("the input has shape {}, and cannot be cut into heads for caches of {} columns",
                   to_string(shape), cache_columns);
  }
  return heads_in(shape, shape[2] / (2 * cache_columns));
}

Result<RotarySections> rotary_sections(const NodeFacts& node, int64_t pairs) {
  const Shape given = node.attributes().integers("mrope_section");
  const auto fits = [&](int64_t count) { return count >= 0 && count <= pairs; };
  if (given.size() != 3 || !std::ranges::all_of(given, fits) || given[0] + given[1] != pairs - given[2])
    return invalid("mrope_section is {}, and must be 3 counts that add up to {}", to_string(given), pairs);
  CUELIGHT_ASSIGN(const int64_t layout, integer_attribute(node, "mrope_layout", 0, 0, 1));
  return RotarySections{{given[0], given[1], given[2]}, layout == 1, node.attributes().real("scale", 1)};
}

}  // namespace

Result<Rotary> rotary_node(const NodeFacts& node) {
  const Rotary::Inputs at = rotary_inputs(node);
  const bool is_onnx = is_onnx_rotary(node);
  const bool has_sections = node.node().op == "com.microsoft.MRotaryEmbedding";
  const bool has_positions = node.has_input(at.positions);
  CUELIGHT_TRY(expect_input_rank(node, at.cosines, "cos_cache", has_positions ? 2 : 3));
  Shape cache = node.input(at.cosines).shape;
  CUELIGHT_ASSIGN(const Heads x, rotated_heads(node, cache.back()));
  int64_t rotated = node.attributes().integer("rotary_embedding_dim", 0);
  if (rotated == 0) rotated = x.size;
  if (rotated < 0 || rotated > x.size || rotated % 2 != 0)
    return invalid("cannot rotate {} of a head's {} elements in pairs", rotated, x.size);

  // com.microsoft's RotaryEmbedding also takes caches as wide as a whole head's, and reads them as if their
  // rows were shorter.
  if (is_onnx || has_sections || cache.back() != x.size / 2) cache.back() = rotated / 2;
  CUELIGHT_TRY(expect_input_shape(node, at.cosines, "cos_cache", cache));
  CUELIGHT_TRY(expect_input_shape(node, at.sines, "sin_cache", cache));
  const Shape tokens{x.batch, x.length};
  if (has_sections) {
    CUELIGHT_TRY(expect_input_shape(node, at.positions, "position_ids", {3, x.batch, x.length}));
    CUELIGHT_ASSIGN(const RotarySections sections, rotary_sections(node, rotated / 2));
    return Rotary{.at = at,
                  .x = x,
                  .pairs = rotated / 2,
                  .is_interleaved = node.attributes().integer("interleaved", 0) == 1,
                  .sections = sections};
  }
  const Shape given = has_positions ? node.input(at.positions).shape : Shape{cache[0], cache[1]};
  if (!broadcasts_to(given, tokens)) {
    return invalid("{} for {} tokens, but the input has {}",
                   has_positions ? "position_ids is" : "the caches are", to_string(given), to_string(tokens));
  }
  const bool has_one_position = !is_onnx && given.size() < 2 && element_count(given) == 1;
  if (!is_onnx && !has_one_position)
    CUELIGHT_TRY(expect_input_shape(node, at.positions, "position_ids", tokens));
  return Rotary{.at = at,
                .x = x,
                .pairs = rotated / 2,
                .is_interleaved = node.attributes().integer("interleaved", 0) != 0,
                .token_strides = broadcast_strides(given, tokens),
                .counts_from_one_position = has_one_position,
                .takes_negative_positions = is_onnx};
}

void add_rotary_rules(Rules& rules) {
  rules.push_back({.name = "RotaryEmbedding",
                   .since = 23,
                   .inputs = {3, 4},
                   .attributes = {{"interleaved", kInt}, {"num_heads", kInt}, {"rotary_embedding_dim", kInt}},
                   .infer = infer_rotary});
  // "is_packed_batching" and "scale" have no effect on ONNX Runtime's answer.
  rules.push_back({.name = "com.microsoft.RotaryEmbedding",
                   .inputs = {4, 4},
                   .attributes = {{"interleaved", kInt},
                                  {"is_packed_batching", kInt},
                                  {"num_heads", kInt},
                                  {"rotary_embedding_dim", kInt},
                                  {"scale", kFloat}},
                   .infer = infer_rotary});
  OpRule multimodal = rules.back();
  multimodal.name = "com.microsoft.MRotaryEmbedding";
  multimodal.attributes.insert(multimodal.attributes.end(),
                               {{"mrope_layout", kInt}, {"mrope_section", kInts, true}});
  rules.push_back(std::move(multimodal));
}

}  // namespace cuelight
