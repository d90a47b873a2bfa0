#include "cuelight/runtime/ops/image/roi.h"
#include "cuelight/devices/cpu/kernels/common/stencil.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// One output pixel of RoiAlign or MaxRoiPool. Pairs are a row and a column.
struct Bin {
  int64_t region;
  std::array<int64_t, 2> place, bins, image_size;
  int64_t images, channels;
  float scale;
};

// Calls pool(slice, bin, its channels in the output) for each bin.
template <class T, class Pool>
Kernel over_bins(const Binding& binding, Pool pool) {
  const Shape& input = binding.input(0).shape;
  const Shape& output = binding.output(0).shape;
  const Bin first{.bins = {output[2], output[3]},
                  .image_size = {input[2], input[3]},
                  .images = input[0],
                  .channels = input[1],
                  .scale = binding.attributes().real("spatial_scale", 1)};
  // For a region as large as the image.
  const int64_t samples = std::max<int64_t>(binding.attributes().integer("sampling_ratio", 0), 0);
  const int64_t reads =
      samples > 0 ? samples * samples : ceil_div(input[2], output[2]) * ceil_div(input[3], output[3]);
  return over_range(binding.output(0).size() / first.channels,
                    16 * kElementsPerSlice / (first.channels + 16) / reads,
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      Bin bin = first;
                      for (int64_t index = begin; index < end; ++index) {
                        bin.region = index / bin.bins[1] / bin.bins[0];
                        bin.place = {index / bin.bins[1] % bin.bins[0], index % bin.bins[1]};
                        if (!pool(slice, bin, slice.out<T>(0) + index * bin.channels)) return;
                      }
                    });
}

bool has_image(const Slice& slice, const Bin& bin, double image) {
  if (image >= 0 && image < static_cast<double>(bin.images)) return true;
  slice.fail(fmt::format("region {} is in image {}, but the batch has {}", bin.region, image, bin.images));
  return false;
}

// The samples of a bin along one axis. Its arithmetic is in T, which decides their number.
template <class T>
struct BinSamples {
  BinSamples(const RoiAlignment& alignment, const Bin& bin, const T* corners, size_t axis)
      : size(static_cast<T>(bin.image_size[axis])) {
    const T shift = alignment.is_half_pixel ? T{0.5} : 0;
    const T from = corners[1 - axis] * bin.scale - shift;
    const T extent = corners[3 - axis] * bin.scale - shift - from;
    length = (alignment.is_half_pixel ? extent : larger<T>(extent, 1)) / static_cast<T>(bin.bins[axis]);
    start = from + static_cast<T>(bin.place[axis]) * length;
    count = alignment.samples > 0 ? alignment.samples : std::max(saturated<int32_t>(std::ceil(length)), 0);
  }

  T at(int64_t index) const {
    return start + (static_cast<T>(index) + T{0.5}) * length / static_cast<T>(count);
  }
  // Up to a pixel from the image, a sample takes the border's value. Further out it is 0.
  bool is_near(T coordinate) const { return coordinate >= -1 && coordinate <= size; }

  T size, start, length;
  int64_t count;
};

template <class T>
bool align_bin(const RoiAlignment& alignment, const Slice& slice, const Bin& bin, T* __restrict y) {
  const int64_t image = slice.in<int64_t>(2)[bin.region];
  if (!has_image(slice, bin, static_cast<double>(image))) return false;
  const BinSamples<T> down(alignment, bin, slice.in<T>(1) + 4 * bin.region, 0);
  const BinSamples<T> across(alignment, bin, slice.in<T>(1) + 4 * bin.region, 1);
  if (!std::isfinite(down.start) || !std::isfinite(across.start)) {
    std::fill_n(y, bin.channels, NAN);
    return true;
  }
  // The data sets the number of samples, and so could make a run take for ever.
  constexpr int64_t kMostSamplesOutside = 1024;
  if (down.count > bin.image_size[0] + kMostSamplesOutside ||
      across.count > bin.image_size[1] + kMostSamplesOutside) {
    slice.fail(fmt::format("the bins of region {} are more than {} pixels larger than the image", bin.region,
                           kMostSamplesOutside));
    return false;
  }

  const int64_t samples = down.count * across.count;
  const bool takes_maximum = alignment.takes_maximum && samples > 0;
  std::fill_n(y, bin.channels, takes_maximum ? -INFINITY : 0);
  bool has_zero = false;
  for (int64_t sample = 0; sample < samples; ++sample) {
    stop_point(bin.channels + 16);
    const T row = down.at(sample / across.count);
    const T column = across.at(sample % across.count);
    if (!down.is_near(row) || !across.is_near(column)) {
      has_zero = true;
      continue;
    }
    Stencil stencil(image);
    stencil.place(std::clamp<T>(row, 0, down.size - 1), bin.image_size[0], {});
    stencil.place(std::clamp<T>(column, 0, across.size - 1), bin.image_size[1], {});
    // ONNX's maximum is over the four weighted neighbours, not over their sum.
    has_zero = has_zero || stencil.shares().size() < 4;
    for (const Stencil::Share& share : stencil.shares()) {
      const T* x = slice.in<T>(0) + share.pixel * bin.channels;
      const auto weight = static_cast<T>(share.weight);
      if (takes_maximum) {
        for (int64_t c = 0; c < bin.channels; ++c) y[c] = larger(y[c], weight * x[c]);
      } else {
        for (int64_t c = 0; c < bin.channels; ++c) y[c] += weight * x[c];
      }
    }
  }
  if (takes_maximum && !has_zero) return true;
  const auto divisor = static_cast<T>(std::max<int64_t>(samples, 1));
  for (T& value : std::span(y, bin.channels)) value = takes_maximum ? larger<T>(value, 0) : value / divisor;
  return true;
}

template <class T>
bool pool_bin(const Slice& slice, const Bin& bin, T* __restrict y) {
  const T* region = slice.in<T>(1) + 5 * bin.region;
  if (!has_image(slice, bin, region[0])) return false;
  std::array<int64_t, 2> begin{};
  std::array<int64_t, 2> end{};
  for (const size_t axis : {0, 1}) {
    if (is_nan(region[2 - axis]) || is_nan(region[4 - axis])) {
      std::fill_n(y, bin.channels, NAN);
      return true;
    }
    const int64_t first = saturated<int32_t>(std::round(region[2 - axis] * bin.scale));
    const int64_t last = saturated<int32_t>(std::round(region[4 - axis] * bin.scale));
    const T length = static_cast<T>(std::max<int64_t>(last - first + 1, 1)) / static_cast<T>(bin.bins[axis]);
    const auto on_image = [&](T offset) {
      return std::clamp<int64_t>(first + static_cast<int64_t>(offset), 0, bin.image_size[axis]);
    };
    begin[axis] = on_image(std::floor(static_cast<T>(bin.place[axis]) * length));
    end[axis] = on_image(std::ceil(static_cast<T>(bin.place[axis] + 1) * length));
  }
  std::fill_n(y, bin.channels, begin[0] < end[0] && begin[1] < end[1] ? -INFINITY : 0);
  const int64_t top = static_cast<int64_t>(region[0]) * bin.image_size[0];
  for (int64_t row = top + begin[0]; row < top + end[0]; ++row) {
    stop_point(std::max<int64_t>(end[1] - begin[1], 0) * bin.channels + 1);
    for_each_index(end[1] - begin[1], bin.channels, [&](int64_t column) {
      const T* x = slice.in<T>(0) + (row * bin.image_size[1] + begin[1] + column) * bin.channels;
      for (int64_t c = 0; c < bin.channels; ++c) y[c] = larger(y[c], x[c]);
    });
  }
  return true;
}

Result<Kernel> make_roi_align(const Binding& binding) {
  CUELIGHT_ASSIGN(const RoiAlignment alignment, roi_alignment(binding));
  const auto pool = [alignment](const Slice& slice, const Bin& bin, auto* y) {
    return align_bin(alignment, slice, bin, y);
  };
  return binding.output(0).dtype == DType::kFloat32 ? over_bins<float>(binding, pool)
                                                    : over_bins<double>(binding, pool);
}

Result<Kernel> make_max_roi_pool(const Binding& binding) {
  return binding.output(0).dtype == DType::kFloat32 ? over_bins<float>(binding, pool_bin<float>)
                                                    : over_bins<double>(binding, pool_bin<double>);
}

}  // namespace

void add_roi_kernels(Kernels& kernels) {
  kernels["RoiAlign"] = make_roi_align;
  kernels["MaxRoiPool"] = make_max_roi_pool;
}

}  // namespace cuelight::cpu
