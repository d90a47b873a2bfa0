#include "cuelight/runtime/ops/image/roi.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// For an operator whose second input has `columns` numbers for each region.
Result<Types> region_output(const NodeFacts& node, int64_t columns, const Shape& bins) {
  const Shape& input = node.input(0).shape;
  const Shape& regions = node.input(1).shape;
  CUELIGHT_TRY(expect_reals_like_first(node, {1}));
  CUELIGHT_TRY(expect_input_rank(node, 0, "the input", 4));
  if (regions.size() != 2 || regions[1] != columns) {
    return invalid("the regions are {}, and must be rows of {} numbers", to_string(regions), columns);
  }
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1) {
    return invalid("a region is pooled to {}, and needs a height and a width of 1 or more", to_string(bins));
  }
  return sampled_output(node, {regions[0], input[1], bins[0], bins[1]});
}

Result<Types> infer_roi_align(const NodeFacts& node) {
  CUELIGHT_TRY(roi_alignment(node));
  const Attributes& attributes = node.attributes();
  CUELIGHT_ASSIGN(Types types, region_output(node, 4,
                                             {attributes.integer("output_height", 1),
                                              attributes.integer("output_width", 1)}));
  CUELIGHT_TRY(expect_input_type(node, 2, "batch_indices is", {DType::kInt64, {node.input(1).shape[0]}}));
  return types;
}

Result<Types> infer_max_roi_pool(const NodeFacts& node) {
  return region_output(node, 5, node.attributes().integers("pooled_shape"));
}

}  // namespace

Result<RoiAlignment> roi_alignment(const NodeFacts& node) {
  constexpr int64_t kMostSamples = 256;  // Models take 2. A bin is not split, so this bounds a slice's time.
  RoiAlignment alignment{.samples = node.attributes().integer("sampling_ratio", 0)};
  // Exporters pass on torchvision's -1.
  alignment.samples = std::max<int64_t>(alignment.samples, 0);
  if (alignment.samples > kMostSamples)
    return unsupported("sampling_ratio is {}, and the limit is {}", alignment.samples, kMostSamples);
  CUELIGHT_ASSIGN(alignment.takes_maximum, choice<bool>(node, "mode", {"avg", "max"}));
  CUELIGHT_ASSIGN(const bool is_unshifted,
                  choice<bool>(node, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}));
  alignment.is_half_pixel = node.opset() >= 16 && !is_unshifted;
  return alignment;
}

void add_roi_rules(Rules& rules) {
  rules.push_back({.name = "RoiAlign",
                   .since = 10,
                   .inputs = {3, 3},
                   .attributes = {{"coordinate_transformation_mode", kString},
                                  {"mode", kString},
                                  {"output_height", kInt},
                                  {"output_width", kInt},
                                  {"sampling_ratio", kInt},
                                  {"spatial_scale", kFloat}},
                   .infer = infer_roi_align,
                   .layout = LayoutUse::kChannelsLast});
  rules.push_back({.name = "MaxRoiPool",
                   .inputs = {2, 2},
                   .attributes = {{"pooled_shape", kInts, true}, {"spatial_scale", kFloat}},
                   .infer = infer_max_roi_pool,
                   .layout = LayoutUse::kChannelsLast});
}

}  // namespace cuelight
