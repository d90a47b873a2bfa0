#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/elementwise/elementwise.h"

namespace cuelight::cpu {
namespace {

using Parameters = std::array<float, 2>;

// An operation has of(x), or of(x, parameters).

struct Negate {
  static auto of(auto x) { return wrapping_negate(x); }
};
struct Abs {
  static auto of(auto x) { return wrapping_abs(x); }
};
struct Sign {
  template <class T>
  static T of(T x) {
    if (x == 0 || is_nan(x)) return x;
    return static_cast<T>(x > 0 ? 1 : -1);
  }
};
struct Sqrt {
  static auto of(auto x) { return std::sqrt(x); }
};
struct Reciprocal {
  static auto of(auto x) { return 1 / x; }
};
struct Floor {
  static auto of(auto x) { return std::floor(x); }
};
struct Ceil {
  static auto of(auto x) { return std::ceil(x); }
};
struct Round {
  static auto of(auto x) { return std::rint(x); }  // Ties go to even, under ComputeScope.
};
struct Sin {
  static auto of(auto x) { return std::sin(x); }
};
struct Cos {
  static auto of(auto x) { return std::cos(x); }
};
struct IsNan {
  static bool of(auto x) { return std::isnan(x); }
};
struct IsInf {
  static bool of(auto x, Parameters detects) { return std::isinf(x) && detects[x > 0] != 0; }
};
struct Not {
  static bool of(uint8_t x) { return x == 0; }
};

template <class Operation, class T>
const char* unary_row(const StridedRow& row) {
  const Parameters parameters = row.parameters;
  const auto compute = [&](T x) {
    if constexpr (requires { Operation::of(x); }) {
      return Operation::of(x);
    } else {
      return Operation::of(x, parameters);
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

template <class Operation>
RowFunction real_row(const Binding& binding) {
  return binding.input(0).dtype == DType::kFloat32 ? unary_row<Operation, float>
                                                   : unary_row<Operation, double>;
}

template <class Operation>
Result<Kernel> on_reals(const Binding& binding) {
  return unary_kernel(binding, real_row<Operation>(binding));
}

template <class Operation>
Result<Kernel> on_numbers(const Binding& binding) {
  return unary_kernel(binding, visit_number(binding.input(0).dtype, []<class T>(T) -> RowFunction {
                        return unary_row<Operation, T>;
                      }));
}

Result<Kernel> make_not(const Binding& binding) { return unary_kernel(binding, unary_row<Not, uint8_t>); }

Result<Kernel> make_is_inf(const Binding& binding) {
  const auto flag = [&](std::string_view name) {
    return binding.attributes().integer(name, 1) ? 1.0F : 0.0F;
  };
  return unary_kernel(binding, real_row<IsInf>(binding), {flag("detect_negative"), flag("detect_positive")});
}

Result<Kernel> make_cast(const Binding& binding) {
  const DType from = binding.input(0).dtype;
  const DType to = binding.output(0).dtype;
  if (from == to) return unary_kernel(binding, copy_row(to));
  if (const ConvertRun convert = direct_converter(from, to)) {
    return over_range(binding.output(0).size(), kElementsPerSlice,
                      [convert, from_width = size_of(from), to_width = size_of(to)](
                          const Slice& slice, int64_t begin, int64_t end) {
                        convert(slice.in<std::byte>(0) + begin * from_width,
                                slice.out<std::byte>(0) + begin * to_width, end - begin);
                      });
  }
  const ConvertRun widen = widener(from);
  const ConvertRun narrow = cast_narrower(from, to);
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [widen, narrow, from_width = size_of(from), to_width = size_of(to)](
                        const Slice& slice, int64_t begin, int64_t end) {
                      alignas(uint64_t) std::array<std::byte, sizeof(WideChunk<uint64_t>)> wide;
                      for (int64_t at = begin; at < end; at += kWideChunk) {
                        const int64_t count = std::min(kWideChunk, end - at);
                        widen(slice.in<std::byte>(0) + at * from_width, wide.data(), count);
                        narrow(wide.data(), slice.out<std::byte>(0) + at * to_width, count);
                      }
                    });
}

}  // namespace

void add_unary_kernels(Kernels& kernels) {
  kernels.insert({
      {"Neg", on_numbers<Negate>},
      {"Abs", on_numbers<Abs>},
      {"Sign", on_numbers<Sign>},
      {"Sqrt", on_reals<Sqrt>},
      {"Reciprocal", on_reals<Reciprocal>},
      {"Floor", on_reals<Floor>},
      {"Ceil", on_reals<Ceil>},
      {"Round", on_reals<Round>},
      {"Sin", on_reals<Sin>},
      {"Cos", on_reals<Cos>},
      {"IsNaN", on_reals<IsNan>},
      {"IsInf", make_is_inf},
      {"Not", make_not},
      {"Cast", make_cast},
      {"CastLike", make_cast},
      {ConvertForm::kName, make_cast},
  });
}

}  // namespace cuelight::cpu
