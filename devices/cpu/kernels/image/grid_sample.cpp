#include "cuelight/devices/cpu/kernels/common/stencil.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

// From [-1, 1] to pixels, in the grid's own type, which decides what is a tie.
template <class Real>
double pixel_coordinate(Real place, int64_t size, bool aligns_corners) {
  const Real from_start = place + 1;
  return aligns_corners ? from_start / 2 * static_cast<Real>(size - 1)
                        : (from_start * static_cast<Real>(size) - 1) / 2;
}

// Writes one output pixel.
using WritePixel = void (*)(const Stencil&, DType, const std::byte* x, int64_t channels, std::byte* y);

template <class Real>
void mix_reals(const Stencil& stencil, DType, const std::byte* x, int64_t channels, std::byte* y) {
  for_each_chunk(channels, [&](int64_t first, int64_t stop) {
    stencil.mix(reinterpret_cast<const Real*>(x) + first, channels, stop - first,
                reinterpret_cast<Real*>(y) + first);
  });
}

// The mix is truncated, and saturates.
void mix_integers(const Stencil& stencil, DType dtype, const std::byte* x, int64_t channels, std::byte* y) {
  const size_t width = size_of(dtype);
  if (stencil.shares().size() == 1 && stencil.shares()[0].weight == 1) {
    copy_in_chunks(y, x + stencil.shares()[0].pixel * channels * width, channels * width);
    return;
  }
  for_each_index(channels, [&](int64_t channel) {
    double sum = 0;
    for (const auto& [pixel, weight] : stencil.shares()) {
      double value = 0;
      read_doubles(dtype, x + (pixel * channels + channel) * width, &value, 1);
      sum += weight * value;
    }
    // Weights that sum to a hair under 1 must not take a flat image down by a whole step.
    sum = std::isnan(sum) ? 0 : sum * (1 + 0x1p-46);
    narrower<double>(dtype)(&sum, y + channel * width, 1);
  });
}

// The two pixels around a coordinate that is no NaN, for padding with zeros or the border.
std::array<Stencil::Share, 2> pixels_around(double coordinate, int64_t size, bool pads_with_zeros) {
  const double margin = pads_with_zeros ? 1 : 0;
  coordinate = std::min(std::max(coordinate, -margin), static_cast<double>(size - 1) + margin);
  const int64_t below = static_cast<int64_t>(coordinate + 1) - 1;
  const double upper = coordinate - static_cast<double>(below);
  return {{{below, 1 - upper}, {below + 1, upper}}};
}

constexpr int64_t kWarpedChannels = 4;

// The usual warp of an image: what a Stencil gives for mode linear and a few channels, but with no branch on
// where the point is, as that would cost more than the mix.
[[gnu::always_inline]] inline void warp_pixel(const float* image, const std::array<int64_t, 2>& sizes,
                                              int64_t channels, const std::array<double, 2>& point,
                                              bool pads_with_zeros, float* y) {
  static constexpr std::array<float, kWarpedChannels> kZeros{};
  std::array<const float*, 4> pixels;
  std::array<float, 4> weights;
  const auto rows = pixels_around(point[0], sizes[0], pads_with_zeros);
  const auto columns = pixels_around(point[1], sizes[1], pads_with_zeros);
  for (size_t tap = 0; tap < pixels.size(); ++tap) {
    const Stencil::Share row = rows[tap / 2];
    const Stencil::Share column = columns[tap % 2];
    weights[tap] = static_cast<float>(row.weight * column.weight);
    const bool has_row = static_cast<uint64_t>(row.pixel) < static_cast<uint64_t>(sizes[0]);
    const bool has_column = static_cast<uint64_t>(column.pixel) < static_cast<uint64_t>(sizes[1]);
    const bool has_weight = weights[tap] > 0;  // One of 0 would still spread an infinity as NaN.
    const bool is_read = has_row & has_column & has_weight;
    const std::array<const float*, 2> starts = {kZeros.data(), image};
    pixels[tap] = starts[is_read] + ((row.pixel * sizes[1] + column.pixel) * channels & -int64_t{is_read});
  }
  for (int64_t channel = 0; channel < std::min(channels, kWarpedChannels); ++channel) {
    float sum = 0;
    for (size_t tap = 0; tap < pixels.size(); ++tap) sum += weights[tap] * pixels[tap][channel];
    y[channel] = sum;
  }
}

Kernel warp_kernel(const Binding& binding, const GridSampling& sampling) {
  const Shape& shape = binding.input(0).shape;
  const std::array sizes = {shape[2], shape[3]};
  const int64_t channels = shape[1];
  const int64_t points = binding.output(0).size() / channels;
  const int64_t image_points = points / shape[0];
  const bool pads_with_zeros = sampling.padding == GridSampling::Padding::kZeros;
  return over_range(points, kElementsPerSlice / 8, [=](const Slice& slice, int64_t begin, int64_t end) {
    for_each_row_part(begin, end, image_points, [&](int64_t image, int64_t first, int64_t stop) {
      const float* x = slice.in<float>(0) + image * sizes[0] * sizes[1] * channels;
      const float* grid = slice.in<float>(1) + image * image_points * 2;
      float* y = slice.out<float>(0) + image * image_points * channels;
      for (int64_t at = first; at < stop; ++at) {
        const std::array point = {pixel_coordinate(grid[2 * at + 1], sizes[0], sampling.aligns_corners),
                                  pixel_coordinate(grid[2 * at], sizes[1], sampling.aligns_corners)};
        if (std::isunordered(point[0], point[1])) [[unlikely]] {
          Stencil stencil(0);
          for (size_t axis = 0; axis < point.size(); ++axis)
            stencil.place(point[axis], sizes[axis], sampling);
          stencil.mix(x, channels, channels, y + at * channels);
        } else {
          warp_pixel(x, sizes, channels, point, pads_with_zeros, y + at * channels);
        }
      }
    });
  });
}

// `Real` is the grid's type.
template <class Real, WritePixel kWrite>
Kernel grid_sample_kernel(const Binding& binding, const GridSampling& sampling) {
  const TensorType& input = binding.input(0);
  const DType dtype = input.dtype;
  const Shape sizes(input.shape.begin() + 2, input.shape.end());
  const int64_t channels = input.shape[1];
  const int64_t points = binding.output(0).size() / channels;
  const int64_t image_points = points / input.shape[0];
  const size_t pixel_bytes = channels * size_of(dtype);
  return over_range(points, kElementsPerSlice / (channels + 16),
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      const int64_t axes = std::ssize(sizes);
                      const Real* grid = slice.in<Real>(1);
                      const std::byte* x = slice.in<std::byte>(0);
                      std::byte* y = slice.out<std::byte>(0);
                      for (int64_t point = begin, image = begin / image_points; point < end; ++point) {
                        if (point == (image + 1) * image_points) ++image;
                        Stencil stencil(image);
                        // A point lists its coordinates from the last axis to the first.
                        for (int64_t axis = 0; axis < axes; ++axis) {
                          const Real place = grid[(point + 1) * axes - 1 - axis];
                          stencil.place(pixel_coordinate(place, sizes[axis], sampling.aligns_corners),
                                        sizes[axis], sampling);
                        }
                        kWrite(stencil, dtype, x, channels, y + point * pixel_bytes);
                      }
                    });
}

Result<Kernel> make_grid_sample(const Binding& binding) {
  CUELIGHT_ASSIGN(const GridSampling sampling, grid_sampling(binding));
  const TensorType& input = binding.input(0);
  if (input.dtype == DType::kFloat32 && binding.input(1).dtype == DType::kFloat32 && input.rank() == 4 &&
      input.shape[1] <= kWarpedChannels && sampling.filter == GridSampling::Filter::kLinear &&
      sampling.padding != GridSampling::Padding::kReflection)
    return warp_kernel(binding, sampling);
  const auto with_grid = [&]<class Real>(Real) {
    const DType dtype = input.dtype;
    if (dtype == DType::kFloat32) return grid_sample_kernel<Real, mix_reals<float>>(binding, sampling);
    if (dtype == DType::kFloat64) return grid_sample_kernel<Real, mix_reals<double>>(binding, sampling);
    return grid_sample_kernel<Real, mix_integers>(binding, sampling);
  };
  return binding.input(1).dtype == DType::kFloat32 ? with_grid(float{}) : with_grid(double{});
}

template <class T>
Kernel affine_grid_kernel(const Binding& binding) {
  const Shape shape = binding.output(0).shape;
  const int64_t axes = shape.back();
  const int64_t inset = binding.attributes().integer("align_corners", 0) != 0 ? 1 : 0;
  const int64_t width = shape[axes];
  const auto coordinate = [inset](int64_t index, int64_t size) {
    return static_cast<double>(2 * index + 1 - size) /
           static_cast<double>(std::max<int64_t>(size - inset, 1));
  };
  return over_range(binding.output(0).size() / axes, kElementsPerSlice / 4,
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      WideChunk<double> xs;
                      std::pair<int64_t, int64_t>
                          listed;  // The columns in `xs`, which most rows share with the one before.
                      for_each_row_part(begin, end, width, [&](int64_t row, int64_t first, int64_t stop) {
                        std::array<double, 4> place = {0, 1, 1, 1};  // x, y, perhaps z, and 1.
                        int64_t image = row;
                        for (int64_t axis = 1; axis < axes; image /= shape[axes - axis++])
                          place[axis] = coordinate(image % shape[axes - axis], shape[axes - axis]);
                        for (int64_t left = first; left < stop; left += kWideChunk) {
                          const int64_t count = std::min(kWideChunk, stop - left);
                          if (std::exchange(listed, {left, count}) != std::pair(left, count)) {
                            for (int64_t at = 0; at < count; ++at) xs[at] = coordinate(left + at, width);
                          }
                          for (int64_t axis = 0; axis < axes; ++axis) {
                            const T* theta = slice.in<T>(0) + (image * axes + axis) * (axes + 1);
                            const double slope = theta[0];
                            double offset = 0;
                            for (int64_t column = 1; column <= axes; ++column)
                              offset += theta[column] * place[column];
                            T* y = slice.out<T>(0) + (row * width + left) * axes + axis;
                            for (int64_t at = 0; at < count; ++at)
                              y[at * axes] = static_cast<T>(slope * xs[at] + offset);
                          }
                        }
                      });
                    });
}

Result<Kernel> make_affine_grid(const Binding& binding) {
  return binding.output(0).dtype == DType::kFloat32 ? affine_grid_kernel<float>(binding)
                                                    : affine_grid_kernel<double>(binding);
}

}  // namespace

void add_grid_sample_kernels(Kernels& kernels) {
  kernels["GridSample"] = make_grid_sample;
  kernels["AffineGrid"] = make_affine_grid;
}

}  // namespace cuelight::cpu
