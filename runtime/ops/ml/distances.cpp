#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/ml/features.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Result<Types> infer_distances(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  const Shape& a = node.input(0).shape;
  const Shape& b = node.input(1).shape;
  if (a.size() != 2 || b.size() != 2 || a[1] != b[1]) {
    return invalid("the inputs have shapes {} and {}, but must be matrices with as many columns",
                   to_string(a), to_string(b));
  }
  const std::string metric = node.attributes().text("metric", "sqeuclidean");
  if (metric != "sqeuclidean" && metric != "euclidean")
    return unsupported("metric '{}' is not supported; use euclidean or sqeuclidean", printable(metric));
  return one_output(node.input(0).dtype, {a[0], b[0]});
}

double distance_multiply_adds(const NodeFacts& node, const TensorType& output) {
  return static_cast<double>(output.size()) * static_cast<double>(node.input(0).shape[1]);
}

}  // namespace

void add_distance_rule(Rules& rules) {
  rules.push_back({.name = "com.microsoft.CDist",
                   .inputs = {2, 2},
                   .attributes = {{"metric", kString}},
                   .infer = infer_distances,
                   .multiply_adds = distance_multiply_adds});
}

}  // namespace cuelight
