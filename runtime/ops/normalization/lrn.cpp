#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_lrn(const NodeFacts& node) {
  CUELIGHT_TRY(expect_feature_map(node));
  CUELIGHT_ASSIGN(const int64_t size, integer_attribute(node, "size", 0, 1));
  // Models use 5. A pixel is not split, so this bounds a slice's time.
  constexpr int64_t kWidestWindow = 1024;
  if (std::min(size, node.input(0).shape[1]) > kWidestWindow) {
    return unsupported("size is {}, and the limit is {}", size, kWidestWindow);
  }
  return Types{node.input(0)};
}

}  // namespace

void add_lrn_rules(Rules& rules) {
  rules.push_back(
      {.name = "LRN",
       .attributes = {{"alpha", kFloat}, {"beta", kFloat}, {"bias", kFloat}, {"size", kInt, true}},
       .infer = infer_lrn,
       .layout = LayoutUse::kChannelsLast});
}

}  // namespace cuelight
