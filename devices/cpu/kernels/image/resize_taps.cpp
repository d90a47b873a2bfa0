#include "cuelight/devices/cpu/kernels/image/resize_taps.h"

namespace cuelight::cpu {
namespace {

// Where the output's `index` lies in the input.
[[gnu::always_inline]] inline double source_coordinate(ResizePlan::Coordinates coordinates,
                                                       const ResizedAxis& axis, int64_t index) {
  const auto x = static_cast<double>(index);
  const auto in = static_cast<double>(axis.in);
  const auto out = static_cast<double>(axis.out);
  const double up = axis.numerator;
  const double down = axis.denominator;
  const auto unscaled = [&](double place) { return axis.rounded(place * down / up); };
  using enum ResizePlan::Coordinates;
  if (up == down && coordinates != kTfCropAndResize) return x;
  switch (coordinates) {
    case kPytorchHalfPixel:
      if (axis.out == 1) return 0;
      [[fallthrough]];
    case kHalfPixel:
      return unscaled(x + 0.5) - 0.5;
    case kHalfPixelSymmetric:
      if (axis.scaled_length() == out) return unscaled(x + 0.5) - 0.5;
      return axis.rounded(((2 * x + 1 - out) * down + (in - 1) * up) / (2 * up));
    case kAlignCorners:
      return axis.out == 1 ? 0 : x * (in - 1) / (out - 1);
    case kAsymmetric:
      return unscaled(x);
    case kTfHalfPixelForNn:
      return unscaled(x + 0.5);
    case kTfCropAndResize:
      if (axis.out == 1) return (axis.crop_start + axis.crop_end) * (in - 1) / 2;
      return (axis.crop_start * (out - 1 - x) + axis.crop_end * x) * (in - 1) / (out - 1);
  }
  __builtin_unreachable();
}

double nearest(ResizePlan::Rounding rounding, const ResizedAxis& axis, double x) {
  using enum ResizePlan::Rounding;
  if (rounding == kOpset10) rounding = axis.numerator < axis.denominator ? kCeil : kFloor;
  const double slack = axis.has_rounded_scale ? 1e-6 : 0;  // What ONNX Runtime still takes for a tie.
  if (rounding == kPreferFloor) return std::ceil(x - 0.5 - slack);
  if (rounding == kPreferCeil) return std::floor(x + 0.5 + slack);
  return rounding == kFloor ? std::floor(x) : std::ceil(x);
}

}  // namespace

AxisFilter::AxisFilter(const ResizePlan& plan, const ResizedAxis& axis)
    : axis_(axis),
      filter_(plan.filter),
      coordinates_(plan.coordinates),
      rounding_(plan.rounding),
      excludes_outside_(plan.exclude_outside),
      cubic_a_(plan.cubic_a),
      last_(static_cast<double>(axis.in - 1)),
      stretch_(plan.antialias ? std::max(axis.denominator / axis.numerator, 1.0) : 1),
      reach_(stretch_ * (plan.filter == ResizePlan::Filter::kLinear ? 1 : 2)) {
  const bool copies =
      axis.numerator == axis.denominator && coordinates_ != ResizePlan::Coordinates::kTfCropAndResize;
  usual_taps_ =
      copies || filter_ == ResizePlan::Filter::kNearest ? 1 : static_cast<int64_t>(std::ceil(2 * reach_));
}

inline std::optional<double> AxisFilter::centre_of(int64_t index) const {
  const double x = source_coordinate(coordinates_, axis_, index);
  if (coordinates_ == ResizePlan::Coordinates::kTfCropAndResize && !(x >= 0 && x <= last_))
    return std::nullopt;
  return filter_ == ResizePlan::Filter::kNearest ? nearest(rounding_, axis_, x) : x;
}

AxisFilter::Taps AxisFilter::operator[](int64_t index) const {
  const std::optional<double> centre = centre_of(index);
  Taps taps{this, centre.value_or(0), 0, false};
  if (!centre) return taps;
  for_each_weight(*centre, [&](int32_t, double weight) {
    taps.total += weight;
    taps.has_any = true;
  });
  return taps;
}

Tap* AxisFilter::list(int64_t index, Tap* to) const {
  const std::optional<double> centre = centre_of(index);
  if (!centre) return to;
  if (filter_ == ResizePlan::Filter::kNearest) {
    *to = {on_input(*centre), 1, 1};
    return to + 1;
  }
  // The usual case, between two elements, whose weights need no dividing.
  if (filter_ == ResizePlan::Filter::kLinear && stretch_ == 1 && *centre > 0 && *centre < last_) {
    const auto below = static_cast<int32_t>(*centre);
    const double lower = 1 - (*centre - below);
    const double upper = 1 - (below + 1 - *centre);
    if (lower != 0 && upper != 0 && lower + upper == 1) {
      to[0] = {below, static_cast<float>(lower), lower};
      to[1] = {below + 1, static_cast<float>(upper), upper};
      return to + 2;
    }
  }
  Tap* end = to;
  Tap* const limit = to + most_taps();
  double total = 0;
  for_each_weight(*centre, [&](int32_t source, double weight) {
    if (end == limit) return;  // Only weights that are NaN, from the node's cubic_coeff_a, are so many.
    *end++ = {source, 0, weight};
    total += weight;
  });
  for (Tap& tap : std::span(to, end)) {
    tap.exact_weight /= total;
    tap.weight = static_cast<float>(tap.exact_weight);
  }
  return end;
}

TapTable::TapTable(const AxisFilter& filter, int64_t first, int64_t stop, std::byte* memory)
    : first_(first),
      taps_(reinterpret_cast<Tap*>(memory)),
      starts_(reinterpret_cast<int32_t*>(taps_ + (stop - first) * filter.most_taps())),
      picks_(starts_ + (stop - first) + 1) {
  starts_[0] = 0;
  for (int64_t at = 0; at < stop - first; ++at) {
    Tap* const begin = taps_ + starts_[at];
    const Tap* end = filter.list(first + at, begin);
    starts_[at + 1] = static_cast<int32_t>(end - taps_);
    picks_[at] = end > begin ? begin->index : -1;
    lacks_taps_ = lacks_taps_ || end == begin;
  }
}

}  // namespace cuelight::cpu
