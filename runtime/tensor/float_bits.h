#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

// The bits of floats, and the conversion of one 16-bit float. The GPU's kernels compile this too.

#ifdef __CUDACC__
#define CUELIGHT_HOST_DEVICE __host__ __device__
#else
#define CUELIGHT_HOST_DEVICE
#endif

namespace cuelight {

// Without the sign, smaller bits are finite, and larger ones are NaN.
constexpr uint16_t kFloat16Infinity = 0x7c00;
constexpr uint16_t kBfloat16Infinity = 0x7f80;
constexpr uint32_t kFloat32Infinity = 0x7f800000;
constexpr uint64_t kFloat64Infinity = 0x7ff0000000000000;

constexpr int kFloat16FractionBits = 10;
constexpr int kBfloat16FractionBits = 7;

// As std::bit_cast, which device code cannot call.
template <class To, class From>
CUELIGHT_HOST_DEVICE To same_bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Both keep the payload of a NaN.
CUELIGHT_HOST_DEVICE inline float from_float16(uint16_t bits) {
  constexpr uint32_t kLeastNormal = 1U << kFloat16FractionBits;
  constexpr uint32_t kRebias = (127U - 15) << 23;
  const uint32_t size = bits & 0x7fffU;
  const uint32_t shifted = size << (23 - kFloat16FractionBits);
  const uint32_t magnitude = size < kLeastNormal ? same_bits_as<uint32_t>(static_cast<float>(size) * 0x1p-24F)
                             : size < kFloat16Infinity ? shifted + kRebias
                                                       : shifted | kFloat32Infinity;
  return same_bits_as<float>((bits & 0x8000U) << 16 | magnitude);
}

CUELIGHT_HOST_DEVICE inline float from_bfloat16(uint16_t bits) {
  return same_bits_as<float>(uint32_t{bits} << 16);
}

// The 16-bit float with `kFractionBits` that is nearest to a float or a double; of two, the even one. A NaN
// keeps only its sign.
template <int kFractionBits, class Real>
CUELIGHT_HOST_DEVICE uint16_t round_to_16_bits(Real value) {
  constexpr bool kIsDouble = std::is_same_v<Real, double>;
  using Bits = std::conditional_t<kIsDouble, uint64_t, uint32_t>;
  constexpr int kSignBit = kIsDouble ? 63 : 31;
  constexpr int kWideFractionBits = kIsDouble ? 52 : 23;
  constexpr int kRebias = (kIsDouble ? 1023 : 127) - ((1 << (14 - kFractionBits)) - 1);
  constexpr Bits kInfinity = Bits{0x7fff} >> kFractionBits << kFractionBits;
  const Bits sign = same_bits_as<Bits>(value) >> kSignBit << 15;
  // NOLINTNEXTLINE(misc-redundant-expression): this test for NaN is the same on a GPU.
  if (value != value) return static_cast<uint16_t>(sign | kInfinity | Bits{1} << (kFractionBits - 1));

  const Bits bits = same_bits_as<Bits>(value) << 1 >> 1;
  // A subnormal has the exponent of the least normal number, and no leading one.
  const Bits wide_exponent = bits >> kWideFractionBits == 0 ? 1 : bits >> kWideFractionBits;
  const Bits significand = bits - ((wide_exponent - 1) << kWideFractionBits);
  const int exponent = static_cast<int>(wide_exponent) - kRebias;
  // A subnormal result drops more bits; at kSignBit nothing is left.
  int dropped = kWideFractionBits - kFractionBits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > kSignBit) dropped = kSignBit;
  const Bits below_half = (Bits{1} << (dropped - 1)) - 1;
  const Bits kept = (significand + below_half + (significand >> dropped & 1)) >> dropped;
  // The leading one, and any carry out of the rounding, add to the exponent.
  const Bits magnitude = (static_cast<Bits>(exponent < 1 ? 0 : exponent - 1) << kFractionBits) + kept;
  return static_cast<uint16_t>(sign | (magnitude < kInfinity ? magnitude : kInfinity));
}

}  // namespace cuelight
