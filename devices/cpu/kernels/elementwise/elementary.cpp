#include "cuelight/devices/cpu/kernels/elementwise/elementary.h"

#include <algorithm>
#include <cmath>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/elementwise/elementary.cpp"
#include <hwy/foreach_target.h>

// After the line above, which includes this file again for each instruction set.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A function has of(tag, vector), which holds for sizes up to kLimit, and of(number) for any other. With
// kPassesNan, the first holds for all.

struct Unlimited {
  [[maybe_unused]] static constexpr double kLimit = INFINITY;
};
struct Floor : Unlimited {
  static HWY_INLINE auto of(auto, auto x) { return hn::Floor(x); }
  static double of(double x) { return std::floor(x); }
};
struct Ceil : Unlimited {
  static HWY_INLINE auto of(auto, auto x) { return hn::Ceil(x); }
  static double of(double x) { return std::ceil(x); }
};
struct Round : Unlimited {
  static HWY_INLINE auto of(auto, auto x) { return hn::Round(x); }
  static double of(double x) { return std::rint(x); }  // Ties go to even, under ComputeScope.
};
struct Sign : Unlimited {
  [[maybe_unused]] static constexpr bool kPassesNan = true;
  static HWY_INLINE auto of(auto tag, auto x) {
    return hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(tag)), hn::CopySignToAbs(hn::Set(tag, 1), x), x);
  }
  static double of(double x) { return std::abs(x) > 0 ? std::copysign(1.0, x) : x; }
};
struct Sin {
  [[maybe_unused]] static constexpr double kLimit = 39000;
  static HWY_INLINE auto of(auto tag, auto x) {
    return hn::IfThenElse(hn::Eq(x, hn::Zero(tag)), x, hn::Sin(tag, x));  // Keeps -0.
  }
  static auto of(auto x) { return std::sin(x); }
};
struct Cos {
  [[maybe_unused]] static constexpr double kLimit = Sin::kLimit;
  static HWY_INLINE auto of(auto tag, auto x) { return hn::Cos(tag, x); }
  static auto of(auto x) { return std::cos(x); }
};
struct Tan {
  [[maybe_unused]] static constexpr double kLimit = Sin::kLimit;
  static HWY_INLINE auto of(auto tag, auto x) { return hn::Div(Sin::of(tag, x), hn::Cos(tag, x)); }
  static auto of(auto x) { return std::tan(x); }
};
struct Asin {
  [[maybe_unused]] static constexpr double kLimit = 1;
  static HWY_INLINE auto of(auto tag, auto x) { return hn::Asin(tag, x); }
  static double of(double x) { return std::asin(x); }
};
struct Acos {
  [[maybe_unused]] static constexpr double kLimit = 1;
  static HWY_INLINE auto of(auto tag, auto x) { return hn::Acos(tag, x); }
  static double of(double x) { return std::acos(x); }
};
struct Atan : Unlimited {
  static HWY_INLINE auto of(auto tag, auto x) { return hn::Atan(tag, x); }
  static double of(double x) { return std::atan(x); }
};
struct Tanh : Unlimited {
  static HWY_INLINE auto of(auto tag, auto x) { return hn::Tanh(tag, x); }
  static double of(double x) { return std::tanh(x); }
};
struct Exp {
  [[maybe_unused]] static constexpr double kLimit = 700;
  static HWY_INLINE auto of(auto tag, auto x) { return hn::Exp(tag, x); }
  static double of(double x) { return std::exp(x); }
};

template <class Function, class T>
void map_elements(const void* from, void* to, int64_t count) {
  const auto* x = static_cast<const T*>(from);
  auto* y = static_cast<T*>(to);
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  for (int64_t at = 0; at < count; ++at) y[at] = static_cast<T>(Function::of(x[at]));
#else
  constexpr hn::ScalableTag<T> kTag;
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(kTag));
  constexpr auto kLimit = static_cast<T>(Function::kLimit);
  T last[kCount] = {};
  for (int64_t at = 0; at < count; at += kCount) {
    const int64_t lanes = std::min(kCount, count - at);
    const bool is_whole = lanes == kCount;
    if (!is_whole) std::copy_n(x + at, lanes, last);
    const auto given = hn::LoadU(kTag, is_whole ? x + at : last);
    hn::StoreU(Function::of(kTag, given), kTag, is_whole ? y + at : last);
    if (!is_whole) std::copy_n(last, lanes, y + at);
    if constexpr (requires { Function::kPassesNan; }) continue;
    if (hn::AllTrue(kTag, hn::Le(hn::Abs(given), hn::Set(kTag, kLimit)))) [[likely]]
      continue;
    for (int64_t index = at; index < at + lanes; ++index) {
      if (!(std::abs(x[index]) <= kLimit)) y[index] = static_cast<T>(Function::of(x[index]));
    }
  }
#endif
}

template <class T>
ConvertRun function_on(std::string_view op) {
  if (op == "Floor") return map_elements<Floor, T>;
  if (op == "Ceil") return map_elements<Ceil, T>;
  if (op == "Round") return map_elements<Round, T>;
  if (op == "Sign") return map_elements<Sign, T>;
  if (op == "Sin") return map_elements<Sin, T>;
  if (op == "Cos") return map_elements<Cos, T>;
  if (op == "Tan") return map_elements<Tan, T>;
  if (op == "Asin") return map_elements<Asin, T>;
  if (op == "Acos") return map_elements<Acos, T>;
  if (op == "Atan") return map_elements<Atan, T>;
  if (op == "Tanh") return map_elements<Tanh, T>;
  return nullptr;
}

ConvertRun find_elementary(std::string_view op, DType dtype) {
  if (op == "Exp" && dtype == DType::kFloat64) return map_elements<Exp, double>;
  return dtype == DType::kFloat32 ? function_on<float>(op) : function_on<double>(op);
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(find_elementary);

ConvertRun elementary_function(std::string_view op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_elementary)(op, dtype);
}

}  // namespace cuelight::cpu
#endif
