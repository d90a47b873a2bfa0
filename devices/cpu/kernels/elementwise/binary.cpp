#include <bit>
#include <cstring>
#include <utility>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/vector_binary.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// An operation has of(a, b). It may also have divides_by_zero(a, b), kVectorised, and
// kIgnoresSign if unsigned integers give the bits of signed ones.

struct Add {
  static constexpr auto kVectorised = VectorOperation::kAdd;
  static constexpr bool kIgnoresSign = true;
  static auto of(auto a, auto b) { return wrapping_add(a, b); }
};
struct Subtract {
  static constexpr auto kVectorised = VectorOperation::kSubtract;
  static constexpr bool kIgnoresSign = true;
  static auto of(auto a, auto b) { return wrapping_subtract(a, b); }
};
struct Multiply {
  static constexpr auto kVectorised = VectorOperation::kMultiply;
  static constexpr bool kIgnoresSign = true;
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
  static constexpr auto kVectorised = VectorOperation::kDivide;
  template <class T>
  static T of(T a, T b) {
    if constexpr (std::is_integral_v<T> && sizeof(T) <= 2) {
      // Floats divide in vectors, and have bits enough for the quotient to truncate to the right integer.
      return static_cast<T>(static_cast<int32_t>(static_cast<float>(a) / static_cast<float>(b)));
    } else if constexpr (std::is_same_v<T, int32_t>) {
      const int32_t flip = -int32_t{b == -1};
      const auto quotient =
          static_cast<int32_t>(static_cast<double>(a) / static_cast<double>((b ^ flip) - flip));
      return wrapping_subtract(quotient ^ flip, flip);
    } else {
      return is_minus_one(b) ? wrapping_negate(a) : static_cast<T>(a / b);
    }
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

// What Power gives for an exponent of 3.
struct Cube {
  template <class T>
  static T of(T base, T) {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    return static_cast<T>(wrapping_multiply(wrapping_multiply<Wide>(base, base), Wide{base}));
  }
};

struct Larger {
  static constexpr auto kVectorised = VectorOperation::kMax;
  static auto of(auto a, auto b) { return larger(a, b); }
};
struct Smaller {
  static constexpr auto kVectorised = VectorOperation::kMin;
  static auto of(auto a, auto b) { return smaller(a, b); }
};
struct PRelu {
  static constexpr auto kVectorised = VectorOperation::kPRelu;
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

template <class Relation, VectorOperation kOperation>
struct Compare {
  static constexpr auto kVectorised = kOperation;
  static bool of(auto a, auto b) { return Relation()(a, b); }
};
using Equal = Compare<std::equal_to<>, VectorOperation::kEqual>;
using Less = Compare<std::less<>, VectorOperation::kLess>;
using LessOrEqual = Compare<std::less_equal<>, VectorOperation::kLessOrEqual>;

// Runs `dense`, which takes no repeated element, on a row that may have some. Those are written out first,
// so each operator and type needs only one loop, which vectorises. `widths` is 0 for an input that is absent.
[[gnu::noinline]] const char* with_dense_inputs(const StridedRow& row, RowFunction dense, ByteSteps widths,
                                                int64_t out_width) {
  if (row.steps == widths || row.count == 1) return dense(row);
  constexpr int64_t kCopyBytes = 2048;
  alignas(64) std::array<std::array<std::byte, kCopyBytes>, 3> copies;
  const int64_t run = kCopyBytes >> std::countr_zero<uint64_t>(std::ranges::max(widths));
  StridedRow part = row;
  for (size_t input = 0; input < widths.size(); ++input) {
    const int64_t width = widths[input];
    if (row.steps[input] == width) continue;
    const auto repeated = [&]<class T>(T element) {
      std::memcpy(&element, row.in[input], sizeof(T));
      return element * (UINT64_MAX / std::numeric_limits<T>::max());
    };
    const uint64_t word = width == 1   ? repeated(uint8_t{})
                          : width == 2 ? repeated(uint16_t{})
                          : width == 4 ? repeated(uint32_t{})
                                       : repeated(uint64_t{});
    const int64_t bytes = std::min(run, row.count) * width;
    for (int64_t at = 0; at < bytes; at += sizeof(word)) std::memcpy(&copies[input][at], &word, sizeof(word));
    part.in[input] = copies[input].data();
  }
  for (int64_t done = 0; done < row.count; done += run) {
    part.count = std::min(run, row.count - done);
    part.out = row.out + done * out_width;
    for (size_t input = 0; input < widths.size(); ++input) {
      if (row.steps[input] != 0) part.in[input] = row.in[input] + done * row.steps[input];
    }
    if (const char* fault = dense(part)) return fault;
  }
  return nullptr;
}

template <class Operation, class A, class B>
[[gnu::noinline]] const char* dense_binary_row(const StridedRow& row) {
  const auto* a = reinterpret_cast<const A*>(row.in[0]);
  const auto* b = reinterpret_cast<const B*>(row.in[1]);
  auto* out = reinterpret_cast<decltype(Operation::of(A{}, B{}))*>(row.out);
  const int64_t count = row.count;
  if constexpr (requires { Operation::divides_by_zero(*a, *b); }) {
    A faults = 0;
    if constexpr (std::is_integral_v<A>) {
      for (int64_t index = 0; index < count; ++index)
        faults |= Operation::divides_by_zero(a[index], b[index]);
    }
    if (faults != 0) return "an integer is divided by zero";
  }
  for (int64_t index = 0; index < count; ++index) out[index] = Operation::of(a[index], b[index]);
  return nullptr;
}

template <class Operation, class A, class B = A>
const char* binary_row(const StridedRow& row) {
  return with_dense_inputs(row, dense_binary_row<Operation, A, B>, {sizeof(A), sizeof(B)},
                           sizeof(Operation::of(A{}, B{})));
}

template <class Operation>
RowFunction row_for(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  if constexpr (requires { Operation::kVectorised; }) {
    if (const RowFunction row = vector_binary_row(Operation::kVectorised, dtype)) return row;
  }
  return visit_number(dtype, []<class T>(T) -> RowFunction {
    if constexpr (std::is_integral_v<T> && requires { Operation::kIgnoresSign; }) {
      return binary_row<Operation, std::make_unsigned_t<T>>;
    } else {
      return binary_row<Operation, T>;
    }
  });
}

template <VectorOperation kOperation>
RowFunction logical_row(const Binding&) {
  return vector_binary_row(kOperation, DType::kBool);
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

RowFunction mod_row(const Binding& binding) {
  return binding.attributes().integer("fmod", 0) ? row_for<Remainder>(binding) : row_for<Modulo>(binding);
}

template <class Base, class Exponent>
const char* power_row(const StridedRow& row) {
  const Exponent exponent = row.read<Exponent>(1, 0);
  if (row.steps[0] == 0 || row.steps[1] != 0 || (exponent != 2 && exponent != 3))
    return binary_row<Power, Base, Exponent>(row);
  const StridedRow bases{row.count, row.out, {row.in[0], row.in[0]}};
  return exponent == 2 ? dense_binary_row<Multiply, Base, Base>(bases)
                       : dense_binary_row<Cube, Base, Base>(bases);
}

RowFunction pow_row(const Binding& binding) {
  return visit_number(binding.input(1).dtype, [&]<class Exponent>(Exponent) -> RowFunction {
    const DType base = binding.input(0).dtype;
    if (base == DType::kFloat32) return power_row<float, Exponent>;
    if (base == DType::kFloat64) return power_row<double, Exponent>;
    return base == DType::kInt32 ? power_row<int32_t, Exponent> : power_row<int64_t, Exponent>;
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
const char* dense_where_row(const StridedRow& shared) {
  const StridedRow row = shared;  // Stores cannot change a copy, so it stays in registers.
  for (int64_t index = 0; index < row.count; ++index) {
    T if_true;
    T if_false;
    std::memcpy(&if_true, row.in[1] + index * sizeof(T), sizeof(T));
    std::memcpy(&if_false, row.in[2] + index * sizeof(T), sizeof(T));
    // A mask, since a branch on the data would often be mispredicted.
    const T mask = wrapping_negate<T>(row.in[0][index] != std::byte{0});
    const T chosen = (if_true & mask) | (if_false & ~mask);
    std::memcpy(row.out + index * sizeof(T), &chosen, sizeof(T));
  }
  return nullptr;
}

template <class T>
const char* where_row(const StridedRow& row) {
  if (row.steps[0] == 0) {
    const size_t chosen = row.read<uint8_t>(0, 0) != 0 ? 1 : 2;
    copy_grid(row.out, 0, row.in[chosen], {0, row.steps[chosen]}, 1, row.count, sizeof(T));
    return nullptr;
  }
  return with_dense_inputs(row, dense_where_row<T>, {1, sizeof(T), sizeof(T)}, sizeof(T));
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
  kernels["Equal"] = make_fold<row_for<Equal>>;
  kernels["Less"] = make_fold<row_for<Less>>;
  kernels["LessOrEqual"] = make_fold<row_for<LessOrEqual>>;
  kernels["Greater"] = make_swapped<row_for<Less>>;
  kernels["GreaterOrEqual"] = make_swapped<row_for<LessOrEqual>>;
  kernels["And"] = make_fold<logical_row<VectorOperation::kAnd>>;
  kernels["Or"] = make_fold<logical_row<VectorOperation::kOr>>;
  kernels["Xor"] = make_fold<logical_row<VectorOperation::kXor>>;
  kernels["BitwiseAnd"] = make_fold<bits_row<Bitwise<std::bit_and<>>>>;
  kernels["BitwiseOr"] = make_fold<bits_row<Bitwise<std::bit_or<>>>>;
  kernels["BitwiseXor"] = make_fold<bits_row<Bitwise<std::bit_xor<>>>>;
  kernels["BitShift"] = make_fold<shift_row>;
  kernels["Where"] = make_where;
}

}  // namespace cuelight::cpu
