#include "cuelight/runtime/ops/text/number_text.h"

#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>

#include "cuelight/runtime/ops/text/string_output.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr size_t kMostBytesOfANumber = 24;  // INT64_MIN takes 20, and a real 15.

template <class T>
Result<Tensor> format_numbers(const Tensor& tensor, WorkMeter& meter) {
  const std::span<const T> numbers = tensor.values<T>();
  const auto write = [&](int64_t index, char* to) {
    const T number = numbers[index];
    if constexpr (std::is_integral_v<T>) {
      return fmt::format_to(to, "{}", number);
    } else {
      if (std::isfinite(number)) return fmt::format_to(to, "{:.8g}", number);
      return fmt::format_to(to, "{}", std::isnan(number) ? "NaN" : number > 0 ? "INF" : "-INF");
    }
  };
  return written_strings(
      tensor.shape(), meter, [](int64_t) { return kMostBytesOfANumber; }, write);
}

template <class T>
T parse_leading_number(const char* text, char** end) {
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  errno = 0;
  if constexpr (std::is_floating_point_v<T>) {
    return strtod_l(text, end, plain);
  } else if constexpr (std::is_signed_v<T>) {
    return strtoll_l(text, end, 10, plain);
  } else {
    return strtoull_l(text, end, 10, plain);
  }
}

template <class T>
Result<Tensor> parse_numbers(const Tensor& strings, DType dtype, WorkMeter& meter) {
  constexpr size_t kMostQuoted = 64;
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate({dtype, strings.shape()}));
  const std::span<T> numbers = tensor.mutable_values<T>();
  std::string text;
  for (int64_t index = 0; index < std::ssize(numbers); ++index) {
    text = string_at(strings, index);
    char* end = nullptr;
    numbers[index] = parse_leading_number<T>(text.c_str(), &end);
    if (const bool is_number = end != text.c_str(); !is_number || errno == ERANGE) {
      const std::string_view kind = std::is_integral_v<T> ? "not an integer" : "not a number";
      return invalid("element {} is '{}', which is {}", index, printable(text.substr(0, kMostQuoted)),
                     is_number ? "out of range" : kind);
    }
    CUELIGHT_TRY(meter.spend(8 + std::ssize(text)));
  }
  return tensor;
}

}  // namespace

DType widest_of_its_kind(DType dtype) {
  if (is_floating(dtype)) return DType::kFloat64;
  const bool is_unsigned =
      dtype == DType::kUint8 || dtype == DType::kUint16 || dtype == DType::kUint32 || dtype == DType::kUint64;
  return is_unsigned ? DType::kUint64 : DType::kInt64;
}

Result<Tensor> numbers_to_strings(const Tensor& numbers, WorkMeter& meter) {
  if (numbers.dtype() == DType::kFloat64) return format_numbers<double>(numbers, meter);
  return numbers.dtype() == DType::kInt64 ? format_numbers<int64_t>(numbers, meter)
                                          : format_numbers<uint64_t>(numbers, meter);
}

Result<Tensor> strings_to_numbers(const Tensor& strings, DType widest, WorkMeter& meter) {
  if (widest == DType::kFloat64) return parse_numbers<double>(strings, widest, meter);
  return widest == DType::kInt64 ? parse_numbers<int64_t>(strings, widest, meter)
                                 : parse_numbers<uint64_t>(strings, widest, meter);
}

}  // namespace cuelight
