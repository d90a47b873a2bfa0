// Each number follows from its node's keys and its own index, so slices may run in any order.

#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/elementwise/elementary.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/runtime/ops/random/random.h"

namespace cuelight::cpu {
namespace {

// SplitMix64, whose n-th number needs none of those before it.
class Draws {
 public:
  Draws(const Slice& slice, size_t first_key, size_t inputs) {
    for (size_t key = first_key; key < inputs; ++key) state_ = bits(*slice.in<uint64_t>(key));
  }

  // In [0, 1).
  double uniform(int64_t index) const { return static_cast<double>(bits(index) >> 11) * 0x1p-53; }
  // By Box and Muller's method, for the indices from `first` on.
  void normal(int64_t first, std::span<double> values, ConvertRun cosine) const {
    WideChunk<double> angles;
    for (int64_t at = 0; at < std::ssize(values); ++at)
      angles[at] = 2 * std::numbers::pi * uniform(2 * (first + at) + 1);
    cosine(angles.data(), values.data(), std::ssize(values));
    for (int64_t at = 0; at < std::ssize(values); ++at)
      values[at] *= std::sqrt(-2 * std::log(1 - uniform(2 * (first + at))));
  }

 private:
  uint64_t bits(uint64_t index) const {
    uint64_t mixed = state_ + (index + 1) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }

  uint64_t state_ = 0;
};

// draw(slice, draws, first, values) gives the elements from `first` on, at most kWideChunk of them.
template <class Draw>
Kernel drawing(const Binding& node, size_t own_inputs, Draw draw) {
  const size_t width = size_of(node.output(0).dtype);
  return over_range(node.output(0).size(), kElementsPerSlice / 8,
                    [=, inputs = node.input_count(), narrow = narrower<double>(node.output(0).dtype)](
                        const Slice& slice, int64_t begin, int64_t end) {
                      const Draws draws(slice, own_inputs, inputs);
                      WideChunk<double> values;
                      for (int64_t first = begin; first < end; first += kWideChunk) {
                        const int64_t count = std::min(kWideChunk, end - first);
                        draw(slice, draws, first, std::span(values).first(count));
                        narrow(values.data(), slice.out<std::byte>(0) + first * width, count);
                      }
                    });
}

size_t like_inputs(const Binding& node) { return node.node().op.ends_with("Like") ? 1 : 0; }

Result<Kernel> random_normal(const Binding& node) {
  const double mean = node.attributes().real("mean", 0);
  const double scale = node.attributes().real("scale", 1);
  const ConvertRun cosine = elementary_function("Cos", DType::kFloat64);
  return drawing(node, like_inputs(node),
                 [=](const Slice&, const Draws& draws, int64_t first, std::span<double> values) {
                   draws.normal(first, values, cosine);
                   for (double& value : values) value = mean + scale * value;
                 });
}

Result<Kernel> random_uniform(const Binding& node) {
  const double low = node.attributes().real("low", 0);
  const double high = node.attributes().real("high", 1);
  // On the type's own grid, so that rounding does not make a 1 of what lies just below it.
  const DType dtype = node.output(0).dtype;
  const double steps = std::exp2(dtype == DType::kFloat64   ? 53
                                 : dtype == DType::kFloat32 ? 24
                                 : dtype == DType::kFloat16 ? 11
                                                            : 8);
  return drawing(node, like_inputs(node),
                 [=](const Slice&, const Draws& draws, int64_t index, std::span<double> values) {
                   for (double& value : values)
                     value = low + (high - low) * (std::floor(draws.uniform(index++) * steps) / steps);
                 });
}

Result<Kernel> bernoulli(const Binding& node) {
  return drawing(node, 1,
                 [dtype = node.input(0).dtype](const Slice& slice, const Draws& draws, int64_t index,
                                               std::span<double> values) {
                   read_doubles(dtype, slice.in<std::byte>(0) + index * size_of(dtype), values.data(),
                                std::ssize(values));
                   // A branch would often be mispredicted.
                   for (double& value : values)
                     value = std::bit_cast<double>(std::bit_cast<int64_t>(1.0) &
                                                   -int64_t{draws.uniform(index++) < value});
                 });
}

Result<Kernel> multinomial(const Binding& node) {
  const int64_t classes = node.input(0).shape[1];
  const int64_t samples = node.output(0).shape[1];
  const size_t width = size_of(node.output(0).dtype);
  return Kernel{
      .slices = node.input(0).shape[0],
      .scratch_bytes = classes * sizeof(double),
      .run = [=, inputs = node.input_count(), dtype = node.input(0).dtype,
              narrow = narrower<int64_t>(node.output(0).dtype)](const Slice& slice) {
        const std::span sums(reinterpret_cast<double*>(slice.scratch), classes);
        double highest = -HUGE_VAL;
        for_each_chunk(classes, [&](int64_t begin, int64_t end) {
          read_doubles(dtype, slice.in<std::byte>(0) + (slice.index * classes + begin) * size_of(dtype),
                       &sums[begin], end - begin);
          for (const double score : sums.subspan(begin, end - begin)) highest = std::max(highest, score);
        });
        double total = 0;
        for_each_index(classes,
                       [&](int64_t index) { sums[index] = total += std::exp(sums[index] - highest); });
        if (std::isnan(total))
          return slice.fail(fmt::format("row {} has a NaN, an infinite score or no finite one", slice.index));
        const Draws draws(slice, 1, inputs);
        constexpr int64_t kWorkPerSearch = 16;
        for_each_index(samples, kWorkPerSearch, [&](int64_t sample) {
          const int64_t index = slice.index * samples + sample;
          const int64_t drawn =
              std::upper_bound(sums.begin(), sums.end() - 1, draws.uniform(index) * total) - sums.begin();
          narrow(&drawn, slice.out<std::byte>(0) + index * width, 1);
        });
      }};
}

// Outside training mode, only a step whose mask is wanted has a kernel: the others are views.
struct DropoutStep {
  double ratio;
  size_t inputs;
  // Draws follow ONNX's order of the elements, as a cut between workers may change a step's layout.
  int64_t channels = 1, pixels = 1;
  std::optional<DType> data, mask;

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const Draws draws(slice, kDropoutInputs, inputs);
    WideChunk<double> kept;
    kept.fill(1);
    for (int64_t first = begin; first < end; first += kWideChunk) {
      const int64_t count = std::min(kWideChunk, end - first);
      for (int64_t at = 0; ratio > 0 && at < count; ++at)
        kept[at] = draws.uniform(plain_index(first + at)) < ratio ? 0 : 1;
      if (mask)
        narrower<double> (*mask)(kept.data(), slice.out<std::byte>(1) + first * size_of(*mask), count);
      if (data) scale(slice, first, std::span(kept).first(count));
    }
  }

  int64_t plain_index(int64_t stored) const {
    if (channels == 1) return stored;
    const int64_t pixel = stored / channels;
    return (pixel / pixels * channels + stored % channels) * pixels + pixel % pixels;
  }

  void scale(const Slice& slice, int64_t first, std::span<const double> kept) const {
    const std::byte* from = slice.in<std::byte>(0) + first * size_of(*data);
    std::byte* to = slice.out<std::byte>(0) + first * size_of(*data);
    if (ratio == 0) {
      std::memcpy(to, from, kept.size() * size_of(*data));
      return;
    }
    WideChunk<double> values;
    widener (*data)(from, values.data(), std::ssize(kept));
    const double gain = 1 / (1 - ratio);
    for (size_t at = 0; at < kept.size(); ++at) values[at] *= kept[at] * gain;
    narrower<double> (*data)(values.data(), to, std::ssize(kept));
  }
};

Result<Kernel> dropout(const Binding& node) {
  CUELIGHT_ASSIGN(const double ratio, dropout_ratio(node));
  DropoutStep dropping{.ratio = ratio, .inputs = node.input_count()};
  const TensorType& input = node.input(0);
  if (node.layout() == Layout::kChannelsLast) {
    dropping.channels = input.shape[1];
    dropping.pixels = element_count(std::span(input.shape).subspan(2));
  }
  if (node.has_output(0)) dropping.data = input.dtype;
  if (node.has_output(1)) dropping.mask = node.output(1).dtype;
  return over_range(input.size(), kElementsPerSlice / (ratio > 0 ? 4 : 1), dropping);
}

}  // namespace

void add_random_kernels(Kernels& kernels) {
  kernels.insert({{"Bernoulli", bernoulli},
                  {"Dropout", dropout},
                  {"Multinomial", multinomial},
                  {"RandomNormal", random_normal},
                  {"RandomNormalLike", random_normal},
                  {"RandomUniform", random_uniform},
                  {"RandomUniformLike", random_uniform}});
}

}  // namespace cuelight::cpu
