#include <gmock/gmock.h>

#include "devices/window_reference.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Pooled {
  std::vector<float> maxima, means, padded_means;
  std::vector<int64_t> indices;
};

Pooled reference(const Tensor& x, const Geometry& geometry) {
  const std::vector<Shape> windows = geometry.windows();
  Pooled pooled;
  for (int64_t plane = 0; plane < x.size(); plane += element_count(geometry.input)) {
    for (const Shape& window : windows) {
      double best = -INFINITY;
      double sum = 0;
      double inside = 0;
      int64_t index = -1;
      for (const int64_t pixel : window) {
        if (pixel < 0) continue;
        const double value = x.as_double(plane + pixel);
        if (value > best || (std::isnan(value) && !std::isnan(best))) best = value, index = plane + pixel;
        sum += value;
        ++inside;
      }
      pooled.maxima.push_back(static_cast<float>(best));
      pooled.indices.push_back(index);
      pooled.means.push_back(inside > 0 ? static_cast<float>(sum / inside) : NAN);
      pooled.padded_means.push_back(
          static_cast<float>(sum / (inside + std::ranges::count(window, Geometry::kPadding))));
    }
  }
  return pooled;
}

void expect_pools_match(const Shape& planes, const Geometry& geometry, unsigned seed) {
  SCOPED_TRACE(to_string(planes) + " " + geometry.text());
  const Tensor x = feature_map(joined(planes, geometry.input), seed);
  const Pooled expected = reference(x, geometry);
  const Shape shape = joined(planes, geometry.output());
  Call max{"MaxPool", {x}, geometry.attributes()};
  max.attributes.push_back({"ceil_mode", int64_t{geometry.ceil_mode}});
  const Call mean{"AveragePool", {x}, max.attributes};
  Call padded_mean = mean;
  padded_mean.attributes.push_back({"count_include_pad", int64_t{1}});
  for_each_instruction_set([&] {
    EXPECT_TRUE(is_close(run(max), floats(shape, expected.maxima), 0));
    EXPECT_TRUE(is_close(run(mean), floats(shape, expected.means)));
    EXPECT_TRUE(is_close(run(padded_mean), floats(shape, expected.padded_means)));
  });
  max.outputs = 2;
  const std::vector<Tensor> both = must(run_all(max));
  EXPECT_TRUE(is_close(both[0], floats(shape, expected.maxima), 0));
  EXPECT_TRUE(same_bits(both[1], int64s(shape, expected.indices)));
}

TEST(Pooling, RandomGeometries) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    Geometry geometry = Geometry::random(random, pick_from(random, {0, 2, 2, 4}));
    geometry.ceil_mode = random() % 2;
    expect_pools_match({pick(random, 1, 2), pick_from(random, {1, 3, 16, 21, 70})}, geometry, seed);
  }
}

TEST(Pooling, MapsOfManySlices) {
  expect_pools_match({2, 24}, {{45, 45}, {3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}}, 1);
  expect_pools_match({1, 131}, {{41, 41}, {40, 40}, {1, 1}, {1, 1}, {0, 0, 0, 0}}, 3);
}

TEST(Pooling, Global) {
  unsigned seed = 0;
  for (const Shape& input :
       std::vector<Shape>{{2, 5, 1}, {2, 1500, 7, 7}, {1, 70, 40, 30}, {3, 9, 2, 3, 2, 2}}) {
    const int64_t pixels = element_count(std::span(input).subspan(2));
    const Tensor x = feature_map(input, seed++);
    const Pooled expected = reference(x, {{pixels}, {pixels}, {1}, {1}, {0, 0}});
    const Shape shape = joined({input[0], input[1]}, Shape(input.size() - 2, 1));
    for_each_instruction_set([&] {
      EXPECT_TRUE(is_close(run({"GlobalMaxPool", {x}}), floats(shape, expected.maxima), 0));
      EXPECT_TRUE(is_close(run({"GlobalAveragePool", {x}}), floats(shape, expected.means)));
    });
  }
}

TEST(Pooling, LargeMeanKeepsItsDigits) {
  const Tensor x = floats({1, 1, 400, 400}, std::vector(160000, 0.1F));
  EXPECT_TRUE(is_close(run({"GlobalAveragePool", {x}}), floats({1, 1, 1, 1}, {0.1F})));
}

TEST(Pooling, BytesAndColumnMajorIndices) {
  const Call call{
      .op = "MaxPool",
      .inputs = {must(Tensor::of<int8_t>({1, 2, 2, 3}, {-9, -2, -7, -8, -5, -1, 1, 2, 3, 6, 5, 4}))},
      .attributes = {{"kernel_shape", Shape{2, 2}}, {"storage_order", int64_t{1}}},
      .outputs = 2};
  const std::vector<Tensor> outputs = must(run_all(call));
  EXPECT_THAT(values_of<int8_t>(outputs[0]), ElementsAre(-2, -1, 6, 5));
  EXPECT_THAT(values_of<int64_t>(outputs[1]), ElementsAre(2, 5, 7, 9));
  const Tensor bytes = must(Tensor::of<uint8_t>({1, 1, 2}, {200, 3}));
  EXPECT_THAT(values_of<uint8_t>(run({"MaxPool", {bytes}, {{"kernel_shape", Shape{2}}}})), ElementsAre(200));
}

// The tensor of f(index, channel) over a shape of [2, channels, pixels].
Tensor tabulate(const Shape& shape, const std::function<double(int64_t, int64_t)>& f) {
  std::vector<float> values(element_count(shape));
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    values[index] = static_cast<float>(f(index, index / shape[2] % shape[1]));
  }
  return floats(shape, values);
}

const std::vector<Shape>& map_shapes() {
  static const std::vector<Shape> kShapes = {{2, 1, 9}, {2, 3, 7001}, {2, 37, 1}, {2, 37, 300}};
  return kShapes;
}

TEST(Lrn, MatchesTheDefinition) {
  for (const Shape& shape : map_shapes()) {
    for (const auto& setting : {std::pair<int64_t, float>{5, 0.75F}, {4, 0.6F}, {100, 0.75F}}) {
      const int64_t size = setting.first;
      const Tensor x = feature_map(shape, 1);
      const Tensor expected = tabulate(shape, [&](int64_t index, int64_t channel) {
        double sum = 0;
        for (int64_t near = -(size - 1) / 2; near <= size / 2; ++near) {
          if (channel + near >= 0 && channel + near < shape[1])
            sum += std::pow(x.as_double(index + near * shape[2]), 2);
        }
        return x.as_double(index) / std::pow(2 + 3 * sum / size, setting.second);
      });
      const Call call{
          "LRN", {x}, {{"size", size}, {"alpha", 3.0F}, {"beta", setting.second}, {"bias", 2.0F}}};
      for_each_instruction_set([&] { EXPECT_TRUE(is_close(run(call), expected)); });
    }
  }
}

TEST(ChannelAffine, AndBatchNormalizationMatchTheirDefinitions) {
  for (const Shape& shape : map_shapes()) {
    const Tensor x = feature_map(shape, 1);
    const Tensor scale = random_floats({shape[1]}, 2);
    const Tensor shift = random_floats({shape[1]}, 3, 0, 1);
    const Tensor mean = random_floats({shape[1]}, 4);
    const Tensor variance = random_floats({shape[1]}, 5, 0, 2);
    const Tensor normalized = tabulate(shape, [&](int64_t index, int64_t channel) {
      const double standard =
          (x.as_double(index) - mean.as_double(channel)) / std::sqrt(variance.as_double(channel) + 0.25);
      return standard * scale.as_double(channel) + shift.as_double(channel);
    });
    const Tensor rectified = tabulate(shape, [&](int64_t index, int64_t channel) {
      const double value = x.as_double(index) * scale.as_double(channel) + shift.as_double(channel);
      return value < 0 ? 0 : value;
    });
    for_each_instruction_set([&] {
      EXPECT_TRUE(is_close(
          run({"BatchNormalization", {x, scale, shift, mean, variance}, {{"epsilon", 0.25F}}}), normalized));
      for (const Layout layout : {Layout::kPlain, Layout::kChannelsLast}) {
        EXPECT_TRUE(is_close(run({.inputs = {x, scale, shift},
                                  .form = ChannelAffineForm{{Activation::Kind::kRelu}},
                                  .layout = layout,
                                  .output_type = x.type()}),
                             rectified));
      }
    });
  }
}

TEST(Pooling, RefusesWhatDoesNotFit) {
  const Tensor x = random_floats({1, 2, 4}, 1);
  const Tensor two = random_floats({2}, 1);
  const std::vector<std::pair<Call, const char*>> cases = {
      {{"MaxPool", {x}, {{"kernel_shape", Shape{2, 2}}}}, "needs 1 values"},
      {{"MaxPool", {two}, {{"kernel_shape", Shape{2}}}}, "needs a spatial axis"},
      {{"MaxPool", {x}, {{"kernel_shape", Shape{2}}, {"storage_order", int64_t{2}}}}, "storage_order is 2"},
      {{"AveragePool", {x}, {{"kernel_shape", Shape{6}}}}, "the window spans 6"},
      {{"AveragePool", {random_floats({1, 1, 1, 1, 1}, 1)}, {{"kernel_shape", Shape(3, INT32_MAX)}}},
       "larger than"},
      {{"GlobalMaxPool", {two}}, "a channel axis"},
      {{"GlobalAveragePool", {int64s({1, 1, 1}, {1})}}, "int64"},
      {{"LRN", {x}, {{"size", int64_t{0}}}}, "size is 0"},
      {{"BatchNormalization", {x, two, two, two, x}}, "input 4 is [1,2,4]"},
      {{"BatchNormalization", {x, two, two, two, two}, {{"training_mode", int64_t{1}}}}, "training mode"},
      {{.op = "BatchNormalization", .inputs = {x, two, two, two, two}, .outputs = 3}, "training mode"},
      {{"BatchNormalization", {x, two, two, two, two}, {{"spatial", int64_t{0}}}}, "must be [2,4]"},
  };
  for (const auto& [call, message] : cases) EXPECT_THAT(error_of(run_all(call)), HasSubstr(message));
}

}  // namespace
}  // namespace cuelight::test
