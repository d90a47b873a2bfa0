#include "cuelight/runtime/ops/elementwise/activation.h"

#include <cmath>
#include <limits>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/transcendental.h"
#include "cuelight/devices/cpu/kernels/elementwise/vector_binary.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"

namespace cuelight::cpu {
namespace {

Kernel activation_kernel(const Binding& binding, Activation activation) {
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [activation](const Slice& slice, int64_t begin, int64_t end) {
                      apply_epilogue({.activation = activation}, {slice.in<float>(0) + begin},
                                     {slice.out<float>(0) + begin}, 1, end - begin);
                    });
}

// Relu and Clip, where no Activation describes them.
template <class T>
Kernel clip_kernel(const Binding& binding) {
  using Limits = std::numeric_limits<T>;
  T low = Limits::lowest();
  T high = Limits::max();
  if (binding.node().op == "Relu") {
    low = 0;
    if constexpr (Limits::has_infinity) high = Limits::infinity();
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (binding.node().op == "Clip" && binding.opset() < kClipBoundsAreInputs) {
      low = binding.attributes().real("min", std::numeric_limits<float>::lowest());
      high = binding.attributes().real("max", std::numeric_limits<float>::max());
    }
  }
  const bool has_min = binding.has_input(1);
  const bool has_max = binding.has_input(2);
  const RowFunction clip = vector_clip_row(binding.input(0).dtype);
  return over_range(
      binding.output(0).size(), kElementsPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
        const T min = has_min ? *slice.in<T>(1) : low;
        const T max = has_max ? *slice.in<T>(2) : high;
        const T* x = slice.in<T>(0);
        T* y = slice.out<T>(0);
        if (std::isnan(min) || std::isnan(max)) {
          return std::fill(y + begin, y + end, Limits::quiet_NaN());
        }
        const auto bytes = [](const T* number) { return reinterpret_cast<const std::byte*>(number); };
        clip({end - begin,
              reinterpret_cast<std::byte*>(y + begin),
              {bytes(x + begin), bytes(&min), bytes(&max)}});
      });
}

Result<Kernel> make_operator(const Binding& binding) {
  if (const auto activation = activation_of(binding)) return activation_kernel(binding, *activation);
  if (binding.node().op != "Relu" && binding.node().op != "Clip") return make_real_function(binding);
  return visit_number(binding.input(0).dtype, [&]<class T>(T) { return clip_kernel<T>(binding); });
}

Result<Kernel> make_form(const Binding& binding) {
  return activation_kernel(binding, binding.form<ActivationForm>().activation);
}

template <void (*kApply)(const float*, float*, int64_t)>
Result<Kernel> make_function(const Binding& binding) {
  if (binding.input(0).dtype != DType::kFloat32) return make_real_function(binding);
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [](const Slice& slice, int64_t begin, int64_t end) {
                      kApply(slice.in<float>(0) + begin, slice.out<float>(0) + begin, end - begin);
                    });
}

}  // namespace

void add_activation_kernels(Kernels& kernels) {
  for (const char* op :
       {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu", "Swish"}) {
    kernels[op] = make_operator;
  }
  kernels["Erf"] = make_function<apply_erf>;
  kernels["Exp"] = make_function<apply_exp>;
  kernels[ActivationForm::kName] = make_form;
}

}  // namespace cuelight::cpu
