#include "cuelight/devices/cpu/kernels/common/patch.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/quantized/integer_product.h"
#include "cuelight/runtime/ops/common/channels_first.h"

namespace cuelight::cpu {
namespace {

bool never_moves(const Shape& strides) {
  return std::ranges::all_of(strides, [](int64_t stride) { return stride == 0; });
}

Result<Kernel> make_integer_matmul(const Binding& binding) {
  CUELIGHT_ASSIGN(const Product shapes, integer_product_of(binding));
  IntegerProduct product(binding, shapes.batch, shapes.rows, shapes.depth, shapes.columns);
  product.b_matrix_strides = shapes.b_batch_strides;
  for (int64_t& stride : product.b_matrix_strides)
    stride /= std::max<int64_t>(shapes.depth * shapes.columns, 1);
  product.b_row_stride = shapes.columns;
  product.b_column_stride = 1;
  product.y_matrix_stride = shapes.rows * shapes.columns;
  product.y_row_stride = shapes.columns;

  if (!product.at.requantizes() && binding.has_input(MatMulIntegerInput::kScale)) {
    product.floats = {binding.input(MatMulIntegerInput::kScale).size() > 1,
                      binding.has_input(MatMulIntegerInput::kBias),
                      binding.has_input(MatMulIntegerInput::kResidual), binding.form<NodeForm>().activation};
  }

  // Against one matrix of B, and with the same parameters, all of A's are one tall matrix.
  bool is_one = never_moves(shapes.b_batch_strides);
  for (ProductParameter* left : {&product.a_scale, &product.a_zero}) {
    CUELIGHT_ASSIGN(left->strides, parameter_strides(binding, left->input.value_or(IntegerInputs::kNone),
                                                     shapes, ProductSide::kLeft));
    is_one = is_one && never_moves(left->strides);
  }
  for (ProductParameter* right : {&product.b_scale, &product.b_zero}) {
    CUELIGHT_ASSIGN(right->strides, parameter_strides(binding, right->input.value_or(IntegerInputs::kNone),
                                                      shapes, ProductSide::kRight));
    is_one = is_one && never_moves({right->strides.begin(), right->strides.end() - 1});
  }
  if (is_one) {
    product.rows *= element_count(product.batch);
    product.batch.clear();
  }

  const auto read_rows = [strides = shapes.a_batch_strides](const IntegerProduct& p, const Slice& slice,
                                                            int64_t matrix, int64_t row, int64_t count,
                                                            Rows<uint8_t> to) {
    const Rows<const uint8_t> a{slice.in<uint8_t>(0) + strided_offset(matrix, p.batch, strides), p.depth};
    for (int64_t r = 0; r < count; ++r)
      copy_as_unsigned(a.from(row + r, 0).data, p.a_range, p.depth, to.from(r, 0).data);
  };
  return integer_product_kernel(binding, std::move(product), read_rows);
}

// A matrix for each of `groups`, with a row for each output pixel and a column for each filter.
IntegerProduct product_of_groups(const Binding& binding, const Window& window, int64_t groups) {
  const Shape& filters = binding.input(integer_inputs(binding).b).shape;
  const int64_t depth = filters[1] * window.taps();
  IntegerProduct product(binding, {groups}, binding.output(0).size() / filters[0], depth,
                         filters[0] / groups);
  for (ProductParameter* right : {&product.b_scale, &product.b_zero, &product.bias}) {
    if (right->input && binding.input(*right->input).size() > 1) right->strides = {product.columns, 1};
  }
  product.b_matrix_strides = {1};
  product.b_row_stride = 1;
  product.b_column_stride = depth;
  product.taps = window.taps();
  product.y_matrix_stride = product.columns;
  product.y_row_stride = filters[0];
  return product;
}

// Each filter reads one channel, so a pixel's channels are worked on side by side, as if of one group.
Kernel depthwise_kernel(const Binding& binding, const Window& window) {
  const IntegerProduct p = product_of_groups(binding, window, 1);
  const int64_t channels = p.columns;
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    auto* bias = reinterpret_cast<int32_t*>(slice.scratch);
    int32_t* spare = bias + channels;
    auto* factors = reinterpret_cast<float*>(spare + channels);
    auto* weights = reinterpret_cast<int16_t*>(factors + channels);
    for (int64_t channel = 0; channel < channels; ++channel) {
      bias[channel] = p.bias_at(slice, 0, channel);
      const int32_t zero = p.b_zero_at(slice, 0, channel);
      const uint8_t* filter = slice.in<uint8_t>(p.at.b) + channel * p.taps;
      for (int64_t tap = 0; tap < p.taps; ++tap)
        weights[tap * channels + channel] = static_cast<int16_t>(p.b_range.value_of(filter[tap]) - zero);
    }
    if (p.at.requantizes()) p.read_factors(slice, 0, 0, 0, channels, factors);
    const int32_t zero = p.a_zero_at(slice, 0, 0);
    Patch patch(window, begin);
    for (int64_t pixel = begin; pixel < end; ++pixel, patch.advance()) {
      int32_t* sums = p.at.requantizes() ? spare : slice.out<int32_t>(0) + pixel * channels;
      std::copy_n(bias, channels, sums);
      patch.for_each_tap([&](int64_t source, int64_t tap) {
        add_centered_products(slice.in<uint8_t>(0) + source * channels, p.a_range, zero,
                              weights + tap * channels, channels, sums);
      });
      if (p.at.requantizes()) p.requantize(slice, sums, factors, channels, pixel * channels);
    }
  };
  constexpr int64_t kLeastPixels =
      128;  // Each slice arranges the weights, which takes as long as some pixels.
  return over_range(p.rows, std::max(kLeastPixels, kElementsPerSlice / channels / p.taps), body)
      .with_scratch(channels * (2 * sizeof(int32_t) + sizeof(float) + p.taps * sizeof(int16_t)));
}

Result<Kernel> make_integer_conv(const Binding& binding) {
  const size_t weights = integer_inputs(binding).b;
  CUELIGHT_ASSIGN(const Window window, convolution_window(ChannelsFirst(binding).node(), weights));
  const int64_t groups = binding.attributes().integer("group", 1);
  const int64_t channels = binding.input(weights).shape[1];
  const int64_t pitch = channels * groups;
  if (groups > 1 && channels == 1 && binding.input(weights).shape[0] == groups)
    return depthwise_kernel(binding, window);

  const auto read_rows = [=](const IntegerProduct& p, const Slice& slice, int64_t group, int64_t row,
                             int64_t count, Rows<uint8_t> to) {
    const auto padding = static_cast<uint8_t>(p.a_zero_at(slice, group, 0) + p.a_range.sign_bit());
    Patch patch(window, row);
    const bool taps_adjoin = patch.step() == 1 && groups == 1;
    for (int64_t r = 0; r < count; ++r, patch.advance()) {
      uint8_t* values = to.from(r, 0).data;
      if (patch.taps() < p.taps) std::fill_n(values, p.depth, padding);
      if (channels == 0) continue;
      patch.for_each_row([&](int64_t pixel, int64_t first, int64_t taps) {
        const int64_t run = taps_adjoin ? taps : 1;
        for (int64_t tap = 0; tap < taps; tap += run) {
          copy_as_unsigned(slice.in<uint8_t>(0) + (pixel + tap * patch.step()) * pitch + group * channels,
                           p.a_range, run * channels, values + (first + tap) * channels);
        }
      });
    }
  };
  return integer_product_kernel(binding, product_of_groups(binding, window, groups), read_rows);
}

}  // namespace

void add_matmul_conv_kernels(Kernels& kernels) {
  kernels["MatMulInteger"] = kernels["QLinearMatMul"] = make_integer_matmul;
  kernels["ConvInteger"] = kernels["QLinearConv"] = kernels["cuelight.NhwcQLinearConv"] = make_integer_conv;
}

}  // namespace cuelight::cpu
