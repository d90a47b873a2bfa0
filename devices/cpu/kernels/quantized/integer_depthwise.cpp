#include "cuelight/devices/cpu/kernels/quantized/integer_depthwise.h"

#include "cuelight/devices/cpu/kernels/common/patch.h"
#include "cuelight/devices/cpu/kernels/quantized/channel_taps.h"

namespace cuelight::cpu {
namespace {

class IntegerDepthwise {
 public:
  IntegerDepthwise(const Binding& binding, const IntegerProduct& product, const Window& window)
      : product_(product),
        window_(window),
        chunks_(channel_chunks(product.columns, product.has_centred_b)),
        padded_(chunks_.padded_channels()),
        element_bytes_(bits_of(binding.output(0).dtype) / 8) {}

  Status pack_constant(const Binding& binding) {
    const IntegerProduct& p = product_;
    const Tensor* weights = binding.constant(p.at.b);
    const Tensor* zeros = p.b_zero.input ? binding.constant(p.at.b_zero) : nullptr;
    if (!weights || (p.b_zero.input && !zeros)) return {};
    const auto fill = [&](std::byte* to) {
      arrange(weights->values<uint8_t>().data(), zeros ? zeros->values<uint8_t>().data() : nullptr,
              reinterpret_cast<int32_t*>(to));
    };
    const std::string recipe = fmt::format("channel taps {} of {} by {}, dots {}, from {}", p.taps, p.columns,
                                           chunks_.width, chunks_.uses_dots, p.b_range.low);
    CUELIGHT_ASSIGN(packed_, binding.pack(recipe, {p.at.b, p.at.b_zero}, weight_bytes(), fill));
    return {};
  }

  // Each slice arranges its terms, and any weights that come with the run.
  int64_t pixels_per_slice() const {
    const int64_t least = packed_ ? 48 : 512;
    const int64_t wanted = std::max(least, 16 * kElementsPerSlice / product_.columns / product_.taps);
    return ceil_div(product_.rows, std::max<int64_t>(product_.rows / wanted, 1));
  }
  size_t scratch_bytes() const {
    return (packed_ ? 0 : weight_bytes()) + round_up(kTermRows * padded_ * 4, kTensorAlignment) +
           product_.taps * sizeof(ChannelTap);
  }

  void run(const Slice& slice, int64_t begin, int64_t end) const {
    const IntegerProduct& p = product_;
    auto* rows = reinterpret_cast<int32_t*>(slice.scratch + (packed_ ? 0 : weight_bytes()));
    if (!packed_) {
      arrange(slice.in<uint8_t>(p.at.b), p.b_zero.input ? slice.in<uint8_t>(p.at.b_zero) : nullptr,
              reinterpret_cast<int32_t*>(slice.scratch));
    }
    const ChannelTerms terms =
        terms_of(slice, reinterpret_cast<const int32_t*>(packed_ ? packed_.get() : slice.scratch), rows);
    // A tap that is off the input reads a pixel of zero points.
    auto* padding = reinterpret_cast<uint8_t*>(rows + kPadding * padded_);
    std::fill_n(padding, p.columns, static_cast<uint8_t>(p.a_zero_at(slice, 0, 0)));
    const std::span taps(reinterpret_cast<ChannelTap*>(slice.scratch + scratch_bytes()) - p.taps, p.taps);
    const uint8_t* const x = slice.in<uint8_t>(0);
    for_each_like_run(window_, begin, end, [&](const Patch& patch, int64_t pixel, int64_t count) {
      if (patch.taps() < p.taps) std::ranges::fill(taps, ChannelTap{padding, 0});
      patch.for_each_tap([&](int64_t source, int64_t tap) {
        taps[tap] = {x + source * p.columns, patch.stride() * p.columns};
      });
      sum_channel_taps(taps, terms, count, slice.out<std::byte>(0) + pixel * p.columns * element_bytes_);
    });
  }

 private:
  // The rows of a slice's scratch. The first three are in the chunks' order.
  enum : int64_t { kFirstSums, kFactors, kAddends, kGivenBias, kGivenFactors, kPadding, kTermRows };

  // A row for each tap, and then one with their sums.
  size_t weight_bytes() const { return round_up((product_.taps + 1) * padded_ * 4, kTensorAlignment); }

  void arrange(const uint8_t* filters, const uint8_t* zeros, int32_t* to) const {
    const IntegerProduct& p = product_;
    chunks_.for_each_place([&](int64_t place, int64_t channel) {
      const int32_t zero = zeros ? p.b_range.value_of(zeros[channel * p.b_zero.strides.back()]) : 0;
      uint32_t sum = 0;
      for (int64_t tap = 0; tap < p.taps; ++tap) {
        const int32_t weight = p.b_range.value_of(filters[channel * p.taps + tap]) - zero;
        to[tap * padded_ + place] = chunks_.encode(weight, place);
        sum += weight;
      }
      to[p.taps * padded_ + place] = static_cast<int32_t>(sum);
    });
  }

  ChannelTerms terms_of(const Slice& slice, const int32_t* weights, int32_t* rows) const {
    const IntegerProduct& p = product_;
    const auto floats = [&](int64_t row) { return reinterpret_cast<float*>(rows + row * padded_); };
    const bool requantizes = p.at.requantizes();
    float *const factors = floats(kFactors), *const addends = floats(kAddends),
                 *const given_factors = floats(kGivenFactors);
    if (requantizes) p.read_factors(slice, 0, 0, 0, p.columns, given_factors);
    SumBlock given;
    p.read_bias(slice, 0, 0, p.columns, reinterpret_cast<std::byte*>(rows + kGivenBias * padded_), given);
    const uint32_t zero = p.a_zero_at(slice, 0, 0) + p.a_range.sign_bit() - chunks_.x_shift;
    const int32_t* const weight_sums = weights + p.taps * padded_;
    chunks_.for_each_place([&](int64_t place, int64_t channel) {
      rows[place] = static_cast<int32_t>((given.bias ? given.bias[channel] : 0) - zero * weight_sums[place]);
      if (!requantizes) return;
      factors[place] = given_factors[channel];
      addends[place] = given.addends ? given.addends[channel] : 0;
    });
    return {.chunks = chunks_,
            .x_range = p.a_range,
            .weights = weights,
            .first_sums = rows,
            .factors = requantizes ? factors : nullptr,
            .addends = addends,
            .y_zero = requantizes ? p.y_range.value_of(*slice.in<uint8_t>(p.at.y_zero)) : 0,
            .y_range = p.y_range};
  }

  IntegerProduct product_;
  Window window_;
  ChannelChunks chunks_;
  int64_t padded_, element_bytes_;
  PackedWeights packed_;
};

}  // namespace

Result<Kernel> integer_depthwise_kernel(const Binding& binding, const IntegerProduct& product,
                                        const Window& window) {
  IntegerDepthwise depthwise(binding, product, window);
  CUELIGHT_TRY(depthwise.pack_constant(binding));
  return over_range(product.rows, depthwise.pixels_per_slice(),
                    [depthwise](const Slice& slice, int64_t begin, int64_t end) {
                      depthwise.run(slice, begin, end);
                    })
      .with_scratch(depthwise.scratch_bytes());
}

}  // namespace cuelight::cpu
