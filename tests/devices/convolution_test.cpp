#include <gmock/gmock.h>

#include "devices/window_reference.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Layer {
  Geometry geometry;
  int64_t channels, filters;  // Of one group.
  int64_t groups = 1, images = 1;
};

Tensor reference(const Layer& layer, const Call& call) {
  const std::vector<Shape> windows = layer.geometry.windows();
  const int64_t input_pixels = element_count(layer.geometry.input);
  const int64_t filters = layer.groups * layer.filters;
  const float* x = call.inputs[0].value_or(Tensor()).values<float>().data();
  const float* weights = call.inputs[1].value_or(Tensor()).values<float>().data();
  const auto optional_at = [&](size_t input, int64_t index, double otherwise) {
    const std::optional<Tensor>& tensor = call.inputs[input];
    return tensor ? tensor->as_double(index) : otherwise;
  };
  const bool rectifies = std::get<NodeForm>(call.form).activation.kind == Activation::Kind::kRelu;

  std::vector<float> values;
  for (int64_t plane = 0; plane < layer.images * filters; ++plane) {
    const int64_t filter = plane % filters;
    for (const Shape& window : windows) {
      const float* weight = weights + filter * layer.channels * window.size();
      double sum = 0;
      for (int64_t channel = 0; channel < layer.channels; ++channel) {
        const float* map = x + (plane / layer.filters * layer.channels + channel) * input_pixels;
        for (const int64_t pixel : window) {
          if (pixel >= 0) sum += double{*weight} * map[pixel];
          ++weight;
        }
      }
      sum =
          sum * optional_at(3, filter, 1) + optional_at(2, filter, 0) + optional_at(4, std::ssize(values), 0);
      values.push_back(static_cast<float>(rectifies && sum < 0 ? 0 : sum));
    }
  }
  return floats(joined({layer.images, filters}, layer.geometry.output()), values);
}

// The seed picks the data, and which parts of the fused form are there.
void expect_matches_reference(const Layer& layer, unsigned seed, bool constant_weights) {
  const Geometry& geometry = layer.geometry;
  SCOPED_TRACE(geometry.text() + " images, groups, channels, filters, seed " +
               to_string(Shape{layer.images, layer.groups, layer.channels, layer.filters, seed}));
  std::mt19937 random(seed);
  const int64_t filters = layer.groups * layer.filters;
  Call call{
      .op = "Conv",
      .inputs = {feature_map(joined({layer.images, layer.groups * layer.channels}, geometry.input), seed),
                 random_floats(joined({filters, layer.channels}, geometry.kernel), seed + 1),
                 {},
                 {},
                 {}},
      .attributes = geometry.attributes(),
      .first_constant = constant_weights ? 1 : SIZE_MAX};
  call.attributes.push_back({"group", layer.groups});
  if (random() % 2) call.inputs[2] = random_floats({filters}, seed + 2);
  if (random() % 2 && constant_weights) call.inputs[3] = random_floats({filters}, seed + 3);
  if (random() % 2)
    call.inputs[4] = feature_map(joined({layer.images, filters}, geometry.output()), seed + 4);
  if (random() % 2) call.form = NodeForm{{Activation::Kind::kRelu}};
  const Tensor expected = reference(layer, call);
  for_each_instruction_set([&] { EXPECT_TRUE(is_close(run(call), expected)); });
}

Geometry square(int64_t size, int64_t kernel, int64_t stride) {
  return {{size, size}, {kernel, kernel}, {stride, stride}, {1, 1}, Shape(4, kernel / 2)};
}

TEST(Conv, RandomGeometries) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Layer layer{.geometry = Geometry::random(random, pick_from(random, {0, 2, 2, 2, 5})),
                .channels = pick_from(random, {1, 3, 4, 8, 19, 32}),
                .filters = pick_from(random, {1, 5, 8, 16, 35}),
                .groups = pick_from(random, {1, 1, 1, 2, 3}),
                .images = pick(random, 1, 2)};
    if (seed % 5 == 0) layer = {layer.geometry, 1, 1, pick_from(random, {2, 8, 21, 83}), layer.images};
    expect_matches_reference(layer, seed, seed % 3 != 0);
  }
}

TEST(Conv, LayersOfManySlices) {
  const std::vector<Layer> layers = {
      {square(75, 7, 2), 3, 64, 1, 2},
      {square(29, 3, 1), 16, 48},
      {square(14, 3, 1), 35, 133},
      {square(9, 3, 1), 17, 16, 1, 3},
      {{{23, 18}, {3, 3}, {1, 1}, {1, 1}, {0, 3, 2, 0}}, 24, 70, 1, 2},
      {square(15, 3, 2), 72, 128, 1, 2},
      {square(5, 3, 1), 530, 70},
      {square(28, 3, 1), 8, 8, 8},
      {square(20, 1, 1), 40, 70, 2, 2},
      {square(21, 1, 2), 100, 130},
      {square(33, 3, 2), 1, 1, 72, 2},
      {square(16, 3, 1), 1, 1, 21, 2},
      {{{5, 9}, {3, 3}, {2, 2}, {1, 1}, {0, 3, 4, 0}}, 1, 1, 16},
      {square(18, 5, 1), 1, 2, 24},
      {{{3001}, {10}, {5}, {1}, {0, 0}}, 1, 512},
      {{{41, 30}, {3, 3}, {1, 1}, {6, 6}, {6, 6, 6, 6}}, 6, 64},
      {{{2500}, {7}, {1}, {9}, {27, 27}}, 32, 32, 1, 2},
      {{{700}, {3}, {1}, {400}, {400, 400}}, 128, 5},
      {{{300, 1}, {5, 1}, {1, 1}, {1, 1}, {2, 0, 2, 0}}, 6, 20, 2, 3},
      {{{64, 48}, {16, 16}, {16, 16}, {1, 1}, {0, 0, 0, 0}}, 3, 70},
      {{{9, 12, 12}, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 0, 2, 1, 2, 0}}, 4, 32},
  };
  unsigned seed = 0;
  for (const Layer& layer : layers) {
    for (const bool constant_weights : {true, true, false})
      expect_matches_reference(layer, ++seed, constant_weights);
  }
}

// Each pixel is judged by its own largest output, so that a large one hides no error in another.
void expect_each_pixel_close(const Tensor& actual, const Tensor& expected, int64_t filters) {
  const int64_t pixels = expected.size() / filters;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const auto column = [&](const Tensor& map) {
      std::vector<float> values(filters);
      for (int64_t filter = 0; filter < filters; ++filter)
        values[filter] = map.values<float>()[filter * pixels + pixel];
      return floats({filters}, values);
    };
    ASSERT_TRUE(is_close(column(actual), column(expected), 1e-4)) << "at pixel " << pixel;
  }
}

TEST(Conv, AnOutlierAffectsNoOtherWindow) {
  // Large tiles with several blocks of filters, and small tiles.
  for (const Layer& layer : {Layer{square(18, 3, 1), 35, 101}, Layer{square(9, 3, 1), 16, 17}}) {
    const int64_t size = layer.geometry.input[0];
    for (const float outlier : {100.F, -1e4F, 1e36F}) {
      for (const int64_t channels : {int64_t{1}, layer.channels}) {
        SCOPED_TRACE(testing::Message() << outlier << " in " << channels << " channels of size " << size);
        Tensor x = random_floats({1, layer.channels, size, size}, 1);
        // Steps of 7 reach each place in a tile, and the map's first corner.
        for (int64_t index = 0; index < channels * size * size; ++index) {
          if (index % size % 7 == 0 && index / size % size % 7 == 0)
            x.mutable_values<float>()[index] = outlier;
        }
        const Call call{.op = "Conv",
                        .inputs = {x,
                                   random_floats({layer.filters, layer.channels, 3, 3}, 2),
                                   random_floats({layer.filters}, 3),
                                   random_floats({layer.filters}, 4),
                                   {}},
                        .attributes = layer.geometry.attributes(),
                        .first_constant = 1};
        const Tensor expected = reference(layer, call);
        for_each_instruction_set([&] { expect_each_pixel_close(run(call), expected, layer.filters); });
      }
    }
  }
}

TEST(Conv, InputWithoutElementsGivesTheBias) {
  const auto convolve = [](const Shape& x, const Shape& weights) {
    return values_of<float>(run(
        {.op = "Conv",
         .inputs = {Tensor({DType::kFloat32, x}, nullptr), random_floats(weights, 1), floats({2}, {3, 4})},
         .attributes = {{"pads", Shape{1, 1}}},
         .first_constant = 1}));
  };
  EXPECT_THAT(convolve({1, 0, 2}, {2, 0, 3}), ElementsAre(3, 3, 4, 4));
  EXPECT_THAT(convolve({1, 3, 0}, {2, 3, 2}), ElementsAre(3, 4));
}

std::vector<float> slide(std::vector<Attribute> attributes) {
  return values_of<float>(run({.op = "Conv",
                               .inputs = {floats({1, 1, 5}, {1, 2, 3, 4, 5}), floats({1, 1, 2}, {10, 1})},
                               .attributes = std::move(attributes),
                               .first_constant = 1}));
}

TEST(Conv, AutoPad) {
  EXPECT_THAT(slide({{"auto_pad", "SAME_UPPER"}, {"strides", Shape{2}}}), ElementsAre(12, 34, 50));
  EXPECT_THAT(slide({{"auto_pad", "SAME_LOWER"}, {"strides", Shape{2}}}), ElementsAre(1, 23, 45));
  EXPECT_THAT(slide({{"auto_pad", "SAME_LOWER"}, {"dilations", Shape{3}}}), ElementsAre(2, 3, 14, 25, 30));
  EXPECT_THAT(slide({{"auto_pad", "SAME_UPPER"}, {"strides", Shape{5}}}), ElementsAre(12));
  EXPECT_THAT(slide({{"auto_pad", "VALID"}, {"strides", Shape{2}}}), ElementsAre(12, 34));
}

TEST(Conv, LargestSettings) {
  constexpr int64_t kLargest = INT32_MAX;
  EXPECT_THAT(slide({{"strides", Shape{kLargest}},
                     {"dilations", Shape{kLargest}},
                     {"pads", Shape{kLargest, kLargest}}}),
              ElementsAre(1, 10));
}

TEST(Conv, RefusesWhatDoesNotFit) {
  struct Case {
    Shape x, weights;
    std::vector<Attribute> attributes;
    const char* message;
  };
  const Shape x = {1, 4, 5};
  const Shape weights = {2, 4, 3};
  const std::vector<Case> cases = {
      {x, {2, 4}, {}, "same number of axes"},
      {x, {2, 3, 3}, {}, "take 3 channels"},
      {x, {3, 4, 3}, {}, "the bias is [2]"},
      {x, {2, 4, 6}, {}, "the window spans 6"},
      {x, {2, 4, 0}, {}, "kernel_shape is [0]"},
      {{1, 1, 1, 1, 1, 1}, {2, 1, 1, 1, 1, 1}, {}, "4 spatial axes"},
      {x, weights, {{"group", int64_t{0}}}, "group is 0"},
      {x, {2, 1, 3}, {{"group", int64_t{4}}}, "group is 4"},
      {x, weights, {{"kernel_shape", Shape{2}}}, "kernel_shape is [2]"},
      {x, weights, {{"strides", Shape{0}}}, "strides is [0]"},
      {x, weights, {{"dilations", Shape{INT64_MAX}}}, "dilations is"},
      {x, weights, {{"pads", Shape{-1, 0}}}, "pads is [-1,0]"},
      {x, weights, {{"pads", Shape{1}}}, "needs 2 values"},
      {x, weights, {{"auto_pad", "SAME"}}, "auto_pad is 'SAME'"},
      {x, weights, {{"auto_pad", "VALID"}, {"pads", Shape{1, 1}}}, "contradict"},
  };
  for (const Case& bad : cases) {
    const Call call{"Conv",
                    {random_floats(bad.x, 1), random_floats(bad.weights, 2), random_floats({2}, 3)},
                    bad.attributes};
    EXPECT_THAT(error_of(run_all(call)), HasSubstr(bad.message));
  }
}

}  // namespace
}  // namespace cuelight::test
