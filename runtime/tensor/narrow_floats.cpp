#include "cuelight/runtime/tensor/narrow_floats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace cuelight {
namespace {

// All but float8e8m0, which is an exponent alone. Codes are given without the sign.
struct NarrowFormat {
  int sign;  // Its bit.
  int fraction_bits;
  int bias;
  int largest;   // The last finite code.
  int overflow;  // What follows it.
  int nan;

  // In the "fnuz" types the code of -0 is the only NaN.
  constexpr bool has_negative_zero() const { return overflow != sign; }
};

constexpr NarrowFormat narrow_format(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3Fn:
      return {.sign = 0x80, .fraction_bits = 3, .bias = 7, .largest = 0x7e, .overflow = 0x7f, .nan = 0x7f};
    case DType::kFloat8E4M3Fnuz:
      return {.sign = 0x80, .fraction_bits = 3, .bias = 8, .largest = 0x7f, .overflow = 0x80, .nan = 0x80};
    case DType::kFloat8E5M2:
      return {.sign = 0x80, .fraction_bits = 2, .bias = 15, .largest = 0x7b, .overflow = 0x7c, .nan = 0x7e};
    case DType::kFloat8E5M2Fnuz:
      return {.sign = 0x80, .fraction_bits = 2, .bias = 16, .largest = 0x7f, .overflow = 0x80, .nan = 0x80};
    default:
      return {.sign = 0x8, .fraction_bits = 1, .bias = 1, .largest = 0x7, .overflow = 0x7, .nan = 0x8};
  }
}

constexpr int kE8M0Bias = 127;
constexpr uint8_t kE8M0Nan = 0xff;
constexpr int kDoubleFractionBits = 52;
constexpr int kDoubleBias = 1023;

constexpr double two_to_the(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDoubleBias) << kDoubleFractionBits);
}

// Of a number that is not negative.
int binary_exponent(double size) {
  return static_cast<int>(std::bit_cast<uint64_t>(size) >> kDoubleFractionBits) - kDoubleBias;
}

constexpr float decode_narrow(DType dtype, int bits) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (dtype == DType::kFloat8E8M0)
    return bits == kE8M0Nan ? kNan : static_cast<float>(two_to_the(bits - kE8M0Bias));
  const NarrowFormat format = narrow_format(dtype);
  if (!format.has_negative_zero() && bits == format.sign) return kNan;
  const int code = bits & (format.sign - 1);
  // A subnormal has the exponent of the least normal number, and no leading one.
  const int exponent = std::max(code >> format.fraction_bits, 1);
  const int significand = code - ((exponent - 1) << format.fraction_bits);
  auto size = static_cast<float>(significand * two_to_the(exponent - format.bias - format.fraction_bits));
  if (code > format.largest)
    size = code == format.overflow && code != format.nan ? std::numeric_limits<float>::infinity() : kNan;
  return bits & format.sign ? -size : size;
}

template <DType kType>
constexpr auto kNarrowValues = [] {
  std::array<float, 256> values{};
  for (int bits = 0; bits < 256; ++bits) values[bits] = decode_narrow(kType, bits);
  return values;
}();

uint8_t encode_narrow(const NarrowFormat& format, double value, bool saturates) {
  const int sign = std::signbit(value) ? format.sign : 0;
  // For float4e2m1 this is the zero of the other sign, as in ONNX's reference.
  if (std::isnan(value)) return format.has_negative_zero() ? format.nan ^ sign : format.nan;
  constexpr double kPastEveryRange = 0x1p20;
  const double size = std::min(std::abs(value), kPastEveryRange);
  const int exponent = std::max(binary_exponent(size) + format.bias, 1);
  // Rounds in integers, so that the thread's rounding mode does not matter.
  const double units = size * two_to_the(format.fraction_bits + format.bias - exponent);
  const int whole = static_cast<int>(units);
  const bool rounds_up = units - whole > 0.5 || (units - whole == 0.5 && whole % 2 == 1);
  // The leading one, and any carry out of the rounding, add to the exponent.
  int code = ((exponent - 1) << format.fraction_bits) + whole + (rounds_up ? 1 : 0);
  if (code > format.largest) code = saturates ? format.largest : format.overflow;
  return code == 0 && !format.has_negative_zero() ? 0 : code | sign;
}

uint8_t encode_e8m0(double value, NarrowRounding rounding) {
  if (std::isnan(value)) return kE8M0Nan;
  if (value < two_to_the(-kE8M0Bias)) return rounding.saturates ? 0 : kE8M0Nan;
  if (value > two_to_the(kE8M0Bias)) return rounding.saturates ? 2 * kE8M0Bias : kE8M0Nan;
  const int exponent = binary_exponent(value);
  const double below = two_to_the(exponent);
  using enum NarrowRounding::Mode;
  const bool rounds_up =
      rounding.mode == kUp ? value > below : rounding.mode == kNearest && value >= 1.5 * below;
  return exponent + kE8M0Bias + (rounds_up ? 1 : 0);
}

}  // namespace

std::span<const float, 256> narrow_float_values(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3Fn:
      return kNarrowValues<DType::kFloat8E4M3Fn>;
    case DType::kFloat8E4M3Fnuz:
      return kNarrowValues<DType::kFloat8E4M3Fnuz>;
    case DType::kFloat8E5M2:
      return kNarrowValues<DType::kFloat8E5M2>;
    case DType::kFloat8E5M2Fnuz:
      return kNarrowValues<DType::kFloat8E5M2Fnuz>;
    case DType::kFloat8E8M0:
      return kNarrowValues<DType::kFloat8E8M0>;
    default:
      return kNarrowValues<DType::kFloat4E2M1>;
  }
}

uint8_t to_narrow_float(DType dtype, double value, NarrowRounding rounding) {
  uint8_t bits = 0;
  to_narrow_floats(dtype, {&value, 1}, rounding, &bits);
  return bits;
}

void to_narrow_floats(DType dtype, std::span<const double> values, NarrowRounding rounding, uint8_t* to) {
  if (dtype == DType::kFloat8E8M0) {
    for (const double value : values) *to++ = encode_e8m0(value, rounding);
    return;
  }
  const NarrowFormat format = narrow_format(dtype);
  for (const double value : values) *to++ = encode_narrow(format, value, rounding.saturates);
}

}  // namespace cuelight
