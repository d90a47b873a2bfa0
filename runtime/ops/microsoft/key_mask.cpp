#include "cuelight/runtime/ops/microsoft/key_mask.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_key_mask(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const KeyMask mask, key_mask_of(node));
  CUELIGHT_TRY(mask.check(node.input(0), "the mask"));
  const int64_t rows = mask.earlier || node.input(0).rank() == 3 ? mask.queries : 1;
  return one_output(DType::kFloat32, {mask.batch, 1, rows, mask.keys});
}

}  // namespace

Status KeyMask::check(const TensorType& mask, std::string_view name) const {
  if (mask.dtype != DType::kInt32) return invalid("{} must be int32, not {}", name, name_of(mask.dtype));
  if (mask.rank() == 4) return unsupported("{} has 4 axes, which ONNX Runtime takes only on a GPU", name);
  for (const Shape& form : {Shape{batch}, Shape{2 * batch}, Shape{3 * batch + 2}, Shape{batch, keys},
                            Shape{batch, queries, keys}}) {
    if (mask.shape == form) return {};
  }
  return invalid("{0} has shape {1}, and must have [{2}], [{3}], [{4}], [{2},{5}] or [{2},{6},{5}]", name,
                 to_string(mask.shape), batch, 2 * batch, 3 * batch + 2, keys, queries);
}

std::vector<Attribute> KeyMask::attributes() const {
  std::vector<Attribute> all = {{"batch", batch}, {"queries", queries}, {"keys", keys}, {"filter", filter}};
  if (earlier) all.push_back({"earlier", *earlier});
  return all;
}

Result<KeyMask> key_mask_of(const NodeFacts& node) {
  KeyMask mask{.filter = node.attributes().real("filter", 0)};
  CUELIGHT_ASSIGN(mask.batch, integer_attribute(node, "batch", 0, 0, kMaxTensorBytes));
  CUELIGHT_ASSIGN(mask.queries, integer_attribute(node, "queries", 0, 0, kMaxTensorBytes));
  CUELIGHT_ASSIGN(mask.keys, integer_attribute(node, "keys", 0, 0, kMaxTensorBytes));
  if (node.attributes().find<int64_t>("earlier")) {
    CUELIGHT_ASSIGN(mask.earlier, integer_attribute(node, "earlier", 0, 0, mask.keys));
  }
  return mask;
}

void add_key_mask_rules(Rules& rules) {
  rules.push_back(
      {.name = KeyMask::kName,
       .attributes =
           {{"batch", kInt}, {"earlier", kInt}, {"filter", kFloat}, {"keys", kInt}, {"queries", kInt}},
       .infer = infer_key_mask});
}

}  // namespace cuelight
