#include "cuelight/runtime/ops/signal/dft.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// One core computes a whole transform, in its scratch. At a prime length near this one that takes a second or
// two, and 320 MiB.
constexpr int64_t kLongestTransform = int64_t{1} << 22;

Status check_transform_length(int64_t length) {
  if (length < 1) return invalid("a transform cannot have the length {}", length);
  if (length <= kLongestTransform) return {};
  return unsupported("the transform has the length {}, and the limit is {}", length, kLongestTransform);
}

Status expect_real_signal(const NodeFacts& node) {
  const DType dtype = node.input(0).dtype;
  return is_floating(dtype) ? expect_number(dtype)
                            : invalid("the signal must be real, not {}", name_of(dtype));
}

bool has_number_parts(const Shape& shape) {
  return shape.size() >= 2 && (shape.back() == 1 || shape.back() == 2);
}

Result<Types> infer_dft(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const DftPlan plan, dft_plan(node));
  CUELIGHT_TRY(expect_real_signal(node));
  Shape shape = node.input(0).shape;
  shape[plan.axis] = plan.is_onesided && !plan.is_inverse ? plan.length / 2 + 1 : plan.length;
  shape.back() = plan.is_onesided && plan.is_inverse ? 1 : 2;
  return one_output(node.input(0).dtype, std::move(shape));
}

Result<Types> infer_stft(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const StftFrames frames, stft_frames(node));
  CUELIGHT_TRY(expect_real_signal(node));
  const Shape& signal = node.input(0).shape;
  const int64_t bins = node.attributes().integer("onesided", 1) != 0 ? frames.length / 2 + 1 : frames.length;
  return one_output(node.input(0).dtype, {signal[0], (signal[1] - frames.length) / frames.step + 1, bins, 2});
}

}  // namespace

Result<DftPlan> dft_plan(const NodeFacts& node) {
  constexpr int kAxisIsInput = 20;  // The opset, which also changed the default.
  const TensorType& input = node.input(0);
  if (!has_number_parts(input.shape)) {
    return invalid("the input has shape {}, but needs a signal's axis, and a last one of size 1 or 2",
                   to_string(input.shape));
  }
  DftPlan plan{.axis = node.attributes().integer("axis", node.opset() < kAxisIsInput ? 1 : -2),
               .is_inverse = node.attributes().integer("inverse", 0) != 0,
               .is_onesided = node.attributes().integer("onesided", 0) != 0};
  CUELIGHT_ASSIGN(plan.axis, single_integer(node, 2, "the axis", plan.axis));
  CUELIGHT_ASSIGN(plan.axis, normalize_axis(plan.axis, input.rank()));
  if (plan.axis == input.rank() - 1)
    return invalid("the last axis holds the parts of numbers, and is no signal's");
  if (plan.is_onesided && plan.is_inverse && input.shape.back() != 2)
    return invalid("the inverse of a one-sided transform needs a complex input");
  const int64_t size = input.shape[plan.axis];
  plan.length = plan.is_onesided && plan.is_inverse ? 2 * (size - 1) : size;
  CUELIGHT_ASSIGN(plan.length, single_integer(node, 1, "dft_length", plan.length));
  // An empty signal has an empty spectrum.
  if (size == 0 && !node.has_input(1) && !plan.is_onesided) return plan;
  CUELIGHT_TRY(check_transform_length(plan.length));
  return plan;
}

Result<StftFrames> stft_frames(const NodeFacts& node) {
  const Shape& signal = node.input(0).shape;
  // PyTorch exports a real signal without its last axis.
  if (signal.size() != 2 && !(signal.size() == 3 && has_number_parts(signal))) {
    return invalid("the signal has shape {}, but must be [batch,samples,1] or [batch,samples,2]",
                   to_string(signal));
  }
  StftFrames frames{.length = node.has_input(2) ? node.input(2).size() : signal[1]};
  CUELIGHT_ASSIGN(frames.step, single_integer(node, 1, "frame_step"));
  if (frames.step < 1) return invalid("frame_step is {}, but must be positive", frames.step);
  CUELIGHT_ASSIGN(frames.length, single_integer(node, 3, "frame_length", frames.length));
  CUELIGHT_TRY(expect_input_type(node, 2, "the window is", {node.input(0).dtype, {frames.length}}));
  if (frames.length > signal[1])
    return invalid("a frame has {} samples, but the signal only {}", frames.length, signal[1]);
  CUELIGHT_TRY(check_transform_length(frames.length));
  return frames;
}

void add_dft_rules(Rules& rules) {
  rules.push_back({.name = "DFT",
                   .since = 17,
                   .inputs = {1, 3},
                   .attributes = {{"axis", kInt}, {"inverse", kInt}, {"onesided", kInt}},
                   .infer = infer_dft,
                   .shape_inputs = {1, 2}});
  rules.push_back({.name = "STFT",
                   .since = 17,
                   .inputs = {2, 4},
                   .attributes = {{"onesided", kInt}},
                   .infer = infer_stft,
                   .shape_inputs = {1, 3}});
}

}  // namespace cuelight
