#include "output/compare.h"

#include <cmath>
#include <cstring>

#include "output/tensor_report.h"

namespace cuelight::cli {
namespace {

bool matches(const Tensor& actual, const Tensor& expected, int64_t index, Tolerance tolerance) {
  if (!is_floating(actual.dtype())) {
    const size_t size = size_of(actual.dtype());
    return std::memcmp(actual.data() + index * size, expected.data() + index * size, size) == 0;
  }
  const double got = actual.as_double(index);
  const double wanted = expected.as_double(index);
  if (std::isnan(wanted)) return std::isnan(got);
  if (std::isinf(wanted)) return got == wanted;
  return std::abs(got - wanted) <= tolerance.absolute + tolerance.relative * std::abs(wanted);
}

Shape position_of(int64_t index, Shape shape) {
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    const int64_t outer = index / *size;
    *size = index % *size;
    index = outer;
  }
  return shape;
}

}  // namespace

std::optional<std::string> difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.dtype() == DType::kSequence && expected.dtype() == DType::kSequence) {
    const std::vector<Tensor> got = elements_of(actual);
    const std::vector<Tensor> wanted = elements_of(expected);
    if (got.size() != wanted.size())
      return fmt::format("got {} tensors, expected {}", got.size(), wanted.size());
    for (size_t index = 0; index < got.size(); ++index) {
      if (const auto how = difference(got[index], wanted[index], tolerance))
        return fmt::format("element {}: {}", index, *how);
    }
    return std::nullopt;
  }
  if (actual.type() != expected.type()) {
    return fmt::format("got {}, expected {}", to_string(actual.type()), to_string(expected.type()));
  }
  const int64_t count = actual.size();
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (!matches(actual, expected, index, tolerance) && wrong++ == 0) first = index;
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{} of {} values differ; at {} got {}, expected {}", wrong, count,
                     to_string(position_of(first, actual.shape())), element_text(actual, first),
                     element_text(expected, first));
}

}  // namespace cuelight::cli
