#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <stdexcept>

#include "cuelight/runtime/tensor/strings.h"

namespace cuelight::test {

// The value, or a failed test that shows the error.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <class T>
std::string error_of(const Result<T>& result) {
  return result ? "(no error)" : result.error().message;
}

inline Tensor floats(Shape shape, const std::vector<float>& values) {
  return must(Tensor::of(std::move(shape), values));
}
inline Tensor int64s(Shape shape, const std::vector<int64_t>& values) {
  return must(Tensor::of(std::move(shape), values));
}
inline Tensor strings(Shape shape, const std::vector<std::string>& texts) {
  return must(string_tensor(std::move(shape), texts));
}

inline Tensor random_floats(Shape shape, unsigned seed, float low = -1, float high = 1) {
  Tensor tensor = must(Tensor::allocate({DType::kFloat32, std::move(shape)}));
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(low, high);
  for (float& value : tensor.mutable_values<float>()) value = uniform(random);
  return tensor;
}

template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

inline bool same_bits(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && std::equal(a.bytes().begin(), a.bytes().end(), b.bytes().begin());
}

// Each error is within `tolerance` of the largest finite expected value; NaN and infinities match exactly.
inline testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                         double tolerance = 1e-5) {
  if (actual.type() != expected.type()) {
    return testing::AssertionFailure()
           << to_string(actual.type()) << ", expected " << to_string(expected.type());
  }
  const int64_t size = expected.size();
  double largest = 0;
  for (int64_t index = 0; index < size; ++index) {
    if (std::isfinite(expected.as_double(index)))
      largest = std::max(largest, std::abs(expected.as_double(index)));
  }
  for (int64_t index = 0; index < size; ++index) {
    const double a = actual.as_double(index);
    const double e = expected.as_double(index);
    if (a == e || (std::isnan(a) && std::isnan(e)) || std::abs(a - e) <= tolerance * largest) continue;
    return testing::AssertionFailure() << "element " << index << " is " << a << ", expected " << e;
  }
  return testing::AssertionSuccess();
}

}  // namespace cuelight::test
