#include <cmath>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"
#include "cuelight/devices/cpu/kernels/normalization/channel_affine.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/normalization/channel_affine.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/channels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

void scale_pixels(const float* x, float* y, int64_t pixels, int64_t channels, const float* scale,
                  const float* shift) {
  for (; pixels > 0; --pixels, x += channels, y += channels) {
    over_channels<1>(channels, [&]<int>(auto tag, int64_t at) HWY_ATTR {
      hn::StoreU(hn::MulAdd(hn::LoadU(tag, x + at), hn::LoadU(tag, scale + at), hn::LoadU(tag, shift + at)),
                 tag, y + at);
    });
  }
}

// Subtracting the mean first keeps the digits of values that lie close to it.
void scale_plane(const float* x, float* y, int64_t count, float mean, float scale, float shift) {
  over_channels<1>(count, [&]<int>(auto tag, int64_t at) HWY_ATTR {
    const auto centred = hn::Sub(hn::LoadU(tag, x + at), hn::Set(tag, mean));
    hn::StoreU(hn::MulAdd(centred, hn::Set(tag, scale), hn::Set(tag, shift)), tag, y + at);
  });
}

// The same sum as scale_plane's, so that the layout does not change a bit.
void normalize_pixels(const float* x, float* y, int64_t pixels, int64_t channels, const float* mean,
                      const float* scale, const float* shift) {
  for (; pixels > 0; --pixels, x += channels, y += channels) {
    over_channels<1>(channels, [&]<int>(auto tag, int64_t at) HWY_ATTR {
      const auto centred = hn::Sub(hn::LoadU(tag, x + at), hn::LoadU(tag, mean + at));
      hn::StoreU(hn::MulAdd(centred, hn::LoadU(tag, scale + at), hn::LoadU(tag, shift + at)), tag, y + at);
    });
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {
namespace {

HWY_EXPORT(scale_pixels);
HWY_EXPORT(scale_plane);
HWY_EXPORT(normalize_pixels);

struct Affine {
  float mean, scale, shift;
};

int64_t channels_of(const TensorType& type) { return type.rank() > 1 ? type.shape[1] : 1; }
int64_t pixels_of(const TensorType& type) { return type.size() / type.shape[0] / channels_of(type); }

void activate(const Activation& activation, float* values, int64_t count) {
  if (activation.kind == Activation::Kind::kNone) return;
  apply_epilogue({.activation = activation}, {values, count}, {values, count}, 1, count);
}

// For channels-last. Calls body(slice, first element, pixels, first channel, channels) for whole pixels, or
// for a part of one that is more than a slice.
template <class Body>
Kernel over_pixels(const TensorType& type, Body body) {
  const int64_t channels = channels_of(type);
  const int64_t pixels = type.size() / channels;
  if (channels <= kElementsPerSlice) {
    return over_range(pixels, kElementsPerSlice / channels,
                      [=](const Slice& slice, int64_t begin, int64_t end) {
                        body(slice, begin * channels, end - begin, 0, channels);
                      });
  }
  const int64_t parts = ceil_div(channels, kElementsPerSlice);
  return {.slices = pixels * parts, .run = [=](const Slice& slice) {
            const int64_t first = slice.index % parts * kElementsPerSlice;
            body(slice, slice.index / parts * channels + first, 1, first,
                 std::min(kElementsPerSlice, channels - first));
          }};
}

// For ONNX's layout, with affine_of(slice, channel).
template <class AffineOf>
Kernel over_planes(const TensorType& type, Activation activation, AffineOf affine_of) {
  const int64_t channels = channels_of(type);
  const int64_t pixels = pixels_of(type);
  return over_range(type.size(), kElementsPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
    for (int64_t at = begin, plane = begin / pixels; at < end; at = ++plane * pixels) {
      const auto [mean, scale, shift] = affine_of(slice, plane % channels);
      const int64_t count = std::min(end, (plane + 1) * pixels) - at;
      HWY_DYNAMIC_DISPATCH(scale_plane)
      (slice.in<float>(0) + at, slice.out<float>(0) + at, count, mean, scale, shift);
    }
    activate(activation, slice.out<float>(0) + begin, end - begin);
  });
}

}  // namespace

Result<Kernel> make_batch_normalization(const Binding& binding) {
  const float epsilon = binding.attributes().real("epsilon", 1e-5F);
  const auto affine_of = [=](const Slice& slice, int64_t channel) {
    const auto input = [&](size_t index) { return slice.in<float>(index)[channel]; };
    return Affine{.mean = input(3), .scale = input(1) / std::sqrt(input(4) + epsilon), .shift = input(2)};
  };
  const TensorType& type = binding.input(0);
  if (binding.layout() == Layout::kPlain) return over_planes(type, {}, affine_of);

  const auto body = [=](const Slice& slice, int64_t at, int64_t pixels, int64_t first, int64_t channels) {
    auto* scales = reinterpret_cast<float*>(slice.scratch);
    for (int64_t channel = 0; channel < channels; ++channel)
      scales[channel] = affine_of(slice, first + channel).scale;
    HWY_DYNAMIC_DISPATCH(normalize_pixels)
    (slice.in<float>(0) + at, slice.out<float>(0) + at, pixels, channels, slice.in<float>(3) + first, scales,
     slice.in<float>(2) + first);
  };
  return over_pixels(type, body).with_scratch(std::min(channels_of(type), kElementsPerSlice) * sizeof(float));
}

namespace {

Result<Kernel> make_channel_affine(const Binding& binding) {
  const Activation activation = binding.form<ChannelAffineForm>().activation;
  const TensorType& type = binding.input(0);
  const int64_t channels = channels_of(type);
  if (channels == 1 || (binding.layout() == Layout::kPlain && pixels_of(type) > 1)) {
    return over_planes(type, activation, [](const Slice& slice, int64_t channel) {
      return Affine{.mean = 0, .scale = slice.in<float>(1)[channel], .shift = slice.in<float>(2)[channel]};
    });
  }
  return over_pixels(type, [=](const Slice& slice, int64_t at, int64_t pixels, int64_t first, int64_t count) {
    float* y = slice.out<float>(0) + at;
    HWY_DYNAMIC_DISPATCH(scale_pixels)
    (slice.in<float>(0) + at, y, pixels, count, slice.in<float>(1) + first, slice.in<float>(2) + first);
    activate(activation, y, pixels * count);
  });
}

}  // namespace

void add_channel_affine_kernels(Kernels& kernels) { kernels[ChannelAffineForm::kName] = make_channel_affine; }

}  // namespace cuelight::cpu
#endif
