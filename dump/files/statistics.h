#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string_view>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

enum class Statistic : uint8_t { kMax, kMin, kAvg, kNan, kNegativeInf, kPositiveInf, kL2norm };
// As a configuration names them, in that order.
constexpr std::array<std::string_view, 7> kStatisticNames = {"Max",          "Min",          "Avg",   "Nan",
                                                             "Negative Inf", "Positive Inf", "L2norm"};

struct TensorStatistics {
  // Of the finite elements; NaN if there are none, as for strings.
  double min = std::numeric_limits<double>::quiet_NaN();
  double max = min;
  double mean = min;
  double l2norm = min;
  int64_t nans = 0;
  int64_t negative_infinities = 0;
  int64_t positive_infinities = 0;

  // The largest finite magnitude, or 0.
  double magnitude() const;
};

TensorStatistics measure_tensor(const Tensor& tensor);
// The power of two that brings `magnitude` near 1, so that sums of squares neither overflow nor vanish.
double scale_for(double magnitude);

// Flat indices.
struct FirstNonFinite {
  std::optional<int64_t> nan;
  std::optional<int64_t> infinity;
};

FirstNonFinite find_non_finite(const Tensor& tensor);

// Reads a tensor of any type as doubles, a block at a time.
class DoubleBlocks {
 public:
  explicit DoubleBlocks(const Tensor& tensor) : tensor_(tensor), size_(tensor.size()) {}

  // Empty after the last. Valid until the next call.
  std::span<const double> next();

 private:
  const Tensor& tensor_;
  int64_t size_;
  int64_t position_ = 0;
  std::array<double, 1024> block_{};  // Two fit the first-level cache.
};

}  // namespace cuelight
