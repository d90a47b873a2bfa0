#include "cuelight/runtime/ops/image/grid_sample.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_grid_sample(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  const Shape& grid = node.input(1).shape;
  CUELIGHT_ASSIGN(const GridSampling sampling, grid_sampling(node));
  if (input.dtype != DType::kBool || sampling.filter != GridSampling::Filter::kNearest)
    CUELIGHT_TRY(expect_number(input.dtype));
  CUELIGHT_TRY(expect_each_real(node, {1}));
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
  CUELIGHT_TRY(expect_each_real(node, {0}));
  CUELIGHT_ASSIGN(Shape shape, constant_integers(node, 1));
  const int64_t axes = std::ssize(shape) - 2;
  if (axes != 2 && axes != 3) return invalid("size has {} elements, and must have 4 or 5", shape.size());
  CUELIGHT_TRY(expect_input_shape(node, 0, "theta", {shape[0], axes, axes + 1}));
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  return one_output(node.input(0).dtype, std::move(shape));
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

void add_grid_sample_rules(Rules& rules) {
  rules.push_back({.name = "GridSample",
                   .since = 16,
                   .inputs = {2, 2},
                   .attributes = {{"align_corners", kInt}, {"mode", kString}, {"padding_mode", kString}},
                   .infer = infer_grid_sample,
                   .layout = LayoutUse::kChannelsLast});
  rules.push_back({.name = "AffineGrid",
                   .since = 20,
                   .inputs = {2, 2},
                   .attributes = {{"align_corners", kInt}},
                   .infer = infer_affine_grid,
                   .shape_inputs = {1}});
}

}  // namespace cuelight
