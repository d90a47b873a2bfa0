#include "cuelight/dump/files/statistics.h"

#include <cmath>
#include <cstring>

#include "cuelight/runtime/tensor/float_bits.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight {
namespace {

// `infinity` is the type's bits of +Inf. Every larger magnitude is a NaN.
template <class Bits>
FirstNonFinite scan_float_bits(const Tensor& tensor, Bits infinity) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() >> 1;
  FirstNonFinite first;
  const std::byte* const bytes = tensor.data();
  Bits wanted = infinity;
  for (int64_t index = 0, size = tensor.size(); index < size; ++index) {
    Bits bits = 0;
    std::memcpy(&bits, bytes + index * sizeof(Bits), sizeof(Bits));
    bits &= kMagnitude;
    if (bits < wanted) continue;
    std::optional<int64_t>& found = bits == infinity ? first.infinity : first.nan;
    if (!found) found = index;
    if (first.infinity && first.nan) break;
    if (first.infinity) wanted = infinity + 1;
  }
  return first;
}

void add_mean_and_norm(const Tensor& tensor, int64_t finite_count, TensorStatistics& statistics) {
  const double scale = scale_for(statistics.magnitude());
  double sum = 0;
  double squares = 0;
  DoubleBlocks blocks(tensor);
  for (auto block = blocks.next(); !block.empty(); block = blocks.next()) {
    for (const double value : block) {
      if (!std::isfinite(value)) continue;
      const double scaled = value * scale;
      sum += scaled;
      squares += scaled * scaled;
    }
  }
  statistics.mean = sum / static_cast<double>(finite_count) / scale;
  statistics.l2norm = std::sqrt(squares) / scale;
}

FirstNonFinite scan_narrow_floats(const Tensor& tensor) {
  const std::span values = narrow_float_values(tensor.dtype());
  const std::span codes = tensor.values<uint8_t>();
  FirstNonFinite first;
  for (int64_t index = 0; index < std::ssize(codes); ++index) {
    if (!first.nan && std::isnan(values[codes[index]])) first.nan = index;
    if (!first.infinity && std::isinf(values[codes[index]])) first.infinity = index;
  }
  return first;
}

}  // namespace

double TensorStatistics::magnitude() const {
  return std::isnan(min) ? 0 : std::max(std::abs(min), std::abs(max));
}

double scale_for(double magnitude) {
  constexpr int kMostExponent = 1000;  // The scale must be a normal number itself.
  return magnitude == 0 ? 1
                        : std::ldexp(1.0, -std::clamp(std::ilogb(magnitude), -kMostExponent, kMostExponent));
}

TensorStatistics measure_tensor(const Tensor& tensor) {
  TensorStatistics statistics;
  if (tensor.dtype() == DType::kString) return statistics;
  double min = std::numeric_limits<double>::infinity();
  double max = -min;
  int64_t finite_count = 0;
  DoubleBlocks blocks(tensor);
  for (auto block = blocks.next(); !block.empty(); block = blocks.next()) {
    for (const double value : block) {
      if (std::isfinite(value)) {
        min = std::min(min, value);
        max = std::max(max, value);
        ++finite_count;
      } else if (std::isnan(value)) {
        ++statistics.nans;
      } else {
        ++(value < 0 ? statistics.negative_infinities : statistics.positive_infinities);
      }
    }
  }
  if (finite_count == 0) return statistics;
  statistics.min = min;
  statistics.max = max;
  add_mean_and_norm(tensor, finite_count, statistics);
  return statistics;
}

FirstNonFinite find_non_finite(const Tensor& tensor) {
  if (is_narrow_float(tensor.dtype())) return scan_narrow_floats(tensor);
  switch (tensor.dtype()) {
    case DType::kFloat16:
      return scan_float_bits(tensor, kFloat16Infinity);
    case DType::kBfloat16:
      return scan_float_bits(tensor, kBfloat16Infinity);
    case DType::kFloat32:
      return scan_float_bits(tensor, kFloat32Infinity);
    case DType::kFloat64:
      return scan_float_bits(tensor, kFloat64Infinity);
    default:
      return {};
  }
}

std::span<const double> DoubleBlocks::next() {
  const int64_t count = std::min<int64_t>(std::ssize(block_), size_ - position_);
  if (tensor_.dtype() == DType::kFloat32) {
    std::copy_n(tensor_.values<float>().begin() + position_, count, block_.begin());
  } else {
    for (int64_t index = 0; index < count; ++index) block_[index] = tensor_.as_double(position_ + index);
  }
  position_ += count;
  return std::span(block_).first(count);
}

}  // namespace cuelight
