#include <cfloat>

#include "devices/float_reference.h"

namespace cuelight::test {
namespace {

void expect_softmax(const Tensor& x, int64_t axis) {
  SCOPED_TRACE(to_string(x.shape()) + " along " + std::to_string(axis));
  expect_everywhere({"Softmax", {x}, {{"axis", axis}}}, naive_softmax(x, axis, false), 2e-6);
  expect_everywhere({"LogSoftmax", {x}, {{"axis", axis - x.type().rank()}}}, naive_softmax(x, axis, true),
                    2e-6);
}

TEST(Softmax, WorksAlongEveryAxisAndFarFromZero) {
  for (const Shape& shape : {Shape{1}, {3, 5, 7}, {2, 33, 131}, {300, 48}, {2, 0, 3}, {20001, 2}, {20001}}) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
      expect_softmax(random_floats(shape, 1, -1005, -995), axis);
  }
}

TEST(Softmax, KeepsNanAndInfinityToTheirOwnLine) {
  for (const float poison : {NAN, INFINITY, -INFINITY}) {
    for (const int64_t index : {0, 17, 36, 110}) {
      for (const int64_t axis : {0, 1})
        expect_softmax(with_element(random_floats({3, 37}, 1), index, poison), axis);
    }
  }
  expect_softmax(floats({2, 2}, {-INFINITY, -INFINITY, 1, 2}), 1);
}

TEST(Softmax, KeepsSubnormalResults) {
  std::vector<float> scores = {0, -1, -1e4F, -FLT_MAX, -INFINITY};
  for (int step = 0; step < 100; ++step) scores.push_back(-85 - 0.25F * static_cast<float>(step));
  const Tensor row = floats({std::ssize(scores)}, scores);
  const Tensor expected = naive_softmax(row, 0, false);
  std::vector<float> doubled;
  for (const float score : scores) doubled.insert(doubled.end(), {score, score});
  for (const Tensor& x : {row, floats({row.size(), 2}, doubled)}) {
    for_each_instruction_set([&] {
      const Tensor y = run({"Softmax", {x}, {{"axis", int64_t{0}}}});
      for (int64_t index = 0; index < y.size(); ++index) {
        const double right = expected.as_double(index / (x.size() / row.size()));
        ASSERT_NEAR(y.as_double(index), right, right > 0 ? 5e-7 * right + FLT_TRUE_MIN : 0) << index;
      }
    });
  }
}

TEST(Softmax, FlattensFromItsAxisBeforeOpset13) {
  const Tensor x = random_floats({2, 3, 4}, 1);
  expect_everywhere({"Softmax", {x}, {}, 12},
                    naive_softmax(x.reshaped({2, 12}), 1, false).reshaped(x.shape()));
  expect_everywhere({"LogSoftmax", {x}, {{"axis", int64_t{0}}}, 7},
                    naive_softmax(x.reshaped({24}), 0, true).reshaped(x.shape()));
  expect_everywhere({"Softmax", {x}, {}, 13}, naive_softmax(x, 2, false));
}

// Y, the mean and the inverse standard deviation.
std::vector<Tensor> naive_layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, int64_t axis,
                                     double epsilon) {
  Shape reduced = x.shape();
  std::fill(reduced.begin() + axis, reduced.end(), 1);
  const int64_t size = element_count(std::span(x.shape()).subspan(axis));
  std::vector<float> means;
  std::vector<float> inverses;
  std::vector<float> standard;
  for (int64_t row = 0; row < element_count(reduced); ++row) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; i < size; ++i) mean += x.as_double(row * size + i);
    mean /= static_cast<double>(size);
    for (int64_t i = 0; i < size; ++i)
      variance += std::pow(x.as_double(row * size + i) - mean, 2) / static_cast<double>(size);
    const double inverse = 1 / std::sqrt(variance + epsilon);
    means.push_back(static_cast<float>(mean));
    inverses.push_back(static_cast<float>(inverse));
    for (int64_t i = 0; i < size; ++i)
      standard.push_back(static_cast<float>((x.as_double(row * size + i) - mean) * inverse));
  }
  const Tensor normalised = floats(x.shape(), standard);
  const Tensor y = tabulated(x.shape(), [&](const Shape& at) {
    return element_at(normalised, at) * element_at(scale, at) + element_at(bias, at);
  });
  return {y, floats(reduced, means), floats(reduced, inverses)};
}

TEST(LayerNormalization, BroadcastsItsParametersAndGivesItsStatistics) {
  const Tensor x = random_floats({3, 5, 37}, 1, 0, 2);
  const std::vector<Shape> shapes = {{37}, {5, 37}, {}, {5, 1}, {3, 1, 37}, {3, 5, 37}};
  for (int64_t axis = 0; axis < 3; ++axis) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Tensor scale = random_floats(shapes[i], 2);
      const Tensor bias = random_floats(shapes[(i + 1) % shapes.size()], 3);
      const std::vector<Tensor> expected = naive_layer_norm(x, scale, bias, axis, 0.25);
      for_each_instruction_set([&] {
        const auto actual = must(
            run_all({"LayerNormalization", {x, scale, bias}, {{"axis", axis}, {"epsilon", 0.25f}}, 17, 3}));
        for (size_t output = 0; output < 3; ++output) EXPECT_TRUE(is_close(actual[output], expected[output]));
      });
    }
  }
  const Tensor faint = random_floats({300, 37}, 4, 0, 0.01f);
  const Tensor scale = random_floats({37}, 5);
  expect_everywhere({"LayerNormalization", {faint, scale}},
                    naive_layer_norm(faint, scale, floats({}, {0}), 1, 1e-5)[0]);
}

TEST(LayerNormForm, TakesAbsentParametersAndPassesNan) {
  const Tensor x = with_element(with_element(random_floats({4, 3, 7}, 1), 20, NAN), 30, INFINITY);
  const Tensor row = random_floats({3, 7}, 2);
  const Tensor flat = row.reshaped({21});
  Call call{.inputs = {x, flat}, .form = LayerNormForm{1, 1e-3f}, .output_type = x.type()};
  expect_everywhere(call, naive_layer_norm(x, row, floats({}, {0}), 1, 1e-3)[0]);
  call.inputs = {x, {}, flat};
  expect_everywhere(call, naive_layer_norm(x, floats({}, {1}), row, 1, 1e-3)[0]);
}

TEST(LayerNormForm, KeepsItsDigitsAtAnyMeanAndSize) {
  struct Range {
    float low, high, epsilon;
  };
  for (const auto& [low, high, epsilon] : std::vector<Range>{{1, 3, 0},
                                                             {999, 1001, 0},
                                                             {-1e7F - 4, -1e7F, 0},
                                                             {1234.567F, 1234.567F, 1e-12F},
                                                             {1e38F, 3e38F, 1e-5F},
                                                             {-1e25F, 1e25F, 1e-5F},
                                                             {-1e-25F, 1e-25F, 0}}) {
    for (const int64_t size : {7, 10001}) {
      SCOPED_TRACE(testing::Message() << size << " values from " << low);
      const Tensor x = random_floats({2, size}, 1, low, high);
      const Tensor scale = random_floats({size}, 2), bias = random_floats({size}, 3);
      expect_everywhere(
          {.inputs = {x, scale, bias}, .form = LayerNormForm{1, epsilon}, .output_type = x.type()},
          naive_layer_norm(x, scale, bias, 1, epsilon)[0], 2e-6);
    }
  }
}

TEST(Normalization, RulesRefuseWhatDoesNotFit) {
  const Tensor x = random_floats({2, 3}, 1);
  EXPECT_TRUE(is_refused({"Softmax", {x}, {{"axis", int64_t{2}}}}, "axis 2 is out of range"));
  EXPECT_TRUE(is_refused({"LayerNormalization", {x, floats({2}, {1, 2})}}, "the scale has shape [2]"));
  EXPECT_TRUE(is_refused({"LayerNormalization", {x, x}, {{"stash_type", int64_t{7}}}}, "stash_type 7"));
}

}  // namespace
}  // namespace cuelight::test
