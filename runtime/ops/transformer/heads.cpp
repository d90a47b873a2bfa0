#include "cuelight/runtime/ops/transformer/heads.h"

#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight {

Heads heads_in(const Shape& shape, int64_t heads) {
  const Shape strides = element_count(shape) > 0 ? strides_of(shape) : Shape(shape.size());
  if (shape.size() == 4) return {shape[0], shape[1], shape[2], shape[3], strides[0], strides[1], strides[2]};
  const int64_t size = shape[2] / heads;
  return {shape[0], heads, shape[1], size, strides[0], size * strides[2], strides[1]};
}

Result<Heads> heads_of(const NodeFacts& node, size_t input, std::string_view attribute) {
  const Shape& shape = node.input(input).shape;
  if (shape.size() == 4) return heads_in(shape, 0);
  if (shape.size() != 3)
    return invalid("input {} has shape {}, and needs 3 or 4 axes", input, to_string(shape));
  const int64_t heads = node.attributes().integer(attribute, 0);
  if (heads < 1 || shape[2] % heads != 0) {
    return invalid("input {} has shape {}, so '{}' must divide its last axis, but is {}", input,
                   to_string(shape), attribute, heads);
  }
  // Any number divides an empty axis.
  CUELIGHT_TRY(check_limits({DType::kFloat32, {shape[0], heads, shape[1]}}));
  return heads_in(shape, heads);
}

Heads heads_in_columns(const Shape& shape, int64_t first, int64_t width, int64_t heads) {
  const int64_t size = width / heads;
  if (element_count(shape) == 0) return {shape[0], heads, shape[1], size};
  return {shape[0], heads, shape[1], size, shape[1] * shape[2], size, shape[2], first};
}

Status expect_groups(const Heads& queries, const Heads& keys, const Heads& values) {
  const auto text = [](const Heads& of) { return to_string(Shape{of.batch, of.heads, of.length, of.size}); };
  if (keys.batch != queries.batch || keys.size != queries.size || values.batch != keys.batch ||
      values.heads != keys.heads || values.length != keys.length) {
    return invalid("as [batch, heads, length, size], queries {}, keys {} and values {} do not fit each other",
                   text(queries), text(keys), text(values));
  }
  if (queries.heads > 0 && (keys.heads == 0 || queries.heads % keys.heads != 0))
    return invalid("{} heads of queries are no multiple of {} heads of keys", queries.heads, keys.heads);
  return {};
}

}  // namespace cuelight
