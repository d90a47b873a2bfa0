#include "cuelight/runtime/ops/quantized/quantize_linear.h"

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/quantized/byte_runs.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/elementwise/cast.h"

namespace cuelight::cpu {
namespace {

constexpr size_t kScales = 1;
constexpr size_t kZeroPoints = 2;

// Adjacent elements, whose scale is the one at `scale`; or if `each`, whose scales start there.
struct ScaledRun {
  int64_t at, count, scale;
  bool each;
};

// Sees the input as [outer, length, inner] around the quantised axis.
class ScaleMap {
 public:
  ScaleMap(const Binding& binding, const Granularity& granularity) : inner_(binding.input(0).size()) {
    if (granularity.kind == Granularity::Kind::kTensor) return;
    const int64_t rank = binding.input(0).rank();
    const Shape shape = storage_shape(binding.input(0).shape, binding.layout(), rank);
    const int64_t axis = storage_axis(granularity.axis, binding.layout(), rank);
    length_ = shape[axis];
    inner_ = size_between(shape, axis + 1, rank);
    if (granularity.kind == Granularity::Kind::kBlock) {
      block_ = granularity.block;
      block_step_ = inner_;
      outer_step_ = ceil_div(length_, block_) * inner_;
      each_ = inner_ > 1;
    } else if (inner_ == 1) {
      std::swap(length_, inner_);
      each_ = true;
    }
  }

  // The longest that starts at an element and does not pass `end`.
  ScaledRun run_at(int64_t at, int64_t end) const {
    const int64_t column = at % inner_;
    const int64_t index = at / inner_ % length_;
    const int64_t count = inner_ > 1 ? inner_ - column : std::min(block_ - index % block_, length_ - index);
    const int64_t scale = at / inner_ / length_ * outer_step_ + index / block_ * block_step_;
    return {at, std::min(count, end - at), each_ ? scale + column : scale, each_};
  }

 private:
  int64_t length_ = 1, inner_, block_ = 1;
  int64_t outer_step_ = 0, block_step_ = 1;
  bool each_ = false;
};

// Calls body(slice, run) for runs of at most `longest` elements.
template <class Body>
Result<Kernel> over_scaled_runs(const Binding& binding, int64_t longest, Body body) {
  CUELIGHT_ASSIGN(const Granularity granularity, granularity_of(binding));
  return over_range(binding.input(0).size(), kElementsPerSlice,
                    [=, map = ScaleMap(binding, granularity)](const Slice& slice, int64_t at, int64_t end) {
                      while (at < end) {
                        const ScaledRun run = map.run_at(at, std::min(end, at + longest));
                        body(slice, run);
                        at += run.count;
                      }
                    });
}

// Between float32 and the integers of one byte.
template <class From, class To>
Result<Kernel> byte_kernel(const Binding& binding, DType integers,
                           void (*convert)(const From*, const RunScales&, int64_t, To*)) {
  const bool has_zeros = binding.has_input(kZeroPoints);
  return over_scaled_runs(
      binding, kElementsPerSlice, [=, range = range_of(integers)](const Slice& slice, const ScaledRun& run) {
        const RunScales by{slice.in<float>(kScales) + run.scale,
                           has_zeros ? slice.in<uint8_t>(kZeroPoints) + run.scale : nullptr, run.each, range};
        convert(slice.in<From>(0) + run.at, by, run.count, slice.out<To>(0) + run.at);
      });
}

// Any other types go through doubles, which are rounded wherever the definition's arithmetic is.
class DoubleArithmetic {
 public:
  using Chunk = WideChunk<double>;

  DoubleArithmetic(const Binding& binding, DType precision)
      : precision_(precision), output_(binding.output(0).dtype) {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      if (binding.has_input(input)) inputs_[input] = binding.input(input).dtype;
    }
  }

  Chunk read(const Slice& slice, size_t input, const ScaledRun& run) const {
    Chunk values{};
    const std::optional<DType> dtype = inputs_[input];
    if (!dtype) return values;
    const bool each = input == 0 || run.each;
    const int64_t at = input == 0 ? run.at : run.scale;
    read_doubles(*dtype, slice.in<std::byte>(input) + at * size_of(*dtype), values.data(),
                 each ? run.count : 1);
    if (!each) std::fill_n(values.begin() + 1, run.count - 1, values[0]);
    return values;
  }

  Chunk rounded(Chunk values, const ScaledRun& run) const {
    Chunk narrow;
    narrower<double>(precision_)(values.data(), narrow.data(), run.count);
    widener(precision_)(narrow.data(), values.data(), run.count);
    return values;
  }

  Chunk quotients(const Slice& slice, const ScaledRun& run) const {
    Chunk values = rounded(read(slice, 0, run), run);
    const Chunk scales = rounded(read(slice, kScales, run), run);
    for (int64_t n = 0; n < run.count; ++n) values[n] /= scales[n];
    return rounded(values, run);
  }

  void write(const Slice& slice, const Chunk& values, const ScaledRun& run) const {
    narrower<double>(output_)(values.data(), slice.out<std::byte>(0) + run.at * size_of(output_), run.count);
  }

 private:
  std::array<std::optional<DType>, 3> inputs_;
  DType precision_, output_;
};

// ONNX's reference and ONNX Runtime give the floats of 8 bits no zero point but 0.
bool is_eight_bit_float(DType dtype) { return is_floating(dtype) && bits_of(dtype) == 8; }

Result<Kernel> quantize_to_floats(const Binding& binding, DType precision) {
  const DType output = binding.output(0).dtype;
  CUELIGHT_ASSIGN(const NarrowRounding rounding, narrow_rounding_of(binding));
  const bool adds_zeros = binding.has_input(kZeroPoints) && !is_eight_bit_float(output);
  const DoubleArithmetic wide(binding, precision);
  return over_scaled_runs(binding, kWideChunk, [=](const Slice& slice, const ScaledRun& run) {
    auto values = wide.quotients(slice, run);
    if (adds_zeros) {
      const auto zeros = wide.read(slice, kZeroPoints, run);
      for (int64_t n = 0; n < run.count; ++n) values[n] += zeros[n];
    }
    to_narrow_floats(output, std::span(values).first(run.count), rounding, slice.out<uint8_t>(0) + run.at);
  });
}

Result<Kernel> make_quantize(const Binding& binding) {
  const DType output = binding.output(0).dtype;
  CUELIGHT_ASSIGN(const DType precision, division_type(binding));
  if (is_narrow_float(output)) return quantize_to_floats(binding, precision);
  if (size_of(output) == 1 && precision == DType::kFloat32 && binding.input(0).dtype == precision &&
      binding.input(kScales).dtype == precision) {
    return byte_kernel(binding, output, quantize_bytes);
  }
  const DoubleArithmetic wide(binding, precision);
  return over_scaled_runs(
      binding, kWideChunk, [wide, range = range_of(output)](const Slice& slice, const ScaledRun& run) {
        auto values = wide.quotients(slice, run);
        const auto zeros = wide.read(slice, kZeroPoints, run);
        for (int64_t n = 0; n < run.count; ++n) {
          values[n] = std::clamp<double>((std::isnan(values[n]) ? 0 : std::rint(values[n])) + zeros[n],
                                         range.low, range.high);
        }
        wide.write(slice, values, run);
      });
}

Result<Kernel> make_dequantize(const Binding& binding) {
  const DType input = binding.input(0).dtype;
  if (size_of(input) == 1 && !is_floating(input) && binding.input(kScales).dtype == DType::kFloat32 &&
      binding.output(0).dtype == DType::kFloat32) {
    return byte_kernel(binding, input, dequantize_bytes);
  }
  // Also for a 16-bit output, in which the difference of two 16-bit integers may be infinite.
  const DoubleArithmetic wide(binding, DType::kFloat32);
  return over_scaled_runs(binding, kWideChunk, [wide, input](const Slice& slice, const ScaledRun& run) {
    auto values = wide.read(slice, 0, run);
    const auto scales = wide.read(slice, kScales, run);
    const auto zeros = wide.read(slice, kZeroPoints, run);
    if (is_eight_bit_float(input) && std::count(zeros.begin(), zeros.begin() + run.count, 0.0) != run.count)
      return slice.fail(fmt::format("the zero point of {} must be 0", name_of(input)));
    for (int64_t n = 0; n < run.count; ++n)
      values[n] = static_cast<float>(values[n] - zeros[n]) * static_cast<float>(scales[n]);
    wide.write(slice, values, run);
  });
}

// One slice, as every element depends on all the others.
Result<Kernel> make_dynamic_quantize(const Binding& binding) {
  return Kernel{.run = [count = binding.input(0).size()](const Slice& slice) {
    const float* x = slice.in<float>(0);
    const Quantization by = dynamic_quantization(x, count);
    const IntegerRange range = range_of(DType::kUint8);
    const auto zero = static_cast<uint8_t>(by.zero);
    for_each_chunk(count, [&](int64_t begin, int64_t end) {
      quantize_bytes(x + begin, {&by.scale, &zero, false, range}, end - begin, slice.out<uint8_t>(0) + begin);
    });
    *slice.out<float>(1) = by.scale;
    *slice.out<uint8_t>(2) = zero;
  }};
}

}  // namespace

void add_quantize_linear_kernels(Kernels& kernels) {
  kernels["QuantizeLinear"] = make_quantize;
  kernels["DequantizeLinear"] = make_dequantize;
  kernels["DynamicQuantizeLinear"] = make_dynamic_quantize;
}

}  // namespace cuelight::cpu
