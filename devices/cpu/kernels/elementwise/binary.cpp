#include "cuelight/devices/cpu/kernels/elementwise/float_binary.h"

#include <cstring>
#include <utility>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// An operation has of(a, b). It may also have divides_by_zero(a, b), and kVectorised for float32.

struct Add {
  static constexpr auto kVectorised = FloatArithmetic::kAdd;
  static auto of(auto a, auto b) { return wrapping_add(a, b); }
};
struct Subtract {
  static constexpr auto kVectorised = FloatArithmetic::kSubtract;
  static auto of(auto a, auto b) { return wrapping_subtract(a, b); }
};
struct Multiply {
  static constexpr auto kVectorised = FloatArithmetic::kMultiply;
  static auto of(auto a, auto b) { return wrapping_multiply(a, b); }
};

struct Division {
  template <class T>
  static bool divides_by_zero(T, T b) {
    return std::is_integral_v<T> && b == 0;
  }
  // The processor traps when it divides the lowest integer by this.
  template <class T>
  static bool is_minus_one(T b) {
    return std::is_integral_v<T> && std::is_signed_v<T> && b == static_cast<T>(-1);
  }
};
struct Divide : Division {
  static constexpr auto kVectorised = FloatArithmetic::kDivide;
  template <class T>
  static T of(T a, T b) {
    return is_minus_one(b) ? wrapping_negate(a) : static_cast<T>(a / b);
  }
};
// Has the sign of the dividend.
struct Remainder : Division {
  template <class T>
  static T of(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::fmod(a, b);
    } else {
      return is_minus_one(b) ? 0 : a % b;
    }
  }
};
// Has the sign of the divisor.
struct Modulo : Division {
  template <class T>
  static T of(T a, T b) {
    const T rest = Remainder::of(a, b);
    return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
  }
};

struct Power {
  template <class Base, class Exponent>
  static bool divides_by_zero(Base base, Exponent exponent) {
    if constexpr (std::is_integral_v<Base> && std::is_signed_v<Exponent>) return base == 0 && exponent < 0;
    return false;
  }
  template <class Base, class Exponent>
  static Base of(Base base, Exponent exponent) {
    if constexpr (std::is_floating_point_v<Base>) {
      // Norms square and GELU cubes, and pow() takes ten times as long.
      if (exponent == 2) return base * base;
      if (exponent == 3) return static_cast<Base>(double{base} * base * base);
      return static_cast<Base>(std::pow(base, exponent));
    } else if constexpr (std::is_floating_point_v<Exponent>) {
      return saturated<Base>(std::pow(static_cast<double>(base), double{exponent}));
    } else {
      if (std::cmp_less(exponent, 0) && base != 1 && base != -1) return 0;
      Base result = 1;
      for (auto bits = static_cast<std::make_unsigned_t<Exponent>>(exponent); bits != 0; bits >>= 1) {
        if (bits & 1) result = wrapping_multiply(result, base);
        base = wrapping_multiply(base, base);
      }
      return result;
    }
  }
};

struct Larger {
  static auto of(auto a, auto b) { return larger(a, b); }
};
struct Smaller {
  static auto of(auto a, auto b) { return smaller(a, b); }
};
struct PRelu {
  static constexpr auto kVectorised = FloatArithmetic::kPRelu;
  static auto of(auto x, auto slope) { return x >= decltype(x){} ? x : wrapping_multiply(x, slope); }
};

// Of two unsigned integers, which stand for the signed ones too.
template <class Connective>
struct Bitwise {
  template <class T>
  static T of(T a, T b) {
    return static_cast<T>(Connective()(a, b));
  }
};
// Processors take the distance modulo the width, where all bits should be shifted out.
template <bool kLeft>
struct Shift {
  template <class T>
  static T of(T a, T distance) {
    if (distance >= std::numeric_limits<T>::digits) return 0;
    return static_cast<T>(kLeft ? uint64_t{a} << distance : uint64_t{a} >> distance);
  }
};

template <class Relation>
struct Compare {
  static bool of(auto a, auto b) { return Relation()(a, b); }
};

// Of two bools.
template <class Connective>
struct Logical {
  static bool of(uint8_t a, uint8_t b) { return Connective()(a != 0, b != 0); }
};

template <class Operation, class A, class B = A>
const char* binary_row(const StridedRow& shared) {
  const StridedRow row = shared;  // Stores cannot change a copy, so it stays in registers.
  auto* out = reinterpret_cast<decltype(Operation::of(A{}, B{}))*>(row.out);
  for (int64_t index = 0; index < row.count; ++index) {
    const A a = row.read<A>(0, index);
    const B b = row.read<B>(1, index);
    if constexpr (requires { Operation::divides_by_zero(a, b); }) {
      if (Operation::divides_by_zero(a, b)) return "an integer is divided by zero";
    }
    out[index] = Operation::of(a, b);
  }
  return nullptr;
}

template <class Operation>
RowFunction row_for(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  if constexpr (requires { Operation::kVectorised; }) {
    if (dtype == DType::kFloat32) return float_arithmetic_row(Operation::kVectorised);
  }
  return visit_number(dtype, []<class T>(T) -> RowFunction { return binary_row<Operation, T>; });
}

template <class Connective>
RowFunction logical_row(const Binding&) {
  return binary_row<Logical<Connective>, uint8_t>;
}

template <class Operation>
RowFunction bits_row(const Binding& binding) {
  return visit_width(binding.input(0).dtype,
                     []<class T>(T) -> RowFunction { return binary_row<Operation, T>; });
}

RowFunction shift_row(const Binding& binding) {
  return binding.attributes().text("direction", "") == "LEFT" ? bits_row<Shift<true>>(binding)
                                                              : bits_row<Shift<false>>(binding);
}

RowFunction equal_row(const Binding& binding) {
  return binding.input(0).dtype == DType::kBool ? logical_row<std::equal_to<>>(binding)
                                                : row_for<Compare<std::equal_to<>>>(binding);
}

RowFunction mod_row(const Binding& binding) {
  return binding.attributes().integer("fmod", 0) ? row_for<Remainder>(binding) : row_for<Modulo>(binding);
}

RowFunction pow_row(const Binding& binding) {
  return visit_number(binding.input(1).dtype, [&]<class Exponent>(Exponent) -> RowFunction {
    const DType base = binding.input(0).dtype;
    if (base == DType::kFloat32) return binary_row<Power, float, Exponent>;
    if (base == DType::kFloat64) return binary_row<Power, double, Exponent>;
    return base == DType::kInt32 ? binary_row<Power, int32_t, Exponent>
                                 : binary_row<Power, int64_t, Exponent>;
  });
}

// Combines the first two inputs, and then the result with each further one.
std::vector<RowPass> fold_passes(const Binding& binding, RowFunction row) {
  std::vector<RowPass> passes;
  if (binding.input_count() == 1)
    passes.push_back(broadcast_pass(binding, copy_row(binding.input(0).dtype), {0}));
  for (size_t input = 1; input < binding.input_count(); ++input) {
    passes.push_back(broadcast_pass(binding, row, {input == 1 ? 0 : RowPass::kOutput, input}));
  }
  return passes;
}

[[gnu::noinline]] Kernel fold_kernel(const Binding& binding, RowFunction row) {
  if (binding.input_count() == 2) return pass_kernel(binding, broadcast_pass(binding, row, {0, 1}));
  return passes_kernel(binding, fold_passes(binding, row));
}

template <RowFunction (*choose_row)(const Binding&)>
Result<Kernel> make_fold(const Binding& binding) {
  return fold_kernel(binding, choose_row(binding));
}

template <RowFunction (*choose_row)(const Binding&)>
Result<Kernel> make_swapped(const Binding& binding) {
  return pass_kernel(binding, broadcast_pass(binding, choose_row(binding), {1, 0}));
}

template <class T>
const char* divide_output(const StridedRow& row) {
  const T divisor = row.parameters[0];
  for (T& value : std::span(reinterpret_cast<T*>(row.out), row.count)) value /= divisor;
  return nullptr;
}

Result<Kernel> make_mean(const Binding& binding) {
  std::vector<RowPass> passes = fold_passes(binding, row_for<Add>(binding));
  const bool is_float32 = binding.input(0).dtype == DType::kFloat32;
  passes.push_back(
      broadcast_pass(binding, is_float32 ? divide_output<float> : divide_output<double>, {RowPass::kOutput}));
  passes.back().parameters = {static_cast<float>(binding.input_count())};
  return passes_kernel(binding, std::move(passes));
}

template <class T>
const char* where_row(const StridedRow& shared) {
  const StridedRow row = shared;
  for (int64_t index = 0; index < row.count; ++index) {
    T if_true;
    T if_false;
    std::memcpy(&if_true, &row.read<std::byte>(1, index), sizeof(T));
    std::memcpy(&if_false, &row.read<std::byte>(2, index), sizeof(T));
    // A mask, since a branch on the data would often be mispredicted.
    const T mask = wrapping_negate<T>(row.read<uint8_t>(0, index) != 0);
    const T chosen = (if_true & mask) | (if_false & ~mask);
    std::memcpy(row.out + index * sizeof(T), &chosen, sizeof(T));
  }
  return nullptr;
}

Result<Kernel> make_where(const Binding& binding) {
  const RowFunction row =
      visit_width(binding.output(0).dtype, []<class T>(T) -> RowFunction { return where_row<T>; });
  return pass_kernel(binding, broadcast_pass(binding, row, {0, 1, 2}));
}

}  // namespace

void add_binary_kernels(Kernels& kernels) {
  kernels["Add"] = make_fold<row_for<Add>>;
  kernels["Sub"] = make_fold<row_for<Subtract>>;
  kernels["Mul"] = make_fold<row_for<Multiply>>;
  kernels["Div"] = make_fold<row_for<Divide>>;
  kernels["Mod"] = make_fold<mod_row>;
  kernels["Pow"] = make_fold<pow_row>;
  kernels["PRelu"] = make_fold<row_for<PRelu>>;
  kernels["Sum"] = make_fold<row_for<Add>>;
  kernels["Mean"] = make_mean;
  kernels["Max"] = make_fold<row_for<Larger>>;
  kernels["Min"] = make_fold<row_for<Smaller>>;
  kernels["Equal"] = make_fold<equal_row>;
  kernels["Less"] = make_fold<row_for<Compare<std::less<>>>>;
  kernels["LessOrEqual"] = make_fold<row_for<Compare<std::less_equal<>>>>;
  kernels["Greater"] = make_swapped<row_for<Compare<std::less<>>>>;
  kernels["GreaterOrEqual"] = make_swapped<row_for<Compare<std::less_equal<>>>>;
  kernels["And"] = make_fold<logical_row<std::bit_and<>>>;
  kernels["Or"] = make_fold<logical_row<std::bit_or<>>>;
  kernels["Xor"] = make_fold<logical_row<std::not_equal_to<>>>;
  kernels["BitwiseAnd"] = make_fold<bits_row<Bitwise<std::bit_and<>>>>;
  kernels["BitwiseOr"] = make_fold<bits_row<Bitwise<std::bit_or<>>>>;
  kernels["BitwiseXor"] = make_fold<bits_row<Bitwise<std::bit_xor<>>>>;
  kernels["BitShift"] = make_fold<shift_row>;
  kernels["Where"] = make_where;
}

}  // namespace cuelight::cpu
