#include "cuelight/devices/cpu/kernels/elementwise/convert.h"

#include <algorithm>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/common_casts.h"
#include "cuelight/devices/cpu/kernels/elementwise/halves.h"
#include "cuelight/runtime/tensor/float_bits.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight::cpu {
namespace {

// A double that rounds to 16 bits as `value` itself does. The bits that a double has no room for are folded
// into one that it keeps, because rounding them off could make a tie.
template <class Wide>
double without_second_rounding(Wide value) {
  if constexpr (std::is_integral_v<Wide>) {
    constexpr Wide kLostBits = 0x7ff;
    if (std::abs(static_cast<double>(value)) >= 0x1p53 && (value & kLostBits) != 0) {
      value = (value & ~kLostBits) | (kLostBits + 1);
    }
  }
  return static_cast<double>(value);
}

template <int kFractionBits, class Wide>
uint16_t to_16_bits(Wide value) {
  return round_to_16_bits<kFractionBits>(without_second_rounding(value));
}

template <class To>
To by_way_of_int32(double value) {
  return static_cast<To>(saturated<int32_t>(value));
}

template <class From, class To>
To to_truth(From value) {
  return value != 0;
}

// The byte in which an integer of under 8 bits is kept.
template <int kBits, bool kIsSigned, class Wide>
uint8_t to_low_bits(Wide value) {
  constexpr int kSign = kIsSigned ? 1 << (kBits - 1) : 0;
  if constexpr (std::is_floating_point_v<Wide>) value = std::rint(value);
  const auto low = static_cast<int>(to_number<Wide, int64_t>(value) & ((1 << kBits) - 1));
  return static_cast<uint8_t>((low ^ kSign) - kSign);
}

template <class From, class To, auto convert>
void convert_run(const void* from, void* to, int64_t count) {
  const From* __restrict source = static_cast<const From*>(from);
  To* __restrict target = static_cast<To*>(to);
  for (int64_t index = 0; index < count; ++index) target[index] = convert(source[index]);
}

template <DType kType>
void widen_narrow_floats(const void* from, void* to, int64_t count) {
  const auto* bits = static_cast<const uint8_t*>(from);
  std::transform(bits, bits + count, static_cast<double*>(to),
                 [values = narrow_float_values(kType)](uint8_t code) { return values[code]; });
}

template <DType kType, class Wide>
uint8_t to_saturated_narrow_float(Wide value) {
  return to_narrow_float(kType, static_cast<double>(value));
}

// Calls visit.template operator()<dtype>().
template <class Visit>
ConvertRun visit_narrow_float(DType dtype, Visit visit) {
  using enum DType;
  if (dtype == kFloat8E4M3Fn) return visit.template operator()<kFloat8E4M3Fn>();
  if (dtype == kFloat8E4M3Fnuz) return visit.template operator()<kFloat8E4M3Fnuz>();
  if (dtype == kFloat8E5M2) return visit.template operator()<kFloat8E5M2>();
  if (dtype == kFloat8E5M2Fnuz) return visit.template operator()<kFloat8E5M2Fnuz>();
  if (dtype == kFloat8E8M0) return visit.template operator()<kFloat8E8M0>();
  return visit.template operator()<kFloat4E2M1>();
}

}  // namespace

ConvertRun widener(DType dtype) {
  if (is_narrow_float(dtype))
    return visit_narrow_float(dtype, []<DType kType>() -> ConvertRun { return widen_narrow_floats<kType>; });
  if (dtype == DType::kFloat16) return convert_run<uint16_t, double, float16_to_float>;
  if (dtype == DType::kBfloat16) return convert_run<uint16_t, double, bfloat16_to_float>;
  if (dtype == DType::kBool) return convert_run<uint8_t, int64_t, to_truth<uint8_t, int64_t>>;
  if (dtype == DType::kInt4 || dtype == DType::kInt2) dtype = DType::kInt8;
  return visit_number(dtype, []<class T>(T) -> ConvertRun {
    // A uint64_t has the same bits as an int64_t.
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
    return convert_run<T, Wide, to_number<T, Wide>>;
  });
}

template <class Wide>
ConvertRun narrower(DType dtype) {
  if (is_narrow_float(dtype)) {
    return visit_narrow_float(dtype, []<DType kType>() -> ConvertRun {
      return convert_run<Wide, uint8_t, to_saturated_narrow_float<kType, Wide>>;
    });
  }
  if (dtype == DType::kFloat16) return convert_run<Wide, uint16_t, to_16_bits<kFloat16FractionBits, Wide>>;
  if (dtype == DType::kBfloat16) return convert_run<Wide, uint16_t, to_16_bits<kBfloat16FractionBits, Wide>>;
  if (dtype == DType::kBool) return convert_run<Wide, uint8_t, to_truth<Wide, uint8_t>>;
  if (dtype == DType::kInt4) return convert_run<Wide, uint8_t, to_low_bits<4, true, Wide>>;
  if (dtype == DType::kUint4) return convert_run<Wide, uint8_t, to_low_bits<4, false, Wide>>;
  if (dtype == DType::kInt2) return convert_run<Wide, uint8_t, to_low_bits<2, true, Wide>>;
  if (dtype == DType::kUint2) return convert_run<Wide, uint8_t, to_low_bits<2, false, Wide>>;
  return visit_number(dtype,
                      []<class T>(T) -> ConvertRun { return convert_run<Wide, T, to_number<Wide, T>>; });
}

template ConvertRun narrower<double>(DType);
template ConvertRun narrower<int64_t>(DType);
template ConvertRun narrower<uint64_t>(DType);

ConvertRun cast_narrower(DType from, DType to) {
  if (is_floating(from) && (to == DType::kInt8 || to == DType::kUint8))
    return convert_run<double, uint8_t, by_way_of_int32<uint8_t>>;
  if (is_floating(from) && (to == DType::kInt16 || to == DType::kUint16))
    return convert_run<double, uint16_t, by_way_of_int32<uint16_t>>;
  return visit_wide(from, [&]<class Wide>(Wide) { return narrower<Wide>(to); });
}

ConvertRun direct_converter(DType from, DType to) {
  const ConvertRun common = common_cast(from, to);
  return common ? common : half_converter(from, to);
}

void read_doubles(DType dtype, const void* from, double* to, int64_t count) {
  if (is_floating(dtype)) return widener(dtype)(from, to, count);
  const ConvertRun narrow =
      dtype == DType::kUint64 ? narrower<uint64_t>(DType::kFloat64) : narrower<int64_t>(DType::kFloat64);
  WideChunk<int64_t> wide;
  for (int64_t at = 0; at < count; at += kWideChunk) {
    const int64_t length = std::min(kWideChunk, count - at);
    widener(dtype)(static_cast<const std::byte*>(from) + at * size_of(dtype), wide.data(), length);
    narrow(wide.data(), to + at, length);
  }
}

ElementBytes element_of(DType dtype, double value) {
  ElementBytes element;
  narrower<double>(dtype)(&value, element.bytes.data(), 1);
  return element;
}

}  // namespace cuelight::cpu
