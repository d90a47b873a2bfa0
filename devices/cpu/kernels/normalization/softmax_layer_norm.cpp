#include "cuelight/runtime/ops/normalization/softmax_layer_norm.h"

#include <cmath>
#include <numeric>
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/normalization/lanes.h"
#include "cuelight/devices/cpu/kernels/normalization/normalize_rows.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cpu {
namespace {

// Normalising takes several passes over each element, so fewer make a slice.
int64_t rows_per_slice(int64_t row_size) {
  return ceil_div(kElementsPerSlice / 2, std::max<int64_t>(row_size, 1));
}

constexpr int64_t kShortSoftmax = 8;

// Rows that would leave most of a vector empty are turned into columns.
void softmax_short_rows(bool logarithm, const float* x, float* y, int64_t rows, int64_t length) {
  std::array<float, kShortSoftmax * kSoftmaxColumns> turned;
  for (int64_t row = 0; row < rows; row += kSoftmaxColumns) {
    const int64_t count = std::min(kSoftmaxColumns, rows - row);
    copy_matrix({x + row * length, 1, length}, {turned.data(), kSoftmaxColumns}, length, count);
    softmax_columns(logarithm, {turned.data(), kSoftmaxColumns}, {turned.data(), kSoftmaxColumns}, length,
                    count);
    copy_matrix({turned.data(), kSoftmaxColumns}, {y + row * length, 1, length}, length, count);
  }
}

Result<Kernel> make_softmax(const Binding& binding) {
  CUELIGHT_ASSIGN(const SoftmaxAxes axes, softmax_axes(binding));
  const std::span<const int64_t> shape = binding.input(0).shape;
  const int64_t outer = element_count(shape.first(axes.first));
  const int64_t length = element_count(shape.subspan(axes.first, axes.end - axes.first));
  const int64_t inner = element_count(shape.subspan(axes.end));
  const bool logarithm = binding.node().op == "LogSoftmax";
  if (binding.input(0).dtype != DType::kFloat32) {
    return lanes_kernel(binding, {{outer, length, inner}, {1}},
                        [=](const Slice&, const LaneBlock& block) { softmax_of(block, logarithm); });
  }
  if (inner == 1 && length <= kShortSoftmax) {
    return over_range(outer, rows_per_slice(length), [=](const Slice& slice, int64_t begin, int64_t end) {
      softmax_short_rows(logarithm, slice.in<float>(0) + begin * length, slice.out<float>(0) + begin * length,
                         end - begin, length);
    });
  }
  if (inner == 1) {
    return over_range(outer, rows_per_slice(length), [=](const Slice& slice, int64_t begin, int64_t end) {
      softmax_rows({.logarithm = logarithm}, {slice.in<float>(0) + begin * length, length},
                   {slice.out<float>(0) + begin * length, length}, end - begin, length);
    });
  }
  if (inner < kShortSoftmax && length > 4 * inner) {
    // Columns that would leave most of a vector empty are turned into rows.
    const auto body = [=](const Slice& slice, int64_t line) {
      auto* row = reinterpret_cast<float*>(slice.scratch);
      const int64_t start = line / inner * length * inner + line % inner;
      for_each_index(length, [&, x = slice.in<float>(0) + start](int64_t at) { row[at] = x[at * inner]; });
      softmax_rows({.logarithm = logarithm}, {row, length}, {row, length}, 1, length);
      for_each_index(length, [&, y = slice.out<float>(0) + start](int64_t at) { y[at * inner] = row[at]; });
    };
    return over_indices(outer * inner, round_up(rows_per_slice(length), inner), body)
        .with_scratch(length * sizeof(float));
  }
  const int64_t strips = ceil_div(inner, kSoftmaxColumns);
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t column = strip % strips * kSoftmaxColumns;
      const int64_t start = strip / strips * length * inner + column;
      softmax_columns(logarithm, {slice.in<float>(0) + start, inner}, {slice.out<float>(0) + start, inner},
                      length, std::min(kSoftmaxColumns, inner - column));
    }
  };
  return over_range(outer * strips, rows_per_slice(length * std::min(inner, kSoftmaxColumns)), body);
}

// A layer normalization's scale or bias.
class Parameter {
 public:
  // `is_row` promises one element for each of a normalised row's, whatever its shape.
  Parameter(const Binding& binding, size_t input, int64_t axis, bool is_row)
      : input_(input), is_present_(binding.has_input(input)) {
    if (!is_present_ || is_row) return;
    const Shape& shape = binding.input(0).shape;
    const Shape strides = broadcast_strides(binding.input(input).shape, shape);
    outer_.assign(shape.begin(), shape.begin() + axis);
    outer_strides_.assign(strides.begin(), strides.begin() + axis);
    inner_.assign(shape.begin() + axis, shape.end());
    inner_strides_.assign(strides.begin() + axis, strides.end());
    is_spread_ = inner_strides_ != broadcast_strides(inner_, inner_);
  }

  // Whether it is broadcast within a row.
  bool is_spread() const { return is_spread_; }

  // Its elements for a row of `size`, which are written out in `staging` if they are spread. Null if absent.
  const float* for_row(const Slice& slice, int64_t row, int64_t size, float* staging) const {
    if (!is_present_ || size == 0) return nullptr;
    const float* data = slice.in<float>(input_) + strided_offset(row, outer_, outer_strides_);
    if (!is_spread_) return data;
    for_each_index(size, [&](int64_t i) { staging[i] = data[strided_offset(i, inner_, inner_strides_)]; });
    return staging;
  }

 private:
  size_t input_;
  bool is_present_;
  bool is_spread_ = false;
  Shape outer_, outer_strides_, inner_, inner_strides_;
};

Kernel layer_norm_kernel(const Binding& binding, LayerNormForm form, bool is_fused) {
  const std::span<const int64_t> shape = binding.input(0).shape;
  const int64_t size = element_count(shape.subspan(form.axis));
  const Parameter scale(binding, 1, form.axis, is_fused);
  const Parameter bias(binding, 2, form.axis, is_fused);
  const int64_t staging_floats = scale.is_spread() || bias.is_spread() ? size : 0;
  const bool centres = is_fused || is_centred(binding.node());
  const size_t deviation_output = centres ? 2 : 1;
  const bool wants_mean = centres && binding.has_output(1);
  const bool wants_deviation = binding.has_output(deviation_output);
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    auto* staging = reinterpret_cast<float*>(slice.scratch);
    for (int64_t row = begin; row < end; ++row) {
      const RowStatistics statistics =
          layer_norm_row(slice.in<float>(0) + row * size, scale.for_row(slice, row, size, staging),
                         bias.for_row(slice, row, size, staging + staging_floats), form.epsilon,
                         slice.out<float>(0) + row * size, size, centres);
      if (wants_mean) slice.out<float>(1)[row] = statistics.mean;
      if (wants_deviation) slice.out<float>(deviation_output)[row] = statistics.inverse_deviation;
    }
  };
  return over_range(element_count(shape.first(form.axis)), rows_per_slice(size), body)
      .with_scratch(2 * staging_floats * sizeof(float));
}

// For the types that the fast kernel does not take.
Kernel layer_norm_in_double(const Binding& binding, LayerNormForm form) {
  Lanes lanes{binding.input(0).shape, Shape(binding.input(0).rank() - form.axis), binding.input(1).shape};
  std::iota(lanes.axes.begin(), lanes.axes.end(), form.axis);
  if (binding.has_input(2)) lanes.bias = binding.input(2).shape;
  const bool centres = is_centred(binding.node());
  const Statistic mean(binding, 1);
  const Statistic inverse_deviation(binding, centres ? 2 : 1);
  return lanes_kernel(binding, lanes, [=](const Slice& slice, const LaneBlock& block) {
    const Moments moments = centre(block, centres);
    PerLane deviations = moments.variance;
    for (int64_t lane = 0; lane < block.count; ++lane) {
      deviations[lane] = std::sqrt(deviations[lane] + form.epsilon);
      if (centres) mean.write(slice, block.first + lane, moments.mean[lane]);
      inverse_deviation.write(slice, block.first + lane, 1 / deviations[lane]);
    }
    divide_all(block, deviations);
  });
}

Result<Kernel> make_layer_norm(const Binding& binding) {
  CUELIGHT_ASSIGN(const LayerNormForm form, layer_norm_attributes(binding));
  for (size_t output = 0; output < binding.output_count(); ++output) {
    if (!binding.has_output(output)) continue;
    if (binding.input(0).dtype != DType::kFloat32 || binding.output(output).dtype != DType::kFloat32)
      return layer_norm_in_double(binding, form);
  }
  return layer_norm_kernel(binding, form, false);
}

Result<Kernel> make_fused_layer_norm(const Binding& binding) {
  return layer_norm_kernel(binding, binding.form<LayerNormForm>(), true);
}

}  // namespace

void add_softmax_layer_norm_kernels(Kernels& kernels) {
  kernels["Softmax"] = make_softmax;
  kernels["LogSoftmax"] = make_softmax;
  kernels["LayerNormalization"] = make_layer_norm;
  kernels["RMSNormalization"] = make_layer_norm;
  kernels["SimplifiedLayerNormalization"] = make_layer_norm;
  kernels[LayerNormForm::kName] = make_fused_layer_norm;
}

}  // namespace cuelight::cpu
