#pragma once

#include "cuelight/runtime/ops/common/window.h"

namespace cuelight::cpu {

// The taps of one output pixel's window that fall on the input. Pixels are counted through the whole batch.
class Patch {
 public:
  Patch(const Window& window, int64_t output_pixel) : window_(window) {
    for (size_t axis = Window::kAxes; axis-- > 0; output_pixel /= window.axes[axis].output) {
      move(axis, output_pixel % window.axes[axis].output);
    }
    image_ = output_pixel;
  }

  // Moves on to the next output pixel.
  void advance() {
    for (size_t axis = Window::kAxes; axis-- > 0;) {
      const int64_t next = spans_[axis].position + 1;
      if (next < window_.axes[axis].output) return move(axis, next);
      move(axis, 0);
    }
    ++image_;
  }

  // Whether this pixel and those after it, `count` in all, are in one row and clear of its ends. Then they
  // have the same taps, each a stride further on.
  bool repeats(int64_t count) const {
    const WindowAxis& axis = window_.axes.back();
    const int64_t last = spans_.back().position + count - 1;
    return spans_.back().count == axis.kernel && last < axis.output &&
           axis.start(last) + axis.extent() <= axis.input;
  }
  // The largest such count, or else 1.
  int64_t like_pixels() const {
    const WindowAxis& axis = window_.axes.back();
    if (!repeats(2)) return 1;
    const int64_t position = spans_.back().position;
    return std::min(axis.output - position,
                    (axis.input - axis.extent() - axis.start(position)) / axis.stride + 1);
  }
  // Moves on by that many pixels.
  void advance_over(int64_t count) {
    spans_.back().position += count - 1;
    advance();
  }

  int64_t taps() const { return spans_[0].count * spans_[1].count * spans_[2].count; }
  // Those on the input or its declared padding.
  int64_t padded_taps() const {
    int64_t taps = 1;
    for (size_t index = 0; index < Window::kAxes; ++index) {
      const WindowAxis& axis = window_.axes[index];
      taps *= axis.taps_before(spans_[index].position, axis.input + axis.pad_end);
    }
    return taps;
  }

  // Calls visit(input pixel, tap, count) for each run of taps along the last axis. Always inlined, so that
  // `visit` is compiled for its caller's instruction set.
  template <class Visit>
  [[gnu::always_inline]] void for_each_row(Visit visit) const {
    const auto& [depth, height, width] = window_.axes;
    const auto& [z, y, x] = spans_;
    if (x.count == 0) return;
    for (int64_t plane = 0; plane < z.count; ++plane) {
      const int64_t top = (image_ * depth.input + z.input + plane * depth.dilation) * height.input + y.input;
      const int64_t top_tap = (z.tap + plane) * height.kernel + y.tap;
      for (int64_t row = 0; row < y.count; ++row) {
        visit((top + row * height.dilation) * width.input + x.input, (top_tap + row) * width.kernel + x.tap,
              x.count);
      }
    }
  }
  // Calls visit(input pixel, tap) for each tap.
  template <class Visit>
  void for_each_tap(Visit visit) const {
    for_each_row([&](int64_t pixel, int64_t tap, int64_t count) {
      for (int64_t index = 0; index < count; ++index) visit(pixel + index * step(), tap + index);
    });
  }
  // Input pixels from one tap of a run to the next, and from one pixel that repeats to the next. Where there
  // is no next, the limit keeps products with them from overflowing.
  int64_t step() const { return std::min(window_.axes[2].dilation, window_.axes[2].input); }
  int64_t stride() const { return std::min(window_.axes[2].stride, window_.axes[2].input); }

 private:
  struct Span {
    int64_t position;  // In the output.
    int64_t tap;       // The first that is on the input,
    int64_t input;     // and where.
    int64_t count;
  };

  void move(size_t index, int64_t position) {
    const WindowAxis& axis = window_.axes[index];
    const int64_t tap = axis.taps_before(position, 0);
    spans_[index] = {position, tap, axis.start(position) + tap * axis.dilation,
                     axis.taps_before(position, axis.input) - tap};
  }

  const Window& window_;
  int64_t image_;
  std::array<Span, Window::kAxes> spans_{};
};

// Calls body(patch, first, count) for runs of `count` output pixels that have the same taps.
template <class Body>
void for_each_like_run(const Window& window, int64_t begin, int64_t end, Body body) {
  Patch patch(window, begin);
  for (int64_t pixel = begin; pixel < end;) {
    const int64_t count = std::min(patch.like_pixels(), end - pixel);
    body(patch, pixel, count);
    patch.advance_over(count);
    pixel += count;
  }
}

}  // namespace cuelight::cpu
