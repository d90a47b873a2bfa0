#include "cuelight/devices/cpu/kernels/common/patch.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/quantized/integer_depthwise.h"
#include "cuelight/runtime/ops/common/channels_first.h"

namespace cuelight::cpu {
namespace {

bool never_moves(const Shape& strides) {
  return std::ranges::all_of(strides, [](int64_t stride) { return stride == 0; });
}

// Rows up to this length are copied in one piece. Longer ones are spaced out, so as not to share cache sets.
constexpr int64_t kMostDenseDepth = 384;

Rows<const uint8_t> unsigned_rows(const IntegerProduct& p, Rows<const uint8_t> a, int64_t count,
                                  Rows<uint8_t> to) {
  const bool has_whole_quads = p.depth == depth_in_quads(p.depth);
  if (has_whole_quads && p.a_range.sign_bit() == 0) return a;
  if (has_whole_quads && a.stride == p.depth && p.depth <= kMostDenseDepth) {
    copy_as_unsigned(a, p.a_range, 1, count * p.depth, to);
    return {to.data, p.depth};
  }
  copy_as_unsigned(a, p.a_range, count, p.depth, to);
  return {to.data, to.stride};
}

Result<Kernel> make_integer_matmul(const Binding& binding) {
  CUELIGHT_ASSIGN(const Product shapes, integer_product_of(binding));
  IntegerProduct product(binding, shapes.batch, shapes.rows, shapes.depth, shapes.columns);
  product.b_matrix_strides = shapes.b_batch_strides;
  for (int64_t& stride : product.b_matrix_strides)
    stride /= std::max<int64_t>(shapes.depth * shapes.columns, 1);
  product.b_row_stride = shapes.b.row;
  product.b_column_stride = shapes.b.column;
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
  if (product.bias.input) product.bias.strides.back() = 1;
  if (is_one) {
    product.rows *= element_count(product.batch);
    product.batch.clear();
  }

  const auto read_rows = [strides = shapes.a_batch_strides](const IntegerProduct& p, const Slice& slice,
                                                            int64_t matrix, int64_t row, int64_t count,
                                                            Rows<uint8_t> to) {
    const Rows<const uint8_t> a{slice.in<uint8_t>(0) + strided_offset(matrix, p.batch, strides), p.depth};
    return unsigned_rows(p, a.from(row, 0), count, to);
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

Result<Kernel> make_integer_conv(const Binding& binding) {
  const size_t weights = integer_inputs(binding).b;
  CUELIGHT_ASSIGN(const Window window, convolution_window(ChannelsFirst(binding).node(), weights));
  const int64_t groups = binding.attributes().integer("group", 1);
  const int64_t channels = binding.input(weights).shape[1];
  const int64_t pitch = channels * groups;
  if (groups > 1 && channels == 1 && binding.input(weights).shape[0] == groups)
    return integer_depthwise_kernel(binding, product_of_groups(binding, window, 1), window);

  const bool is_pointwise = std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.pad_begin == 0 && axis.output == axis.input && axis.stride == 1;
  });
  const auto read_rows = [=](const IntegerProduct& p, const Slice& slice, int64_t group, int64_t row,
                             int64_t count, Rows<uint8_t> to) {
    const uint8_t* x = slice.in<uint8_t>(0) + group * channels;
    if (is_pointwise) return unsigned_rows(p, {x + row * pitch, pitch}, count, to);
    const auto padding = static_cast<uint8_t>(p.a_zero_at(slice, group, 0) + p.a_range.sign_bit());
    for_each_like_run(window, row, row + count, [&](const Patch& patch, int64_t first_pixel, int64_t pixels) {
      const Rows<uint8_t> rows = to.from(first_pixel - row, 0);
      int64_t filled = 0;  // Taps.
      const auto pad_up_to = [&](int64_t tap) {
        for (int64_t r = 0; filled < tap && r < pixels; ++r)
          std::fill_n(rows.from(r, filled * channels).data, (tap - filled) * channels, padding);
      };
      patch.for_each_row([&](int64_t pixel, int64_t first, int64_t taps) {
        pad_up_to(first);
        const int64_t run = patch.step() == 1 && groups == 1 ? taps : 1;
        for (int64_t tap = 0; tap < taps; tap += run) {
          copy_as_unsigned({x + (pixel + tap * patch.step()) * pitch, patch.stride() * pitch}, p.a_range,
                           pixels, run * channels, rows.from(0, (first + tap) * channels));
        }
        filled = first + taps;
      });
      pad_up_to(p.taps);
    });
    return Rows<const uint8_t>{to.data, to.stride};
  };
  return integer_product_kernel(binding, product_of_groups(binding, window, groups), read_rows);
}

}  // namespace

void add_matmul_conv_kernels(Kernels& kernels) {
  kernels["MatMulInteger"] = kernels["QLinearMatMul"] = make_integer_matmul;
  kernels["ConvInteger"] = kernels["QLinearConv"] = kernels["cuelight.NhwcQLinearConv"] = make_integer_conv;
}

}  // namespace cuelight::cpu
