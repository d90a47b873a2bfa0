#include <cmath>

#include "cuelight/devices/cpu/kernels/families.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/normalization/lrn.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/channels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

void square_channels(const float* x, int64_t channels, float* squares) {
  over_channels<1>(channels, [&]<int>(auto tag, int64_t at) HWY_ATTR {
    const auto value = hn::LoadU(tag, x + at);
    hn::StoreU(hn::Mul(value, value), tag, squares + at);
  });
}

// Some channels of one pixel. `squares` begins `before` channels earlier, and ends `after` later.
void normalize_channels(const float* x, float* y, int64_t channels, const float* squares, int64_t before,
                        int64_t after, float bias, float factor, float beta) {
  const bool by_roots = beta == 0.75F;  // The default, and what the published models use.
  over_channels<1>(channels, [&]<int>(auto tag, int64_t at) HWY_ATTR {
    auto sum = hn::Zero(tag);
    for (int64_t near = 0; near <= before + after; ++near)
      sum = hn::Add(sum, hn::LoadU(tag, squares + at + near));
    auto result = hn::MulAdd(sum, hn::Set(tag, factor), hn::Set(tag, bias));
    if (by_roots) {
      const auto root = hn::Sqrt(result);
      result = hn::Div(hn::LoadU(tag, x + at), hn::Mul(root, hn::Sqrt(root)));
    }
    hn::StoreU(result, tag, y + at);
  });
  if (by_roots) return;
  for (int64_t channel = 0; channel < channels; ++channel)
    y[channel] = x[channel] / std::pow(y[channel], beta);
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(square_channels);
HWY_EXPORT(normalize_channels);

namespace {

Result<Kernel> make_lrn(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const int64_t size = attributes.integer("size", 1);
  const float bias = attributes.real("bias", 1);
  const float alpha = attributes.real("alpha", 1e-4F);
  const float factor = alpha / static_cast<float>(size);
  const float beta = attributes.real("beta", 0.75F);
  const int64_t channels = binding.input(0).shape[1];
  const int64_t before = std::min((size - 1) / 2, channels - 1);
  const int64_t after = std::min(size / 2, channels - 1);

  if (binding.input(0).dtype == DType::kFloat64) {
    return over_range(binding.input(0).size(), kElementsPerSlice / (1 + before + after),
                      [=](const Slice& slice, int64_t begin, int64_t end) {
                        const double* x = slice.in<double>(0);
                        for (int64_t index = begin; index < end; ++index) {
                          const int64_t channel = index % channels;
                          double sum = 0;
                          for (int64_t near = -std::min(before, channel);
                               near <= std::min(after, channels - 1 - channel); ++near)
                            sum += x[index + near] * x[index + near];
                          slice.out<double>(0)[index] =
                              x[index] /
                              std::pow(bias + alpha * sum / static_cast<double>(size), double{beta});
                        }
                      });
  }

  const auto run = [=](const Slice& slice, int64_t begin, int64_t end) {
    auto* squares = reinterpret_cast<float*>(slice.scratch);
    std::fill_n(squares, before, 0.0F);
    std::fill_n(squares + before + channels, after, 0.0F);
    for (int64_t at = begin * channels; at < end * channels; at += channels) {
      const float* x = slice.in<float>(0) + at;
      float* y = slice.out<float>(0) + at;
      for_each_chunk(channels, [&](int64_t first, int64_t stop) {
        HWY_DYNAMIC_DISPATCH(square_channels)(x + first, stop - first, squares + before + first);
      });
      for_each_chunk(channels, [&](int64_t first, int64_t stop) {
        HWY_DYNAMIC_DISPATCH(normalize_channels)
        (x + first, y + first, stop - first, squares + first, before, after, bias, factor, beta);
      });
    }
  };
  const int64_t pixel_work = channels * (1 + (before + after) / 16);
  return over_range(binding.input(0).size() / channels, kElementsPerSlice / pixel_work, run)
      .with_scratch((before + channels + after) * sizeof(float));
}

}  // namespace

void add_lrn_kernels(Kernels& kernels) { kernels["LRN"] = make_lrn; }

}  // namespace cuelight::cpu
#endif
