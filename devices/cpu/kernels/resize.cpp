#include "cuelight/runtime/ops/resize.h"

#include <bit>
#include <cstring>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/numbers.h"
#include "cuelight/devices/cpu/kernels/sampling/stencil.h"
#include "cuelight/devices/cpu/kernels/strided.h"

namespace cuelight::cpu {
namespace {

// Where the output's `index` lies in the input.
double source_coordinate(ResizePlan::Coordinates coordinates, const ResizedAxis& axis, int64_t index) {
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

double filter_weight(const ResizePlan& plan, double distance) {
  if (plan.filter == ResizePlan::Filter::kLinear) return std::max(1 - distance, 0.0);
  return cubic_weight(plan.cubic_a, distance);
}

struct Tap {
  int32_t index;
  float weight;
  double exact_weight;  // For other types than float32.
};

// For each index of one output axis, the input's indices that it is mixed from. One that lies outside a crop
// has none.
class AxisTaps {
 public:
  AxisTaps(const ResizePlan& plan, const ResizedAxis& axis) : last_(static_cast<double>(axis.in - 1)) {
    const bool crops = plan.coordinates == ResizePlan::Coordinates::kTfCropAndResize;
    for (int64_t index = 0; index < axis.out; ++index) {
      const double x = source_coordinate(plan.coordinates, axis, index);
      if (!crops || (x >= 0 && x <= last_)) {
        plan.filter == ResizePlan::Filter::kNearest ? add(nearest(plan.rounding, axis, x), 1)
                                                    : add_window(plan, axis, x);
      }
      picks_.push_back(taps_.size() > starts_.back() ? taps_.back().index : -1);
      starts_.push_back(static_cast<uint32_t>(taps_.size()));
    }
  }

  int64_t size() const { return std::ssize(starts_) - 1; }
  int64_t taps_per_index() const { return std::max<int64_t>(std::ssize(taps_) / size(), 1); }
  std::span<const Tap> operator[](int64_t index) const {
    return {taps_.data() + starts_[index], taps_.data() + starts_[index + 1]};
  }
  // For mode nearest: each index's one source, or -1.
  std::span<const int32_t> picks() const { return picks_; }

 private:
  void add(double index, double weight) {
    taps_.push_back(
        {static_cast<int32_t>(std::clamp(index, 0.0, last_)), static_cast<float>(weight), weight});
  }

  void add_window(const ResizePlan& plan, const ResizedAxis& axis, double x) {
    const double stretch = plan.antialias ? std::max(axis.denominator / axis.numerator, 1.0) : 1;
    const double reach = stretch * (plan.filter == ResizePlan::Filter::kLinear ? 1 : 2);
    double total = 0;
    for (int64_t whole = std::llround(x - reach); whole <= std::llround(x + reach); ++whole) {
      const auto index = static_cast<double>(whole);
      const double weight = filter_weight(plan, std::abs(index - x) / stretch);
      // A weight of 0 would still spread an infinity as NaN.
      if (weight == 0 || (plan.exclude_outside && (index < 0 || index > last_))) continue;
      add(index, weight);
      total += weight;
    }
    for (Tap& tap : std::span(taps_).subspan(starts_.back())) {
      tap.exact_weight /= total;
      tap.weight = static_cast<float>(tap.exact_weight);
    }
  }

  double last_;
  std::vector<Tap> taps_;
  std::vector<uint32_t> starts_{0};
  std::vector<int32_t> picks_;
};

// The columns [first, stop) of one output row.
struct OutputRow {
  std::byte* out;  // Column 0.
  int64_t first;
  int64_t stop;
  std::array<const Tap*, kMaxRank> taps;  // For each outer axis.
  std::array<size_t, kMaxRank> tap_counts;
};

struct Resampler {
  std::vector<AxisTaps> axes;
  Shape strides;  // The input's, in bytes.
  DType dtype;
  ElementBytes extrapolation;
  RowFunction copy;
  void (Resampler::*write_row)(const std::byte*, const OutputRow&) const;

  template <class T>
  void pick_row(const std::byte* in, const OutputRow& row) const {
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis) in += row.taps[axis]->index * strides[axis];
    // Copies that the stores cannot change, so that they stay in registers.
    const std::span<const int32_t> picks = axes.back().picks().first(row.stop);
    std::byte* out = row.out;
    for (int64_t column = row.first; column < std::ssize(picks); ++column) {
      const int32_t pick = picks[column];
      std::memcpy(out + column * sizeof(T), pick < 0 ? extrapolation.bytes.data() : in + pick * sizeof(T),
                  sizeof(T));
    }
  }

  // Adds each input row that the axes from `axis` on lead to.
  void add_rows(const std::byte* in, const OutputRow& row, size_t axis, float weight) const {
    if (axis + 1 < axes.size()) {
      for (const Tap tap : std::span(row.taps[axis], row.tap_counts[axis])) {
        add_rows(in + tap.index * strides[axis], row, axis + 1, weight * tap.weight);
      }
      return;
    }
    auto* out = reinterpret_cast<float*>(row.out);
    for (int64_t column = row.first; column < row.stop; ++column) {
      float sum = 0;
      for (const Tap tap : axes.back()[column])
        sum += tap.weight * reinterpret_cast<const float*>(in)[tap.index];
      out[column] += weight * sum;
    }
  }

  void mix_row(const std::byte* in, const OutputRow& row) const {
    auto* out = reinterpret_cast<float*>(row.out);
    const auto outside = std::bit_cast<std::array<float, 2>>(extrapolation)[0];
    for (int64_t column = row.first; column < row.stop; ++column) {
      out[column] = axes.back()[column].empty() ? outside : 0;
    }
    add_rows(in, row, 0, 1);
  }

  double mix_from(const std::byte* in, const OutputRow& row, size_t axis, int64_t column) const {
    double sum = 0;
    if (axis == axes.size()) {
      read_doubles(dtype, in, &sum, 1);
      return sum;
    }
    for (const Tap& tap :
         axis + 1 < axes.size() ? std::span(row.taps[axis], row.tap_counts[axis]) : axes.back()[column]) {
      sum += tap.exact_weight * mix_from(in + tap.index * strides[axis], row, axis + 1, column);
    }
    return sum;
  }

  // For float64, and for integers, which are rounded to the nearest and saturate.
  void mix_wide_row(const std::byte* in, const OutputRow& row) const {
    const ConvertRun narrow = narrower<double>(dtype);
    for (int64_t column = row.first; column < row.stop; ++column) {
      std::byte* out = row.out + column * strides.back();
      double mix = mix_from(in, row, 0, column);
      if (!is_floating(dtype)) mix = std::rint(mix);
      narrow(&mix, out, 1);
      if (axes.back()[column].empty()) fill_row(copy, out, extrapolation.bytes.data(), 1);
    }
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const int64_t width = strides.back();
    for_each_row_part(begin, end, axes.back().size(), [&](int64_t index, int64_t first, int64_t stop) {
      OutputRow row;
      row.out = slice.out<std::byte>(0) + index * axes.back().size() * width;
      row.first = first;
      row.stop = stop;
      for (size_t axis = axes.size() - 1; axis-- > 0; index /= axes[axis].size()) {
        const std::span<const Tap> taps = axes[axis][index % axes[axis].size()];
        if (taps.empty())
          return fill_row(copy, row.out + first * width, extrapolation.bytes.data(), stop - first);
        row.taps[axis] = taps.data();
        row.tap_counts[axis] = taps.size();
      }
      (this->*write_row)(slice.in<std::byte>(0), row);
    });
  }
};

Result<Kernel> make_resize(const Binding& binding) {
  CUELIGHT_ASSIGN(const ResizePlan plan, resize_plan(binding));
  const DType dtype = binding.input(0).dtype;
  Resampler resampler{.strides = byte_strides(binding.input(0)),
                      .dtype = dtype,
                      .extrapolation = element_of(dtype, plan.extrapolation),
                      .copy = copy_row(dtype),
                      .write_row = dtype == DType::kFloat32 ? &Resampler::mix_row : &Resampler::mix_wide_row};
  if (plan.filter == ResizePlan::Filter::kNearest) {
    resampler.write_row = visit_width(dtype, []<class T>(T) { return &Resampler::pick_row<T>; });
  }
  int64_t grain = kElementsPerSlice;
  for (const ResizedAxis& axis : plan.axes) grain /= resampler.axes.emplace_back(plan, axis).taps_per_index();
  return over_range(binding.output(0).size(), grain, std::move(resampler));
}

}  // namespace

void add_resize_kernels(Kernels& kernels) {
  kernels.insert({{"Resize", make_resize}, {"Upsample", make_resize}});
}

}  // namespace cuelight::cpu
