#include "cuelight/devices/cuda/steps/products.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/common/window.h"

namespace cuelight::cuda {
namespace {

// Down and across.
Result<std::array<Slide, 2>> slides_of(const Result<Window>& window) {
  CUELIGHT_TRY(window);
  if (window->axes[0] != WindowAxis()) return unsupported("it has three spatial axes");
  const auto slide = [](const WindowAxis& axis) {
    return Slide{axis.input,    axis.output,    axis.kernel, axis.stride,
                 axis.dilation, axis.pad_begin, axis.pad_end};
  };
  return std::array{slide(window->axes[1]), slide(window->axes[2])};
}

// With the channels of one tap together, and times each filter's scale.
Result<Place> channels_last_weights(StepBuilder& step, int64_t taps) {
  const cpu::Binding& binding = step.binding;
  const TensorType& type = binding.input(ConvInput::kWeights);
  const int64_t filters = type.shape[0];
  const int64_t channels = type.shape[1];
  const Tensor* scale = binding.constant(ConvInput::kScale);
  if (!scale && (taps == 1 || channels == 1)) return step.in(ConvInput::kWeights);
  if (const Tensor* weights = binding.constant(ConvInput::kWeights)) {
    return step.pack(
        "channels last", {ConvInput::kWeights, ConvInput::kScale}, type.byte_size(), [&](std::byte* to) {
          for (int64_t filter = 0, next = 0; filter < filters; ++filter) {
            const float factor = scale ? scale->values<float>()[filter] : 1;
            for (int64_t tap = 0; tap < taps; ++tap) {
              for (int64_t channel = 0; channel < channels; ++channel) {
                const int64_t from = (filter * channels + channel) * taps + tap;
                store(to, type.dtype, next++, load<float>(weights->data(), type.dtype, from) * factor);
              }
            }
          }
        });
  }
  const Shape shape = {filters, taps, channels};
  const View moved = step.dense_scratch(shape, type.dtype);
  CUELIGHT_TRY(
      step.move(shape, moved, {step.in(ConvInput::kWeights), type.dtype, {channels * taps, 1, taps}}));
  return moved.place;
}

bool pads_alike(const Slide& slide) {
  const int64_t last_start = slide.input + 2 * slide.pad_begin - (slide.kernel - 1) * slide.dilation - 1;
  return last_start >= 0 && last_start / slide.stride + 1 == slide.output;
}

// The library pads both ends alike. For other padding, this makes a padded copy and has `call` read that.
Result<Place> padded_map(StepBuilder& step, ConvolutionCall& call) {
  if (pads_alike(call.down) && pads_alike(call.across)) return step.in(ConvInput::kX);
  const Shape shape = {call.images, call.down.input, call.across.input, call.channels};
  const int64_t top = call.down.pad_begin;
  const int64_t left = call.across.pad_begin;
  for (Slide* slide : {&call.down, &call.across})
    slide->input += std::exchange(slide->pad_begin, 0) + std::exchange(slide->pad_end, 0);
  const TensorType padded{call.dtype, {call.images, call.down.input, call.across.input, call.channels}};
  if (!check_limits(padded) || padded.size() > INT32_MAX) return unsupported("its padding is too wide");
  const Place copy = step.scratch(padded.byte_size());
  CUELIGHT_ASSIGN(const Place zero, step.constant(0));
  CUELIGHT_TRY(step.move({padded.size()}, {copy, call.dtype, {1}}, {zero, call.dtype, {0}}));
  const int64_t inset =
      (top * call.across.input + left) * call.channels * static_cast<int64_t>(size_of(call.dtype));
  CUELIGHT_TRY(step.move(shape, {copy + inset, call.dtype, strides_of(padded.shape)},
                         {step.in(ConvInput::kX), call.dtype, strides_of(shape)}));
  return copy;
}

Status convolution(StepBuilder& step) {
  const cpu::Binding& binding = step.binding;
  CUELIGHT_TRY(expect_floats(binding));
  CUELIGHT_ASSIGN(const auto slides, slides_of(convolution_window(binding)));
  const TensorType& y = binding.output(0);
  ConvolutionCall call{y.dtype,
                       y.shape[0],
                       binding.attributes().integer("group", 1),
                       binding.input(ConvInput::kX).shape[1],
                       y.shape[1],
                       slides[0],
                       slides[1]};
  CUELIGHT_ASSIGN(const Place weights, channels_last_weights(step, call.down.kernel * call.across.kernel));
  const Activation activation = binding.form<NodeForm>().activation;
  const Shape shape = {y.size() / call.filters, call.filters};
  const View sums{step.out(0), y.dtype, {call.filters, 1}};

  // As a product, it takes its bias and residual along.
  const auto is_pointwise = [](const Slide& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.output == slide.input;
  };
  if (call.groups == 1 && std::ranges::all_of(slides, is_pointwise)) {
    return multiply(step, {.rows = shape[0],
                           .depth = call.channels,
                           .columns = call.filters,
                           .y = sums,
                           .a = {step.in(ConvInput::kX), y.dtype, {call.channels, 1}},
                           .b = {weights, y.dtype, {1, call.channels}},
                           .bias = step.in(ConvInput::kBias),
                           .addend = step.in(ConvInput::kResidual),
                           .activation = activation});
  }

  std::vector<View> terms{sums};
  if (binding.has_input(ConvInput::kBias)) terms.push_back({step.in(ConvInput::kBias), y.dtype, {0, 1}});
  if (binding.has_input(ConvInput::kResidual))
    terms.push_back({step.in(ConvInput::kResidual), y.dtype, sums.strides});
  // A float16 sum may be rounded only once, so its bias goes first.
  call.adds_to_output = y.dtype == DType::kFloat16 && terms.size() > 1;
  if (call.adds_to_output) CUELIGHT_TRY(step.map({}, shape, step.out(0), y.dtype, {terms[1]}));
  CUELIGHT_ASSIGN(const Place x, padded_map(step, call));
  CUELIGHT_TRY(step.call(call, {step.out(0), x, weights}));
  if (call.adds_to_output || (terms.size() == 1 && activation.kind == Activation::Kind::kNone)) return {};
  return step.map({.operation = terms.size() > 1 ? Formula::Operation::kAdd : Formula::Operation::kFirst,
                   .activation = activation},
                  shape, step.out(0), y.dtype, terms);
}

Status pooling(StepBuilder& step) {
  const cpu::Binding& binding = step.binding;
  CUELIGHT_TRY(expect_floats(binding));
  CUELIGHT_ASSIGN(const auto slides, slides_of(pooling_window(binding)));
  const Pool::Kind kind = binding.node().op == "MaxPool" ? Pool::Kind::kMax
                          : binding.attributes().integer("count_include_pad", 0) != 0
                              ? Pool::Kind::kMeanWithPadding
                              : Pool::Kind::kMean;
  const Shape& shape = binding.output(0).shape;
  step.launch(Pool{kind, binding.output(0).dtype, shape[0], shape[1], slides[0], slides[1]},
              {step.out(0), step.in(0)});
  return {};
}

}  // namespace

void add_convolution_steps(StepFunctions& steps) {
  steps["Conv"] = convolution;
  steps["MaxPool"] = steps["AveragePool"] = pooling;
}

}  // namespace cuelight::cuda
