#include "cuelight/runtime/ops/image/sampling.h"

#include "cuelight/runtime/ops/common/choice.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/convolution/convolution.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Status expect_real(DType dtype) {
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return {};
  return unsupported("{} inputs are not supported", name_of(dtype));
}

Status expect_shape(const NodeFacts& node, size_t input, std::string_view role, const Shape& shape) {
  if (!node.has_input(input) || node.input(input).shape == shape) return {};
  return invalid("'{}' is {}, and must be {}", role, to_string(node.input(input).shape), to_string(shape));
}

Result<Types> sampled_output(const NodeFacts& node, Shape shape) {
  const TensorType& input = node.input(0);
  if (input.size() == 0 && std::ranges::count(shape, 0) == 0) {
    return invalid("the input is {}, and has no pixel to sample", to_string(input.shape));
  }
  return one_output(input.dtype, std::move(shape));
}

Result<Types> infer_grid_sample(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  const Shape& grid = node.input(1).shape;
  CUELIGHT_ASSIGN(const GridSampling sampling, grid_sampling(node));
  if (input.dtype != DType::kBool || sampling.filter != GridSampling::Filter::kNearest)
    CUELIGHT_TRY(expect_number(input.dtype));
  CUELIGHT_TRY(expect_real(node.input(1).dtype));
  CUELIGHT_ASSIGN(const size_t axes, spatial_axes(input.shape));
  if (grid.size() != input.shape.size() || grid[0] != input.shape[0] ||
      std::cmp_not_equal(grid.back(), axes)) {
    return invalid("the grid is {}, and needs the batch of the input {}, as many axes, and {} coordinates",
                   to_string(grid), to_string(input.shape), axes);
  }
  Shape shape(grid.begin(), grid.end() - 1);
  shape.insert(shape.begin() + 1, input.shape[1]);
  return sampled_output(node, std::move(shape));
}

Result<Types> infer_affine_grid(const NodeFacts& node) {
  CUELIGHT_TRY(expect_real(node.input(0).dtype));
  CUELIGHT_ASSIGN(Shape shape, constant_integers(node, 1));
  const int64_t axes = std::ssize(shape) - 2;
  if (axes != 2 && axes != 3) return invalid("size has {} elements, and must have 4 or 5", shape.size());
  CUELIGHT_TRY(expect_shape(node, 0, "theta", {shape[0], axes, axes + 1}));
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  return one_output(node.input(0).dtype, std::move(shape));
}

// For an operator whose second input has `columns` numbers for each region.
Result<Types> region_output(const NodeFacts& node, int64_t columns, const Shape& bins) {
  const Shape& input = node.input(0).shape;
  const Shape& regions = node.input(1).shape;
  CUELIGHT_TRY(expect_same_dtype(node, 1, 0));
  CUELIGHT_TRY(expect_real(node.input(0).dtype));
  if (input.size() != 4) return invalid("the input is {}, and must have 4 axes", to_string(input));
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
  const TensorType indices{DType::kInt64, {node.input(1).shape[0]}};
  if (node.input(2) != indices)
    return invalid("batch_indices is {}, and must be {}", to_string(node.input(2)), to_string(indices));
  return types;
}

Result<Types> infer_max_roi_pool(const NodeFacts& node) {
  return region_output(node, 5, node.attributes().integers("pooled_shape"));
}

Result<Types> infer_deform_conv(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_ASSIGN(const Shape shape, convolution_output(node, 1, 3));
  const int64_t channels = node.input(0).shape[1];
  const int64_t groups = node.attributes().integer("offset_group", 1);
  if (groups < 1 || groups > std::max<int64_t>(channels, 1) || channels % groups != 0) {
    return invalid("offset_group is {}, and must divide the {} input channels", groups, channels);
  }
  const auto kernel = std::span(node.input(1).shape).subspan(2);
  CUELIGHT_TRY(check_limits({DType::kUint8, {channels, element_count(kernel)}}));
  Shape wanted = shape;
  wanted[1] = groups * element_count(kernel);
  CUELIGHT_TRY(expect_shape(node, 4, "mask", wanted));
  wanted[1] *= std::ssize(kernel);
  CUELIGHT_TRY(expect_shape(node, 2, "offset", wanted));
  return sampled_output(node, shape);
}

}  // namespace

Result<GridSampling> grid_sampling(const NodeFacts& node) {
  GridSampling sampling{.aligns_corners = node.attributes().integer("align_corners", 0) != 0};
  // Opset 20 dropped the "bi", and converters do not always follow it.
  const bool is_old = node.attributes().text("mode", "").starts_with("bi");
  CUELIGHT_ASSIGN(sampling.filter, choice<GridSampling::Filter>(node, "mode",
                                                                {is_old ? "bilinear" : "linear", "nearest",
                                                                 is_old ? "bicubic" : "cubic"}));
  CUELIGHT_ASSIGN(sampling.padding,
                  choice<GridSampling::Padding>(node, "padding_mode", {"zeros", "border", "reflection"}));
  return sampling;
}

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

void add_sampling_rules(Rules& rules) {
  using enum AttributeKind;
  constexpr LayoutUse kLast = LayoutUse::kChannelsLast;
  rules.push_back({.name = "GridSample",
                   .since = 16,
                   .inputs = {2, 2},
                   .attributes = {{"align_corners", kInt}, {"mode", kString}, {"padding_mode", kString}},
                   .infer = infer_grid_sample,
                   .layout = kLast});
  rules.push_back({.name = "AffineGrid",
                   .since = 20,
                   .inputs = {2, 2},
                   .attributes = {{"align_corners", kInt}},
                   .infer = infer_affine_grid,
                   .shape_inputs = {1}});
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
                   .layout = kLast});
  rules.push_back({.name = "MaxRoiPool",
                   .inputs = {2, 2},
                   .attributes = {{"pooled_shape", kInts, true}, {"spatial_scale", kFloat}},
                   .infer = infer_max_roi_pool,
                   .layout = kLast});
  rules.push_back({.name = "DeformConv",
                   .since = 19,
                   .inputs = {3, 5},
                   .attributes = convolution_attributes({{"offset_group", kInt}}),
                   .infer = infer_deform_conv,
                   .layout = kLast,
                   .multiply_adds = convolution_multiply_adds<1>});
}

}  // namespace cuelight
