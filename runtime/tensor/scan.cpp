#include "cuelight/runtime/tensor/scan.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "cuelight/runtime/tensor/float_bits.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight {
namespace {

// A float's bits, less the sign, order as its magnitude does. With no early exit this vectorises.
template <class Bits>
bool reaches(const Tensor& tensor, Bits least) {
  const std::byte* data = tensor.data();
  const int64_t size = tensor.size();
  Bits margins = 0;
  for (int64_t index = 0; index < size; ++index) {
    Bits bits;
    std::memcpy(&bits, data + index * sizeof bits, sizeof bits);
    margins |= static_cast<Bits>(least - 1 - (bits & std::numeric_limits<Bits>::max()));
  }
  return margins < 0;
}

}  // namespace

uint64_t least_non_finite_bits(DType stored, DType own_type) {
  if (stored == DType::kFloat16) return kFloat16Infinity;
  if (stored == DType::kBfloat16) return kBfloat16Infinity;
  if (stored == DType::kFloat64) return kFloat64Infinity;
  own_type = rounded(own_type);
  // Halfway from a type's largest value to the next power of two is where it rounds to infinity.
  return own_type == DType::kFloat16    ? 0x477ff000
         : own_type == DType::kBfloat16 ? 0x7f7f8000
                                        : kFloat32Infinity;
}

bool has_non_finite(const Tensor& tensor, DType own_type) {
  if (!is_floating(tensor.dtype())) return false;
  if (is_narrow_float(tensor.dtype())) {
    const std::span values = narrow_float_values(tensor.dtype());
    return std::ranges::any_of(tensor.values<uint8_t>(),
                               [&](uint8_t bits) { return !std::isfinite(values[bits]); });
  }
  const uint64_t least = least_non_finite_bits(tensor.dtype(), own_type);
  if (size_of(tensor.dtype()) == 2) return reaches(tensor, static_cast<int16_t>(least));
  return size_of(tensor.dtype()) == 4 ? reaches(tensor, static_cast<int32_t>(least))
                                      : reaches(tensor, static_cast<int64_t>(least));
}

}  // namespace cuelight
