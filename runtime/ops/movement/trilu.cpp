#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_trilu(const NodeFacts& node) {
  if (node.input(0).rank() < 2) {
    return invalid("the input has shape {}, but needs two axes or more", to_string(node.input(0).shape));
  }
  if (node.has_input(1) && (node.input(1).dtype != DType::kInt64 || node.input(1).size() != 1)) {
    return invalid("k must be one int64, not {}", to_string(node.input(1)));
  }
  return Types{node.input(0)};
}

}  // namespace

void add_trilu_rules(Rules& rules) {
  rules.push_back({.name = "Trilu",
                   .since = 14,
                   .inputs = {1, 2},
                   .attributes = {{"upper", kInt}},
                   .infer = infer_trilu});
}

}  // namespace cuelight
