#include <bit>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/common_casts.h"
#include "cuelight/devices/cpu/kernels/elementwise/transcendental.h"
#include "cuelight/devices/cpu/kernels/elementwise/vector_binary.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/runtime/ops/elementwise/cast.h"

namespace cuelight::cpu {
namespace {

using Parameters = std::array<float, 2>;
template <class Real>
using BitsOf = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

// An operation takes x, or x and the parameters.
constexpr auto kNegate = [](auto x) { return wrapping_negate(x); };
constexpr auto kAbs = [](auto x) { return wrapping_abs(x); };
constexpr auto kSignOfInteger = []<class T>(T x) {
  return static_cast<T>((x > 0) - (std::is_signed_v<T> && x <= static_cast<T>(-1)));
};
constexpr auto kSqrt = [](auto x) { return std::sqrt(x); };
constexpr auto kReciprocal = [](auto x) { return 1 / x; };
// One comparison of bits for all four settings, which keeps the loop short.
constexpr auto kIsInf = []<class T>(T x, Parameters detects) {
  const bool negative = detects[0] != 0, positive = detects[1] != 0;
  const BitsOf<T> mask = negative != positive ? -1 : positive ? std::numeric_limits<BitsOf<T>>::max() : 0;
  const T sought = positive ? std::numeric_limits<T>::infinity() : -std::numeric_limits<T>::infinity();
  return (std::bit_cast<BitsOf<T>>(x) & mask) == std::bit_cast<BitsOf<T>>(sought);
};
constexpr auto kNot = [](uint8_t x) { return x == 0; };

template <const auto& kOperation, class T>
const char* unary_row(const StridedRow& row) {
  const Parameters parameters = row.parameters;
  const auto compute = [&](T x) {
    if constexpr (requires { kOperation(x); }) {
      return kOperation(x);
    } else {
      return kOperation(x, parameters);
    }
  };
  const T* __restrict in = reinterpret_cast<const T*>(row.in[0]);
  auto* __restrict out = reinterpret_cast<decltype(compute(T{}))*>(row.out);
  for (int64_t index = 0, count = row.count; index < count; ++index) out[index] = compute(in[index]);
  return nullptr;
}

[[gnu::noinline]] Result<Kernel> unary_kernel(const Binding& binding, RowFunction row,
                                              Parameters parameters = {}) {
  RowPass pass = broadcast_pass(binding, row, {0});
  pass.parameters = parameters;
  return pass_kernel(binding, std::move(pass));
}

template <const auto& kOperation>
RowFunction real_row(const Binding& binding) {
  return binding.input(0).dtype == DType::kFloat32 ? unary_row<kOperation, float>
                                                   : unary_row<kOperation, double>;
}

template <const auto& kOperation>
Result<Kernel> on_reals(const Binding& binding) {
  return unary_kernel(binding, real_row<kOperation>(binding));
}

template <const auto& kOperation>
Result<Kernel> on_numbers(const Binding& binding) {
  return unary_kernel(binding, visit_number(binding.input(0).dtype, []<class T>(T) -> RowFunction {
                        return unary_row<kOperation, T>;
                      }));
}

Result<Kernel> make_sign(const Binding& binding) {
  return is_floating(binding.input(0).dtype) ? make_real_function(binding)
                                             : on_numbers<kSignOfInteger>(binding);
}

Result<Kernel> make_not(const Binding& binding) { return unary_kernel(binding, unary_row<kNot, uint8_t>); }

template <class Change>
Kernel bytewise_kernel(const Binding& binding, Change change) {
  return over_range(static_cast<int64_t>(binding.output(0).byte_size()), kBytesPerSlice,
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      const uint8_t* in = slice.in<uint8_t>(0);
                      std::transform(in + begin, in + end, slice.out<uint8_t>(0) + begin, change);
                    });
}

Result<Kernel> make_is_nan(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  if (!is_narrow_float(dtype))  // Only a NaN differs from itself.
    return pass_kernel(binding,
                       broadcast_pass(binding, vector_binary_row(VectorOperation::kUnequal, dtype), {0, 0}));
  return bytewise_kernel(
      binding, [values = narrow_float_values(dtype)](uint8_t bits) { return std::isnan(values[bits]); });
}

Result<Kernel> make_is_inf(const Binding& binding) {
  const auto flag = [&](std::string_view name) {
    return binding.attributes().integer(name, 1) ? 1.0F : 0.0F;
  };
  const Parameters detects = {flag("detect_negative"), flag("detect_positive")};
  const DType dtype = binding.input(0).dtype;
  if (!is_narrow_float(dtype)) return unary_kernel(binding, real_row<kIsInf>(binding), detects);
  return bytewise_kernel(binding, [detects, values = narrow_float_values(dtype)](uint8_t bits) {
    return kIsInf(values[bits], detects);
  });
}

Result<Kernel> cast_to_narrow_floats(const Binding& binding, DType from, DType to) {
  CUELIGHT_ASSIGN(const NarrowRounding rounding, narrow_rounding_of(binding));
  return over_range(
      binding.output(0).size(), kElementsPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
        WideChunk<double> wide;
        for (int64_t at = begin; at < end; at += kWideChunk) {
          const int64_t count = std::min(kWideChunk, end - at);
          read_doubles(from, slice.in<std::byte>(0) + at * size_of(from), wide.data(), count);
          to_narrow_floats(to, std::span(wide).first(count), rounding, slice.out<uint8_t>(0) + at);
        }
      });
}

// To a type of at most 8 bytes that changes no result, and from that.
std::pair<ConvertRun, ConvertRun> cast_in_two(DType from, DType to) {
  using enum DType;
  // Float32 holds every float16, and every integer that is finite as one.
  if ((from == kFloat16 && common_cast(kFloat32, to)) || (to == kFloat16 && common_cast(from, kFloat32)))
    return {from == kFloat64 ? round_doubles_to_odd : direct_converter(from, kFloat32),
            direct_converter(kFloat32, to)};
  // Int32 holds the smaller integers, and whatever wraps to one of those does so by way of it.
  const bool has_small_integer = size_of(from) < 4 || (size_of(to) < 4 && to != kBool);
  if (has_small_integer && common_cast(from, kInt32) && common_cast(kInt32, to))
    return {common_cast(from, kInt32), common_cast(kInt32, to)};
  return {widener(from), cast_narrower(from, to)};
}

Result<Kernel> make_cast(const Binding& binding) {
  const DType from = binding.input(0).dtype;
  const DType to = binding.output(0).dtype;
  const auto is_plain_integer = [](DType dtype) {
    return !is_floating(dtype) && dtype != DType::kBool && bits_of(dtype) >= 8;
  };
  if (from == to || (is_plain_integer(from) && is_plain_integer(to) && size_of(from) == size_of(to)))
    return unary_kernel(binding, copy_row(to));
  if (is_narrow_float(to)) return cast_to_narrow_floats(binding, from, to);
  if (const ConvertRun convert = direct_converter(from, to)) {
    return over_range(binding.output(0).size(), kElementsPerSlice,
                      [convert, from_width = size_of(from), to_width = size_of(to)](
                          const Slice& slice, int64_t begin, int64_t end) {
                        convert(slice.in<std::byte>(0) + begin * from_width,
                                slice.out<std::byte>(0) + begin * to_width, end - begin);
                      });
  }
  const auto [widen, narrow] = cast_in_two(from, to);
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [widen = widen, narrow = narrow, from_width = size_of(from), to_width = size_of(to)](
                        const Slice& slice, int64_t begin, int64_t end) {
                      alignas(uint64_t) std::array<std::byte, sizeof(WideChunk<uint64_t>)> wide;
                      for (int64_t at = begin; at < end; at += kWideChunk) {
                        const int64_t count = std::min(kWideChunk, end - at);
                        widen(slice.in<std::byte>(0) + at * from_width, wide.data(), count);
                        narrow(wide.data(), slice.out<std::byte>(0) + at * to_width, count);
                      }
                    });
}

Result<Kernel> make_bitwise_not(const Binding& binding) {
  return bytewise_kernel(binding, std::bit_not<uint8_t>());
}

Result<Kernel> make_bit_cast(const Binding& binding) {
  const DType dtype = binding.output(0).dtype;
  // A number of under 8 bits fills the rest of its byte with its sign, or with zeros.
  const int mask = (1 << std::min(bits_of(dtype), 8)) - 1;
  const int sign = dtype == DType::kInt4 || dtype == DType::kInt2 ? (mask + 1) / 2 : 0;
  return bytewise_kernel(binding,
                         [=](uint8_t byte) { return static_cast<uint8_t>(((byte & mask) ^ sign) - sign); });
}

}  // namespace

void add_unary_kernels(Kernels& kernels) {
  kernels["Neg"] = on_numbers<kNegate>;
  kernels["Abs"] = on_numbers<kAbs>;
  kernels["Sign"] = make_sign;
  kernels["Sqrt"] = on_reals<kSqrt>;
  kernels["Reciprocal"] = on_reals<kReciprocal>;
  kernels["IsNaN"] = make_is_nan;
  kernels["IsInf"] = make_is_inf;
  kernels["Not"] = make_not;
  kernels["BitwiseNot"] = make_bitwise_not;
  kernels["BitCast"] = make_bit_cast;
  kernels["Cast"] = make_cast;
  kernels["CastLike"] = make_cast;
  kernels[ConvertForm::kName] = make_cast;
}

}  // namespace cuelight::cpu
