#include "devices/operator_cases.h"

namespace cuelight::test {
namespace {

Call slice_of_five(int64_t start, int64_t end, int64_t step) {
  return {"Slice", {counting({5}), ints({start}), ints({end}), std::nullopt, ints({step})}};
}

Call pad_of_three(const char* mode, int64_t before, int64_t after) {
  return {"Pad", {reals({1, 2, 3}), ints({before, after})}, {{"mode", mode}}};
}

TEST(Views, ChangeOnlyTheShape) {
  const Tensor x = counting({2, 1, 6});
  expect_exactly({"Reshape", {x, ints({0, -1, 2})}}, counting({2, 3, 2}));
  expect_exactly({"Reshape", {counting({0, 3}), ints({3, 0})}, {{"allowzero", 1}}}, counting({3, 0}));
  for (const Tensor& shape : {ints({5, -1}), ints({-1, -1}), ints({-2, -6}), ints({0, 0, 0, 0}),
                              ints({(int64_t{1} << 62) + 3, 4})}) {
    expect_error({"Reshape", {x, shape}}, "cannot be reshaped");
  }
  expect_exactly({"Flatten", {x}, {{"axis", 3}}}, counting({12, 1}));
  expect_exactly({"Squeeze", {x}}, counting({2, 6}));
  expect_error({"Squeeze", {x, ints({0})}}, "its size is not 1");
  expect_exactly({"Unsqueeze", {x}, {{"axes", Shape{-1, 0}}}, 11}, counting({1, 2, 1, 6, 1}));
  expect_error({"Unsqueeze", {x, ints({4, -1})}}, "listed twice");
  expect_exactly({"Shape", {x}, {{"start", -2}, {"end", kHighest}}}, ints({1, 6}));
  expect_exactly({"Shape", {x}, {{"start", 2}, {"end", kLowest}}}, ints({}));
  expect_exactly({"Size", {x}}, int64s({}, {12}));
}

TEST(Dropout, KeepsEverythingAndItsMaskFollowsTheOpset) {
  const Tensor x = reals({3, 4});
  for (const int opset : {7, 10}) {
    const auto outputs = must(run_all({"Dropout", {x}, {}, opset, 2}));
    EXPECT_TRUE(same_bits(outputs[0], x));
    EXPECT_TRUE(same_bits(outputs[1], opset == 7 ? reals({1, 1}) : bools({1, 1})));
  }
  expect_error({"Dropout", {x, std::nullopt, bools({1})}}, "this plan has no seed");
}

TEST(Generators, FillTheirOutput) {
  expect_exactly({"ConstantOfShape", {ints({2})}}, reals({0, 0}));
  expect_exactly({"ConstantOfShape", {ints({})}, {{"value", ints({7})}}}, int64s({}, {7}));
  expect_exactly({"Range", {reals({0}), reals({17000}), reals({1})}}, counting({17000}));
  expect_exactly({"Range", {ints({10}), ints({3}), ints({-3})}}, ints({10, 7, 4}));
  expect_exactly({"Range", {ints({3}), ints({2}), ints({5})}}, ints({}));
  expect_exactly({"Range", {ints({kLowest}), ints({kHighest}), ints({kHighest})}},
                 ints({kLowest, -1, kHighest - 1}));
  expect_error({"Range", {ints({kLowest}), ints({kHighest}), ints({1})}}, "does not fit");
  expect_error({"Range", {reals({0}), reals({kNan}), reals({1})}}, "does not fit");
  expect_error({"Range", {ints({0}), ints({1}), ints({0})}}, "delta is 0");
}

TEST(Repeats, ExpandAndTile) {
  const Tensor x = counting({7, 1, 5});
  const auto repeated = [&](const Shape& shape) {
    return tabulated(shape, [&](const Shape& at) { return element_at(x, at); });
  };
  expect_exactly({"Expand", {x, ints({3, 1, 201, 1})}}, repeated({3, 7, 201, 5}));
  expect_exactly({"Tile", {x, ints({11, 9, 6})}}, repeated({77, 9, 30}));
  expect_error({"Tile", {x, ints({kHighest, 1, 1})}}, "cannot be tiled");
}

TEST(Slice, ClampsExtremeBoundsInBothDirections) {
  expect_exactly(slice_of_five(-1, kLowest, -1), reals({4, 3, 2, 1, 0}));
  expect_exactly(slice_of_five(kHighest, 0, -2), reals({4, 2}));
  expect_exactly(slice_of_five(kLowest, kHighest, 2), reals({0, 2, 4}));
  expect_exactly(slice_of_five(1, kHighest, kHighest), reals({1}));
  expect_exactly(slice_of_five(3, kLowest, kLowest), reals({3}));
  expect_exactly(slice_of_five(3, 1, 1), reals({}));
  expect_error(slice_of_five(0, 1, 0), "step");
  expect_exactly({"Slice", {counting({0}), ints({-1}), ints({kLowest}), ints({0}), ints({-1})}}, reals({}));
  expect_exactly({"Slice", {counting({5})}, {{"starts", Shape{1}}, {"ends", Shape{-1}}}, 9},
                 reals({1, 2, 3}));
  expect_error({"Slice", {counting({5}), ints({0}), ints({1, 2})}}, "differ in length");

  const Tensor x = counting({9, 70, 100});
  expect_exactly({"Slice", {x, ints({-1, 1}), ints({kLowest, 9}), ints({-1, 0}), ints({-3, 1})}},
                 tabulated({8, 70, 34}, [&](const Shape& at) {
                   return element_at(x, {at[0] + 1, at[1], 99 - 3 * at[2]});
                 }));
}

TEST(Concat, JoinsOnEachAxisInEitherLayoutAndSplitUndoesIt) {
  for (int64_t axis = 0; axis < 4; ++axis) {
    const auto with_size = [&](int64_t size) {
      Shape shape = {7, 13, 17, 19};
      shape[axis] = size;
      return shape;
    };
    const Tensor a = random_floats(with_size(3), 1);
    const Tensor b = random_floats(with_size(8), 2);
    const Tensor whole = tabulated(with_size(11), [&](Shape at) {
      if (at[axis] < 3) return element_at(a, at);
      at[axis] -= 3;
      return element_at(b, at);
    });
    for (const Layout layout : {Layout::kPlain, Layout::kChannelsLast}) {
      expect_exactly({.op = "Concat",
                      .inputs = {a, counting(with_size(0)), b},
                      .attributes = {{"axis", axis - 4}},
                      .layout = layout},
                     whole);
    }
    const auto parts = must(run_all({"Split", {whole, ints({3, 0, 8})}, {{"axis", axis}}, 13, 3}));
    EXPECT_TRUE(same_bits(parts[0], a) && same_bits(parts[2], b));
  }
  expect_error({"Concat", {counting({2, 3}), counting({2, 4})}, {{"axis", 0}}}, "may differ only on axis 0");
}

TEST(Split, IsUnevenOnlyFromOpset18) {
  EXPECT_TRUE(
      same_bits(must(run_all({"Split", {counting({5})}, {{"num_outputs", 2}}, 18, 2}))[1], reals({3, 4})));
  expect_error({"Split", {counting({5})}, {}, 13, 2}, "cannot be split");
  expect_error({"Split", {counting({5}), ints({kHighest, kHighest, 7})}, {}, 13, 3}, "cannot be split");
}

TEST(Pad, HasFourModesAndCrops) {
  expect_exactly(pad_of_three("constant", 2, -1), reals({0, 0, 1, 2}));
  expect_exactly(pad_of_three("constant", -5, 4), reals({0, 0}));
  expect_exactly(pad_of_three("edge", -1, 2), reals({2, 3, 3, 3}));
  expect_exactly(pad_of_three("reflect", 5, 3), reals({2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2}));
  expect_exactly(pad_of_three("wrap", 4, 1), reals({3, 1, 2, 3, 1, 2, 3, 1}));
  expect_error(pad_of_three("edge", -3, 1), "only with a constant");
  expect_error(pad_of_three("constant", kHighest, kHighest), "cannot be padded");
  expect_exactly({"Pad", {ints({}), ints({1, 1}), ints({9})}}, ints({9, 9}));
  expect_exactly({"Pad", {reals({1})}, {{"pads", Shape{0, 1}}, {"value", 5.0F}}, 7}, reals({1, 5}));

  const Tensor x = counting({3, 80, 90});
  expect_exactly(
      {"Pad", {x, ints({2, 1, 3, -4}), reals({-1}), ints({-1, 1})}},
      tabulated({3, 77, 95}, [&](const Shape& at) {
        return at[1] < 1 || at[2] < 2 || at[2] >= 92 ? -1 : element_at(x, {at[0], at[1] - 1, at[2] - 2});
      }));
}

TEST(Trilu, KeepsOneSideOfAnyDiagonal) {
  const Tensor x = random_floats({3, 70, 90}, 1);
  for (const int64_t k : Shape{kLowest, -2, 0, 5, kHighest}) {
    for (const int64_t upper : {0, 1}) {
      expect_exactly({"Trilu", {x, ints({k})}, {{"upper", upper}}},
                     tabulated(x.shape(), [&](const Shape& at) {
                       return (upper ? at[2] - at[1] >= k : at[2] - at[1] <= k) ? element_at(x, at) : 0;
                     }));
    }
  }
}

}  // namespace
}  // namespace cuelight::test
