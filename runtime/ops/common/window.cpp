#include "cuelight/runtime/ops/common/window.h"

namespace cuelight {
namespace {

// For kernels, strides, dilations and pads: a product of two of them, plus a tensor's size, fits 64 bits.
constexpr int64_t kMaxSetting = (int64_t{1} << 31) - 1;

enum class AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };

Result<AutoPad> read_auto_pad(const NodeFacts& node) {
  const std::string text = node.attributes().text("auto_pad", "");
  if (text.empty() || text == "NOTSET") return AutoPad::kNotSet;
  if (text == "VALID") return AutoPad::kValid;
  if (text == "SAME_UPPER") return AutoPad::kSameUpper;
  if (text == "SAME_LOWER") return AutoPad::kSameLower;
  return invalid("auto_pad is '{}', and must be NOTSET, VALID, SAME_UPPER or SAME_LOWER", text);
}

Status check_setting(std::string_view name, std::span<const int64_t> values, size_t count, int64_t least) {
  if (values.size() != count) return invalid("{} is {}, and needs {} values", name, to_string(values), count);
  for (const int64_t value : values) {
    if (value < least || value > kMaxSetting) {
      return invalid("{} is {}, and each value must be from {} to {}", name, to_string(values), least,
                     kMaxSetting);
    }
  }
  return {};
}

// `least` is the default too.
Result<Shape> read_setting(const NodeFacts& node, std::string_view name, size_t count, int64_t least) {
  Shape values = node.attributes().integers(name);
  if (values.empty()) values.assign(count, least);
  CUELIGHT_TRY(check_setting(name, values, count, least));
  return values;
}

// The odd element goes to the end for SAME_UPPER, and else to the beginning.
void share_padding(WindowAxis& axis, int64_t needed, AutoPad mode) {
  const int64_t total = std::max<int64_t>(needed, 0);
  axis.pad_begin = mode == AutoPad::kSameUpper ? total / 2 : total - total / 2;
  axis.pad_end = total - axis.pad_begin;
}

Status count_outputs(WindowAxis& axis, bool ceil_mode, bool may_overhang) {
  const int64_t padded = axis.pad_begin + axis.input + axis.pad_end;
  const int64_t last_start = padded - axis.extent();
  // The quotient is truncated: a window that overhangs by less than a stride gives one output, and by less
  // than two strides none.
  axis.output = (last_start + (ceil_mode && last_start > 0 ? axis.stride - 1 : 0)) / axis.stride + 1;
  if (last_start < 0 && (!may_overhang || axis.output < 0)) {
    return invalid("the window spans {} elements of an axis that has {} with its padding", axis.extent(),
                   padded);
  }
  if (ceil_mode) {
    const int64_t start_before_the_end = ceil_div(axis.pad_begin + axis.input, axis.stride);
    axis.output = std::min(axis.output, start_before_the_end);
  }
  return {};
}

// Gives the transposed output `size`, where it has `whole` elements without padding. Any more come at its
// end.
void crop_to_size(WindowAxis& axis, int64_t whole, int64_t size, AutoPad mode) {
  axis.input = size;
  share_padding(axis, whole - size, mode);
}

// A window as the attributes state it, before its outputs are counted.
Result<Window> stated_window(const NodeFacts& node, const Shape& input, std::span<const int64_t> kernel) {
  CUELIGHT_ASSIGN(const size_t count, spatial_axes(input));
  CUELIGHT_TRY(check_setting("kernel_shape", kernel, count, 1));
  if (!check_limits({DType::kUint8, {kernel.begin(), kernel.end()}})) {
    return invalid("kernel_shape {} is larger than any tensor", to_string(kernel));
  }
  CUELIGHT_ASSIGN(const Shape strides, read_setting(node, "strides", count, 1));
  CUELIGHT_ASSIGN(const Shape dilations, read_setting(node, "dilations", count, 1));
  CUELIGHT_ASSIGN(const Shape pads, read_setting(node, "pads", 2 * count, 0));
  Window window;
  for (size_t index = 0; index < count; ++index) {
    window.axes[Window::kAxes - count + index] = {.input = input[2 + index],
                                                  .kernel = kernel[index],
                                                  .stride = strides[index],
                                                  .dilation = dilations[index],
                                                  .pad_begin = pads[index],
                                                  .pad_end = pads[count + index]};
  }
  return window;
}

// A pooling takes what ONNX Runtime takes beyond ONNX's text: a window larger than the padded input, and pads
// that auto_pad overrules.
Result<Window> sliding_window(const NodeFacts& node, const Shape& input, std::span<const int64_t> kernel,
                              bool pools) {
  CUELIGHT_ASSIGN(Window window, stated_window(node, input, kernel));
  CUELIGHT_ASSIGN(const AutoPad mode, read_auto_pad(node));
  const bool ceil_mode = node.attributes().integer("ceil_mode", 0) != 0;
  const Shape pads = node.attributes().integers("pads");
  const bool needs_pads = !pools && std::ranges::any_of(pads, [](int64_t pad) { return pad != 0; });
  for (WindowAxis& axis : std::span(window.axes).last(kernel.size())) {
    const WindowAxis stated = axis;
    if (mode != AutoPad::kNotSet) axis.pad_begin = axis.pad_end = 0;
    if (mode == AutoPad::kSameUpper || mode == AutoPad::kSameLower) {
      axis.output = ceil_div(axis.input, axis.stride);
      share_padding(axis, (axis.output - 1) * axis.stride + axis.extent() - axis.input, mode);
    } else {
      CUELIGHT_TRY(count_outputs(axis, ceil_mode, pools));
    }
    // Before opset 19, ONNX Runtime's count_include_pad counts what overhangs too, unless in ceil_mode.
    if (node.opset() < 19 && !ceil_mode && axis.output > 0)
      axis.pad_end = std::max(axis.pad_end, axis.extent() - axis.input - axis.pad_begin);
    if (needs_pads && (axis.pad_begin != stated.pad_begin || axis.pad_end != stated.pad_end)) {
      return invalid("pads {} contradict auto_pad; set only one of them", to_string(pads));
    }
  }
  return window;
}

}  // namespace

Result<size_t> spatial_axes(const Shape& input) {
  if (input.size() < 3) return invalid("the input is {}, and needs a spatial axis", to_string(input));
  const size_t count = input.size() - 2;
  if (count > Window::kAxes) {
    return unsupported("the input has {} spatial axes, and at most {} are supported", count, Window::kAxes);
  }
  return count;
}

Result<Window> window_over(const NodeFacts& node, const Shape& input, std::span<const int64_t> kernel) {
  return sliding_window(node, input, kernel, false);
}

Result<Window> transposed_window(const NodeFacts& node, std::span<const int64_t> kernel) {
  CUELIGHT_ASSIGN(Window window, stated_window(node, node.input(0).shape, kernel));
  CUELIGHT_ASSIGN(const AutoPad mode, read_auto_pad(node));
  const size_t count = kernel.size();
  CUELIGHT_ASSIGN(const Shape extra, read_setting(node, "output_padding", count, 0));
  Shape sizes = node.attributes().integers("output_shape");
  // Some exporters list the batch and the channels too.
  if (sizes.size() == count + 2) sizes.erase(sizes.begin(), sizes.begin() + 2);
  if (!sizes.empty()) CUELIGHT_TRY(check_setting("output_shape", sizes, count, 0));
  for (size_t index = 0; index < count; ++index) {
    WindowAxis& axis = window.axes[Window::kAxes - count + index];
    axis.output = axis.input;
    if (axis.output > kMaxTensorBytes / axis.stride) return invalid("the output is larger than any tensor");
    const int64_t whole = (axis.output - 1) * axis.stride + axis.extent() + extra[index];
    if (!sizes.empty()) {
      crop_to_size(axis, whole, sizes[index], mode);
    } else if (mode != AutoPad::kNotSet) {
      crop_to_size(axis, whole, mode == AutoPad::kValid ? whole : axis.output * axis.stride, mode);
    } else {
      axis.input = whole - axis.pad_begin - axis.pad_end;
    }
    if (axis.input < 0) return invalid("the padding is more than the {} elements of an output axis", whole);
  }
  return window;
}

Shape Window::output_shape(const Shape& input, int64_t channels) const {
  Shape shape = {input[0], channels};
  for (const WindowAxis& axis : std::span(axes).last(input.size() - 2)) shape.push_back(axis.output);
  return shape;
}

Result<Window> convolution_window(const NodeFacts& node, size_t weights_input) {
  return window_over(node, node.input(0).shape, std::span(node.input(weights_input).shape).subspan(2));
}

Result<Window> pooling_window(const NodeFacts& node) {
  return sliding_window(node, node.input(0).shape, node.attributes().integers("kernel_shape"), true);
}

std::vector<AttributeRule> window_attributes(std::vector<AttributeRule> others) {
  others.push_back({"auto_pad", AttributeKind::kString});
  for (const char* name : {"dilations", "pads", "strides"}) others.push_back({name, AttributeKind::kInts});
  return others;
}

Shape Window::input_shape(int64_t images, int64_t channels, size_t spatial_axes) const {
  Shape shape = {images, channels};
  for (const WindowAxis& axis : std::span(axes).last(spatial_axes)) shape.push_back(axis.input);
  return shape;
}

}  // namespace cuelight
