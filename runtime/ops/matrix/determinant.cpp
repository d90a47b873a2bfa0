#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// One core eliminates a whole matrix, without blocking for the cache. This one takes a few seconds.
constexpr int64_t kLargestDeterminant = 2048;

Result<Types> infer_det(const NodeFacts& node) {
  const Shape& shape = node.input(0).shape;
  if (shape.size() < 2 || shape.back() != shape[shape.size() - 2]) {
    return invalid("the input has shape {}, but must hold square matrices", to_string(shape));
  }
  if (shape.back() > kLargestDeterminant) {
    return unsupported("the matrices have {} rows, and the limit is {}", shape.back(), kLargestDeterminant);
  }
  CUELIGHT_TRY(expect_reals(node));
  return one_output(node.input(0).dtype, {shape.begin(), shape.end() - 2});
}

double det_multiply_adds(const NodeFacts& node, const TensorType&) {
  return static_cast<double>(node.input(0).size()) * static_cast<double>(node.input(0).shape.back()) / 3;
}

}  // namespace

void add_determinant_rules(Rules& rules) {
  rules.push_back({.name = "Det", .since = 11, .infer = infer_det, .multiply_adds = det_multiply_adds});
}

}  // namespace cuelight
