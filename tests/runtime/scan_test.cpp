#include "cuelight/runtime/tensor/scan.h"

#include "support/tensors.h"

namespace cuelight::test {
namespace {

TEST(Scan, FindsOneAtAnyPlaceByTheRangeOfTheTensorsOwnType) {
  for (size_t place = 0; place < 37; ++place) {
    const auto finds = [&](float value, DType own_type) {
      std::vector<float> values(37, -1);
      values[place] = value;
      return has_non_finite(floats({37}, values), own_type);
    };
    EXPECT_TRUE(finds(NAN, DType::kFloat32) && finds(-INFINITY, DType::kFloat32));
    EXPECT_FALSE(finds(std::numeric_limits<float>::lowest(), DType::kFloat32));
    EXPECT_TRUE(finds(-65520, DType::kFloat16) && finds(3.4e38F, DType::kBfloat16));
    EXPECT_FALSE(finds(65519.99F, DType::kFloat16) || finds(3.39e38F, DType::kBfloat16));
  }
}

TEST(Scan, AgreesWithEachValueOfTheOtherTypes) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    for (uint32_t pattern = 0; pattern <= UINT16_MAX; ++pattern) {
      const auto bits = static_cast<uint16_t>(pattern);
      const Tensor tensor({dtype, {}}, &bits);
      ASSERT_EQ(has_non_finite(tensor, dtype), !std::isfinite(tensor.as_double(0))) << pattern;
    }
  }
  EXPECT_TRUE(has_non_finite(must(Tensor::of<double>({2}, {1, INFINITY})), DType::kFloat64));
  EXPECT_FALSE(has_non_finite(must(Tensor::of<double>({1}, {1e308})), DType::kFloat64));
  EXPECT_FALSE(has_non_finite(int64s({1}, {-1}), DType::kInt64));
}

}  // namespace
}  // namespace cuelight::test
