#include "devices/operator_cases.h"

namespace cuelight::test {
namespace {

// On an input that counts, the output shows each element's source coordinate.
Call resize(int64_t from, int64_t to, const char* coordinates, const char* mode,
            const char* rounding = "floor") {
  return {"Resize",
          {counting({from}), std::nullopt, std::nullopt, ints({to})},
          {{"coordinate_transformation_mode", coordinates}, {"mode", mode}, {"nearest_mode", rounding}}};
}

TEST(Resize, NearestBreaksTiesExactly) {
  expect_exactly(resize(20, 6, "half_pixel", "nearest", "round_prefer_ceil"), reals({1, 5, 8, 11, 15, 18}));
  for (int64_t from = 1; from < 30; ++from) {
    for (int64_t to = 1; to < 30; ++to) {
      // In integers: the coordinate plus a half is (2x + 1) from / (2 to).
      const auto rounded = [&](int64_t nudge) {
        return tabulated(
            {to}, [&](const Shape& at) { return std::div((2 * at[0] + 1) * from - nudge, 2 * to).quot; });
      };
      expect_exactly(resize(from, to, "half_pixel", "nearest", "round_prefer_ceil"), rounded(0));
      expect_exactly(resize(from, to, "half_pixel", "nearest", "round_prefer_floor"), rounded(1));
    }
  }
}

TEST(Resize, CoordinateModes) {
  expect_exactly(resize(4, 1, "half_pixel", "linear"), reals({1.5}));
  expect_exactly(resize(4, 1, "pytorch_half_pixel", "linear"), reals({0}));
  expect_exactly(resize(4, 1, "align_corners", "linear"), reals({0}));
  expect_exactly(resize(2, 4, "half_pixel_symmetric", "linear"), reals({0, 0.25, 0.75, 1}));
  expect_exactly(resize(2, 5, "align_corners", "linear"), reals({0, 0.25, 0.5, 0.75, 1}));
  expect_exactly(resize(3, 2, "asymmetric", "nearest", "ceil"), reals({0, 2}));
  expect_exactly(resize(4, 2, "tf_half_pixel_for_nn", "nearest"), reals({1, 3}));
  expect_error(resize(4, 2, "sideways", "nearest"), "'sideways' is not supported");

  for (const char* mode : {"nearest", "linear"}) {
    expect_exactly({"Resize",
                    {counting({2, 3}), reals({0, 0.5, 2, 1.5}), std::nullopt, ints({2, 3})},
                    {{"coordinate_transformation_mode", "tf_crop_and_resize"},
                     {"mode", mode},
                     {"extrapolation_value", 9.0F}}},
                   floats({2, 3}, {1, 2, 9, 9, 9, 9}));
  }
}

TEST(Resize, InterpolatesSeveralAxesAcrossSlices) {
  expect_about(
      {"Resize",
       {counting({2, 31, 41}), std::nullopt, std::nullopt, ints({81, 121})},
       {{"coordinate_transformation_mode", "align_corners"}, {"mode", "linear"}, {"axes", Shape{-1, 1}}}},
      tabulated({2, 121, 81},
                [](const Shape& at) { return at[0] * 31 * 41 + at[1] * 41 / 4.0 + at[2] / 2.0; }));
}

TEST(Resize, AxesTooLongForATableAndRowsOfSeveralTiles) {
  const auto by_corners = [](const Shape& from, const Shape& to, const char* mode) {
    return Call{
        "Resize",
        {counting(from), std::nullopt, std::nullopt, int64s({2}, to)},
        {{"coordinate_transformation_mode", "align_corners"}, {"mode", mode}, {"nearest_mode", "floor"}}};
  };
  for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>{2, 4000}, {4000, 2}, {515, 1200}}) {
    const Shape to{2 * rows - 1, 2 * columns - 1};
    expect_exactly(
        by_corners({rows, columns}, to, "linear"),
        tabulated(to, [width = columns](const Shape& at) { return (at[0] * width + at[1]) / 2.0; }));
    expect_exactly(
        by_corners({rows, columns}, to, "nearest"),
        tabulated(to, [width = columns](const Shape& at) { return (at[0] >> 1) * width + (at[1] >> 1); }));
  }
}

TEST(Resize, WindowsTooLongForATable) {
  // A symmetric window over a ramp gives its centre.
  const std::vector<Attribute> smooth{{"mode", "linear"}, {"antialias", 1}};
  for (const bool is_last : {true, false}) {
    const auto shape = [&](int64_t length) { return is_last ? Shape{1, length} : Shape{length, 1}; };
    const Tensor y =
        run({"Resize", {counting(shape(30000)), std::nullopt, std::nullopt, int64s({2}, shape(3))}, smooth});
    EXPECT_NEAR(y.as_double(1), 14999.5, 0.5);
    EXPECT_NEAR(y.as_double(0) + y.as_double(2), 29999, 1);
  }
}

TEST(Resize, CubicAndAntialiasedFilters) {
  // Halfway between samples, the default cubic weighs them -3/32, 19/32, 19/32 and -3/32.
  expect_exactly({"Resize",
                  {reals({0, 32, 0}), std::nullopt, reals({2})},
                  {{"coordinate_transformation_mode", "asymmetric"}, {"mode", "cubic"}}},
                 reals({0, 19, 32, 19, 0, -3}));
  // Halving weighs four samples 1/8, 3/8, 3/8 and 1/8.
  expect_exactly(
      {"Resize", {reals({0, 0, 8, 0}), std::nullopt, reals({0.5})}, {{"mode", "linear"}, {"antialias", 1}}},
      reals({1, 3}));
  expect_exactly({"Resize", {reals({1, kInf}), std::nullopt, reals({1})}, {{"mode", "cubic"}}},
                 reals({1, kInf}));
}

TEST(Resize, OlderOpsetsAndKeptAspect) {
  expect_exactly({"Upsample", {ints({1, 2})}, {{"scales", std::vector{2.5F}}}, 7}, ints({1, 1, 1, 2, 2}));
  expect_exactly({"Resize", {counting({2}), reals({2})}, {{"mode", "linear"}}, 10}, reals({0, 0.5, 1, 1}));
  expect_exactly({"Resize", {counting({4}), reals({0.6})}, {}, 10}, reals({0, 2}));
  const auto shape_under = [](const char* policy) {
    return run({"Resize",
                {counting({2, 4}), std::nullopt, std::nullopt, ints({3, 3})},
                {{"keep_aspect_ratio_policy", policy}}})
        .shape();
  };
  EXPECT_EQ(shape_under("not_larger"), (Shape{2, 3}));
  EXPECT_EQ(shape_under("not_smaller"), (Shape{3, 6}));
}

TEST(Resize, RefusesImpossibleSizes) {
  expect_error(resize(0, 2, "half_pixel", "nearest"), "empty axis");
  expect_error(resize(2, kHighest, "half_pixel", "nearest"), "past the limit");
  expect_error({"Resize", {counting({2}), std::nullopt, reals({kNan})}}, "not a positive number");
  expect_error({"Resize", {counting({2}), std::nullopt, reals({2}), ints({4})}}, "one of the two");
}

}  // namespace
}  // namespace cuelight::test
