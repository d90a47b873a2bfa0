#include "cuelight/devices/cpu/kernels/elementwise/transcendental.h"

#include <array>
#include <numbers>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/elementary.h"
#include "cuelight/devices/cpu/kernels/elementwise/float_transcendental.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

using Settings = FunctionSettings;
using RealFunction = double (*)(double x, Settings);

struct FunctionRow {
  std::string_view op;
  RealFunction function;
  std::array<std::pair<std::string_view, float>, 2> attributes{};  // With their defaults: the settings.
};

double logistic(double x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); }
double unit_clamp(double x) { return smaller(larger(x, 0.0), 1.0); }

// Uses (1 + tanh u) / 2 = logistic(2 u).
double gelu_by_tanh(double x, Settings) {
  return x * logistic(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
}

// Each comparison is written so that a NaN takes the branch that passes it on.
constexpr FunctionRow kFunctions[] = {
    {"Sinh", [](double x, Settings) { return std::sinh(x); }},
    {"Cosh", [](double x, Settings) { return std::cosh(x); }},
    {"Asinh", [](double x, Settings) { return std::asinh(x); }},
    {"Acosh", [](double x, Settings) { return std::acosh(x); }},
    {"Atanh", [](double x, Settings) { return std::atanh(x); }},
    {"Log", [](double x, Settings) { return std::log(x); }},
    {"Erf", [](double x, Settings) { return std::erf(x); }},
    {"Sigmoid", [](double x, Settings) { return logistic(x); }},
    {"Softplus", [](double x, Settings) { return larger(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
    {"Softsign", [](double x, Settings) { return x / (1 + std::abs(x)); }},
    {"Gelu", [](double x, Settings) { return x * (std::erfc(-x / std::numbers::sqrt2) / 2); }},
    {"Mish", [](double x, Settings) { return x * std::tanh(std::log1p(std::exp(x))); }},
    {"HardSwish", [](double x, Settings) { return x * unit_clamp(x / 6 + 0.5); }},
    {"HardSigmoid",
     [](double x, Settings s) { return unit_clamp(s[0] * x + s[1]); },
     {{{"alpha", 0.2F}, {"beta", 0.5F}}}},
    {"Swish", [](double x, Settings s) { return x * logistic(s[0] * x); }, {{{"alpha", 1}}}},
    {"LeakyRelu", [](double x, Settings s) { return x < 0 ? s[0] * x : x; }, {{{"alpha", 0.01F}}}},
    {"ThresholdedRelu", [](double x, Settings s) { return x <= s[0] ? 0 : x; }, {{{"alpha", 1}}}},
    {"Elu", [](double x, Settings s) { return x < 0 ? s[0] * std::expm1(x) : x; }, {{{"alpha", 1}}}},
    {"Celu", [](double x, Settings s) { return x < 0 ? s[0] * std::expm1(x / s[0]) : x; }, {{{"alpha", 1}}}},
    {"Selu",
     [](double x, Settings s) { return s[1] * (x < 0 ? s[0] * std::expm1(x) : x); },
     {{{"alpha", 1.67326319F}, {"gamma", 1.05070102F}}}},
};

template <class T>
void map_function(const Slice& slice, int64_t begin, int64_t end, RealFunction function, Settings settings) {
  const T* in = slice.in<T>(0);
  T* out = slice.out<T>(0);
  for (int64_t at = begin; at < end; ++at)
    out[at] = to_number<double, T>(function(static_cast<double>(in[at]), settings));
}

template <class T>
T shrunk(T x, double bias, double bound) {
  const auto real = static_cast<double>(x);
  if (std::abs(real) <= bound) return 0;
  const double shift = real < -bound ? bias : -bias;
  if constexpr (std::is_integral_v<T>) {
    // A double does not hold every 64-bit integer.
    if (shift == std::trunc(shift)) return wrapping_add(x, static_cast<T>(saturated<int64_t>(shift)));
  }
  return to_number<double, T>(real + shift);
}

template <class T>
void shrink_run(const Slice& slice, int64_t begin, int64_t end, double bias, double bound) {
  std::transform(slice.in<T>(0) + begin, slice.in<T>(0) + end, slice.out<T>(0) + begin,
                 [=](T x) { return shrunk(x, bias, bound); });
}

Result<Kernel> make_shrink(const Binding& binding) {
  const auto run = visit_number(binding.input(0).dtype, []<class T>(T) { return &shrink_run<T>; });
  const double bias = binding.attributes().real("bias", 0);
  const double bound = binding.attributes().real("lambd", 0.5F);
  return over_range(
      binding.output(0).size(), kElementsPerSlice,
      [=](const Slice& slice, int64_t begin, int64_t end) { run(slice, begin, end, bias, bound); });
}

}  // namespace

Result<Kernel> make_real_function(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  if (const ConvertRun function = elementary_function(binding.kernel_name(), dtype)) {
    return over_range(binding.output(0).size(), kElementsPerSlice,
                      [function, width = size_of(dtype)](const Slice& slice, int64_t begin, int64_t end) {
                        function(slice.in<std::byte>(0) + begin * width,
                                 slice.out<std::byte>(0) + begin * width, end - begin);
                      });
  }
  const FunctionRow* row = std::ranges::find(kFunctions, binding.kernel_name(), &FunctionRow::op);
  if (row == std::end(kFunctions)) return unsupported("the CPU has no kernel for {}", binding.kernel_name());
  const RealFunction function =
      binding.attributes().text("approximate", "none") == "tanh" ? gelu_by_tanh : row->function;
  Settings settings{};
  for (size_t index = 0; index < settings.size(); ++index) {
    settings[index] = binding.attributes().real(row->attributes[index].first, row->attributes[index].second);
  }
  const FloatFunction vectorised = float_function(row->op);
  if (vectorised && dtype == DType::kFloat32) {
    return over_range(
        binding.output(0).size(), kElementsPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
          vectorised(slice.in<float>(0) + begin, slice.out<float>(0) + begin, end - begin, settings);
        });
  }
  const auto map = visit_number(dtype, []<class T>(T) { return &map_function<T>; });
  constexpr int64_t kCallsPerSlice = kElementsPerSlice / 8;  // Each costs far more than an addition.
  return over_range(
      binding.output(0).size(), kCallsPerSlice,
      [=](const Slice& slice, int64_t begin, int64_t end) { map(slice, begin, end, function, settings); });
}

void add_transcendental_kernels(Kernels& kernels) {
  // The other rows belong to the activations' kernels, which fall back on them.
  for (const char* op :
       {"Floor", "Ceil", "Round", "Sin",      "Cos",   "Tan",   "Asin",     "Acos",
        "Atan",  "Sinh", "Cosh",  "Asinh",    "Acosh", "Atanh", "Softsign", "ThresholdedRelu",
        "Elu",   "Celu", "Selu",  "Softplus", "Mish",  "Log"}) {
    kernels[op] = make_real_function;
  }
  kernels["Shrink"] = make_shrink;
}

}  // namespace cuelight::cpu
