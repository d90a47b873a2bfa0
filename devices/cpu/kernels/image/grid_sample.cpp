#include "cuelight/devices/cpu/kernels/common/stencil.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

// From [-1, 1] to pixels, in the grid's own type, which decides what is a tie.
template <class Real>
double pixel_coordinate(const std::byte* grid, int64_t index, int64_t size, bool aligns_corners) {
  const Real from_start = reinterpret_cast<const Real*>(grid)[index] + 1;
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

Result<Kernel> make_grid_sample(const Binding& binding) {
  CUELIGHT_ASSIGN(const GridSampling sampling, grid_sampling(binding));
  const TensorType& input = binding.input(0);
  const DType dtype = input.dtype;
  const Shape sizes(input.shape.begin() + 2, input.shape.end());
  const int64_t channels = input.shape[1];
  const int64_t points = binding.output(0).size() / channels;
  const int64_t image_points = points / input.shape[0];
  const auto coordinate =
      binding.input(1).dtype == DType::kFloat32 ? pixel_coordinate<float> : pixel_coordinate<double>;
  const WritePixel write = dtype == DType::kFloat32   ? mix_reals<float>
                           : dtype == DType::kFloat64 ? mix_reals<double>
                                                      : mix_integers;
  const size_t pixel_bytes = channels * size_of(dtype);
  return over_range(points, kElementsPerSlice / (channels + 16),
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      const int64_t axes = std::ssize(sizes);
                      for (int64_t point = begin; point < end; ++point) {
                        Stencil stencil(point / image_points);
                        // A point lists its coordinates from the last axis to the first.
                        for (int64_t axis = 0; axis < axes; ++axis) {
                          stencil.place(coordinate(slice.in<std::byte>(1), (point + 1) * axes - 1 - axis,
                                                   sizes[axis], sampling.aligns_corners),
                                        sizes[axis], sampling);
                        }
                        write(stencil, dtype, slice.in<std::byte>(0), channels,
                              slice.out<std::byte>(0) + point * pixel_bytes);
                      }
                    });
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
