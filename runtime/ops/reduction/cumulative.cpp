#include "cuelight/runtime/ops/reduction/cumulative.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_cumulative(const NodeFacts& node) {
  CUELIGHT_TRY(expect_number(node.input(0).dtype));
  CUELIGHT_TRY(cumulative_axis(node));
  return Types{node.input(0)};
}

}  // namespace

Result<int64_t> cumulative_axis(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const int64_t axis, single_integer(node, 1, "the axis"));
  return normalize_axis(axis, node.input(0).rank());
}

void add_cumulative_rules(Rules& rules) {
  for (const std::string_view name : {"CumSum", "CumProd"}) {
    rules.push_back({.name = name,
                     .since = name == "CumSum" ? 11 : 26,
                     .inputs = {2, 2},
                     .attributes = {{"exclusive", kInt}, {"reverse", kInt}},
                     .infer = infer_cumulative,
                     .shape_inputs = {1}});
  }
}

}  // namespace cuelight
