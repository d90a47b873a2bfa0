#include "cuelight/devices/cpu/kernels/convolution/window_lines.h"

#include <cstring>
#include <numeric>

#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/devices/cpu/stop.h"

// A plane holds, for one line of the kernel or for one tap, what all of the block's pixels read there.

namespace cuelight::cpu {

WindowLines::WindowLines(const Convolution& conv, int64_t most_pixels, int64_t groups)
    : conv_(conv), most_pixels_(most_pixels), channels_(groups * conv.channels) {
  const WindowAxis& across = conv.window.axes.back();
  const int64_t run = std::min(most_pixels, across.output);
  is_shared_ = (run - 1) * across.stride + across.extent() <= run * across.kernel;
  // Pixels that are a large power of two apart would compete for the same cache sets.
  pitch_ = channels_ % 128 == 0 ? in_odd_lines(channels_) : channels_;
  planes_ = conv.window.taps() / (is_shared_ ? across.kernel : 1);

  const int64_t output_lines = ceil_div(most_pixels - 1, across.output) + 1;
  const int64_t step = std::min(across.stride, across.kernel);  // It is no larger where a run has two pixels.
  const int64_t copied =
      is_shared_ ? most_pixels * step + output_lines * (across.extent() - step) : most_pixels;
  plane_floats_ = in_odd_lines(copied * pitch_);
}

size_t WindowLines::scratch_bytes() const {
  return planes_ * plane_floats_ * sizeof(float) +
         whole_lines(most_pixels_ + conv_.depth()) * sizeof(int64_t);
}

IndexedMatrix WindowLines::gather(const float* x, int64_t first_pixel, int64_t pixels,
                                  std::byte* scratch) const {
  auto* const copy = reinterpret_cast<float*>(scratch);
  auto* const rows = reinterpret_cast<int64_t*>(copy + planes_ * plane_floats_);
  index_taps(rows + most_pixels_);

  const WindowAxis& across = conv_.window.axes.back();
  const int64_t tap_lines = conv_.window.taps() / across.kernel;
  const int64_t step = is_shared_ ? across.stride : 1;
  int64_t output_line = first_pixel / across.output;
  int64_t column = first_pixel % across.output;
  for (int64_t row = 0, at = 0; row < pixels; ++output_line, column = 0) {
    const int64_t count = std::min(pixels - row, across.output - column);
    const int64_t copied = is_shared_ ? (count - 1) * step + across.extent() : count;
    float* to = copy + at * pitch_;
    for (int64_t tap_line = 0; tap_line < tap_lines; ++tap_line) {
      const float* const line = input_line(x, output_line, tap_line);
      for (int64_t tap = 0; tap < (is_shared_ ? 1 : across.kernel); ++tap, to += plane_floats_)
        copy_pixels(line, across.start(column) + tap * across.dilation, is_shared_ ? 1 : across.stride,
                    copied, to);
    }
    for (int64_t index = 0; index < count; ++index) rows[row++] = (at + index * step) * pitch_;
    at += copied;
    stop_point_after_multiply_adds(planes_ * copied * pitch_);
  }
  return {copy, rows, rows + most_pixels_};
}

void WindowLines::index_taps(int64_t* columns) const {
  const WindowAxis& across = conv_.window.axes.back();
  const int64_t taps_per_plane = is_shared_ ? across.kernel : 1;
  const int64_t channels = conv_.channels;
  for (int64_t plane = 0; plane < planes_; ++plane) {
    for (int64_t tap = 0; tap < taps_per_plane; ++tap, columns += channels)
      std::iota(columns, columns + channels, plane * plane_floats_ + tap * across.dilation * pitch_);
  }
}

const float* WindowLines::input_line(const float* x, int64_t output_line, int64_t tap_line) const {
  const auto& [deep, down, across] = conv_.window.axes;
  const int64_t output_plane = output_line / down.output;
  const int64_t z = deep.start(output_plane % deep.output) + tap_line / down.kernel * deep.dilation;
  const int64_t y = down.start(output_line % down.output) + tap_line % down.kernel * down.dilation;
  if (z < 0 || z >= deep.input || y < 0 || y >= down.input) return nullptr;
  return x + ((output_plane / deep.output * deep.input + z) * down.input + y) * across.input *
                 conv_.all_channels();
}

void WindowLines::copy_pixels(const float* line, int64_t first, int64_t step, int64_t count,
                              float* to) const {
  const auto before = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position - first, 0);
    return std::min(count, step == 1 ? distance : ceil_div(distance, step));
  };
  const int64_t begin = line ? before(0) : count;
  const int64_t end = line ? before(conv_.window.axes.back().input) : count;
  std::fill(to, to + begin * pitch_, 0.0F);
  std::fill(to + end * pitch_, to + count * pitch_, 0.0F);
  const int64_t source_pitch = conv_.all_channels();
  const int64_t run = step == 1 && channels_ == source_pitch && pitch_ == source_pitch ? end - begin : 1;
  for (int64_t index = begin; index < end; index += run)
    std::memcpy(to + index * pitch_, line + (first + index * step) * source_pitch,
                run * channels_ * sizeof(float));
}

}  // namespace cuelight::cpu
