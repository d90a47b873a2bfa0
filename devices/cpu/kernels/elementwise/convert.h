#pragma once

#include <array>

#include "cuelight/runtime/tensor/dtype.h"

// Every element type widens without loss to double, int64_t or uint64_t. A kernel that works on chunks of
// those needs three instantiations rather than thirteen.

namespace cuelight::cpu {

constexpr int64_t kWideChunk = 256;  // A few such chunks fit on the stack and in the first-level cache.
template <class Wide>
using WideChunk = std::array<Wide, kWideChunk>;

// Calls visit(Wide{}) with the type that holds every value of `dtype`.
template <class Visit>
auto visit_wide(DType dtype, Visit visit) {
  if (is_floating(dtype)) return visit(double{});
  return dtype == DType::kUint64 ? visit(uint64_t{}) : visit(int64_t{});
}

// Converts `count` adjacent elements.
using ConvertRun = void (*)(const void* from, void* to, int64_t count);

// From `dtype` to its type in visit_wide.
ConvertRun widener(DType dtype);
// From a wide type to `dtype`: floats round to nearest even, integers wrap, and a float
// becomes an integer as in saturated(); but one of under 8 bits by rounding to nearest even, and wrapping.
// Floats of 8 and 4 bits round as Cast does by default.
template <class Wide>
ConvertRun narrower(DType dtype);
// As Cast does, from the wide type of `from`. It differs in that a float wraps to 8 or 16 bits, as in PyTorch
// and ONNX Runtime.
ConvertRun cast_narrower(DType from, DType to);

// For the pairs that models cast in bulk, a way that needs no wide type. Null for any other.
ConvertRun direct_converter(DType from, DType to);

// From any type. Rounds integers past 2^53.
void read_doubles(DType dtype, const void* from, double* to, int64_t count);

// Reads single elements of any type, for operands whose types a rare operator leaves open.
class NumberReader {
 public:
  explicit NumberReader(DType dtype) : dtype_(dtype), width_(size_of(dtype)), widen_(widener(dtype)) {}

  // Rounds integers past 2^53.
  double operator()(const std::byte* elements, int64_t index = 0) const {
    return visit_wide(dtype_, [&]<class Wide>(Wide wide) {
      widen_(elements + index * width_, &wide, 1);
      return static_cast<double>(wide);
    });
  }

 private:
  DType dtype_;
  size_t width_;
  ConvertRun widen_;
};

// Room for one element of any type.
struct alignas(uint64_t) ElementBytes {
  std::array<std::byte, sizeof(uint64_t)> bytes{};
};
ElementBytes element_of(DType dtype, double value);

}  // namespace cuelight::cpu
