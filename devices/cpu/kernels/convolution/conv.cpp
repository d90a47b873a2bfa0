#include "cuelight/devices/cpu/kernels/convolution/conv.h"

#include "cuelight/devices/cpu/kernels/common/patch.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

Kernel float64_convolution(const Convolution& conv) {
  const auto body = [conv](const Slice& slice, int64_t begin, int64_t end) {
    const double* x = slice.in<double>(ConvInput::kX);
    const double* weights = slice.in<double>(ConvInput::kWeights);
    const int64_t taps = conv.window.taps();
    for (int64_t index = begin; index < end; ++index) {
      const int64_t filter = index % conv.all_filters();
      const int64_t first = filter / conv.filters * conv.channels;
      double sum = conv.has_bias ? slice.in<double>(ConvInput::kBias)[filter] : 0;
      if (conv.channels > 0) {
        Patch(conv.window, index / conv.all_filters()).for_each_tap([&](int64_t pixel, int64_t tap) {
          for (int64_t channel = 0; channel < conv.channels; ++channel) {
            sum += x[pixel * conv.all_channels() + first + channel] *
                   weights[(filter * conv.channels + channel) * taps + tap];
          }
        });
      }
      slice.out<double>(0)[index] = sum;
    }
  };
  return over_range(conv.pixels() * conv.all_filters(), 4 * kElementsPerSlice / (conv.depth() + 16), body);
}

Result<Kernel> make_conv(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, convolution_window(binding));
  const Shape& weights = binding.input(ConvInput::kWeights).shape;
  const int64_t groups = binding.attributes().integer("group", 1);
  const Convolution conv{.window = window,
                         .images = binding.output(0).shape[0],
                         .groups = groups,
                         .channels = weights[1],
                         .filters = weights[0] / groups,
                         .has_bias = binding.has_input(ConvInput::kBias),
                         .has_residual = binding.has_input(ConvInput::kResidual),
                         .activation = binding.form<NodeForm>().activation};
  if (binding.output(0).dtype == DType::kFloat64) return float64_convolution(conv);
  if (suits_depthwise(conv)) return make_depthwise_convolution(binding, conv);
  if (binding.constant(ConvInput::kWeights)) {
    CUELIGHT_ASSIGN(std::optional<Kernel> winograd, make_winograd_convolution(binding, conv));
    if (winograd) return std::move(*winograd);
  }
  return make_product_convolution(binding, conv);
}

}  // namespace

bool Convolution::is_3x3(int64_t stride) const {
  const auto fits = [&](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == stride && axis.dilation == 1;
  };
  return window.axes[0] == WindowAxis() && fits(window.axes[1]) && fits(window.axes[2]) &&
         window.input_pixels() > 0;
}

Rows<float> Convolution::output(const Slice& slice, int64_t pixel, int64_t filter) const {
  return {slice.out<float>(0) + pixel * all_filters() + filter, all_filters()};
}

Epilogue Convolution::epilogue(const Slice& slice, int64_t pixel, int64_t filter) const {
  const Epilogue whole{
      .bias = has_bias ? slice.in<float>(ConvInput::kBias) : nullptr,
      .residual = {has_residual ? slice.in<float>(ConvInput::kResidual) : nullptr, all_filters()},
      .activation = activation};
  return whole.from(pixel, filter);
}

const float* constant_weights(const Binding& binding) {
  return binding.constant(ConvInput::kWeights)->values<float>().data();
}

const float* constant_scale(const Binding& binding) {
  const Tensor* scale = binding.constant(ConvInput::kScale);
  return scale ? scale->values<float>().data() : nullptr;
}

void add_conv_kernels(Kernels& kernels) { kernels["Conv"] = make_conv; }

}  // namespace cuelight::cpu
