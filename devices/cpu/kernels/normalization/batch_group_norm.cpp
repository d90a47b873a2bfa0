#include "cuelight/runtime/ops/normalization/batch_group_norm.h"

#include <cmath>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/devices/cpu/kernels/normalization/channel_affine.h"
#include "cuelight/devices/cpu/kernels/normalization/lanes.h"
#include "cuelight/devices/cpu/kernels/normalization/normalize_rows.h"
#include "cuelight/runtime/ops/common/operands.h"

namespace cuelight::cpu {
namespace {

float epsilon_of(const Binding& binding) { return binding.attributes().real("epsilon", 1e-5F); }

// A BatchNormalization's inputs, which need not have one type.
class BatchInputs {
 public:
  enum Input : uint8_t { kX, kScale, kBias, kMean, kVariance };

  explicit BatchInputs(const Binding& binding) {
    for (size_t input = 0; input < types_.size(); ++input) types_[input] = binding.input(input).dtype;
  }
  bool are_float32() const { return std::ranges::count(types_, DType::kFloat32) == std::ssize(types_); }
  double at(const Slice& slice, Input input, int64_t index) const {
    return real_at(slice.in<std::byte>(input), types_[input], index);
  }

 private:
  std::array<DType, 5> types_;
};

// `shape` is [before, features, after].
Kernel normalize_by_batch(const Binding& binding, const Shape& shape) {
  const BatchInputs inputs(binding);
  const double epsilon = epsilon_of(binding);
  const double momentum = binding.attributes().real("momentum", 0.9F);
  const std::array outputs{Statistic(binding, 1), Statistic(binding, 2), Statistic(binding, 3),
                           Statistic(binding, 4)};
  const Shape parameters{shape[1], 1};
  return lanes_kernel(
      binding, {shape, {0, 2}, parameters, parameters}, [=](const Slice& slice, const LaneBlock& block) {
        const auto [means, variances] = centre(block);
        divide_all(block, variances, [=](double variance) { return std::sqrt(variance + epsilon); });
        for (int64_t lane = 0; lane < block.count; ++lane) {
          const int64_t feature = block.first + lane;
          const auto running = [&](BatchInputs::Input input, double current) {
            return inputs.at(slice, input, feature) * momentum + current * (1 - momentum);
          };
          outputs[0].write(slice, feature, running(BatchInputs::kMean, means[lane]));
          outputs[1].write(slice, feature, running(BatchInputs::kVariance, variances[lane]));
          outputs[2].write(slice, feature, means[lane]);
          outputs[3].write(slice, feature, variances[lane]);
        }
      });
}

// `shape` is as above.
template <class T>
Kernel normalize_by_inputs(const Binding& binding, const Shape& shape) {
  const BatchInputs inputs(binding);
  const double epsilon = epsilon_of(binding);
  const int64_t features = shape[1];
  const int64_t length = shape[2];
  struct Terms {
    double mean, gain, bias;
    T of(T x) const { return static_cast<T>((x - mean) * gain + bias); }
  };
  const auto terms_of = [=](const Slice& slice, int64_t feature) -> Terms {
    const auto own = [&](BatchInputs::Input input) { return inputs.at(slice, input, feature); };
    return {own(BatchInputs::kMean),
            own(BatchInputs::kScale) / std::sqrt(own(BatchInputs::kVariance) + epsilon),
            own(BatchInputs::kBias)};
  };
  // Where the features are last, a slice lists the terms of all.
  const bool lists = length == 1 && features <= kElementsPerSlice / 2;
  const auto normalize = [=](const Slice& slice, int64_t begin, int64_t end) {
    auto* listed = reinterpret_cast<Terms*>(slice.scratch);
    for (int64_t feature = 0; lists && feature < features; ++feature)
      listed[feature] = terms_of(slice, feature);
    const int64_t columns = lists ? features : length;
    for_each_row_part(begin, end, columns, [&](int64_t row, int64_t first, int64_t stop) {
      const T* x = slice.in<T>(0) + row * columns;
      T* y = slice.out<T>(0) + row * columns;
      if (lists) {
        for (int64_t at = first; at < stop; ++at) y[at] = listed[at].of(x[at]);
      } else {
        const Terms terms = terms_of(slice, row % features);
        for (int64_t at = first; at < stop; ++at) y[at] = terms.of(x[at]);
      }
    });
  };
  return over_range(binding.output(0).size(), kElementsPerSlice, normalize)
      .with_scratch(lists ? features * sizeof(Terms) : 0);
}

Result<Kernel> make_batch_norm(const Binding& binding) {
  const TensorType& x = binding.input(0);
  const BatchInputs inputs(binding);
  const bool by_batch = normalizes_by_batch(binding);
  if (!by_batch && inputs.are_float32() && binding.input(1).rank() == 1)
    return make_batch_normalization(binding);

  const int64_t features = binding.input(1).size();
  Shape shape{x.shape[0], features,
              size_between(x.shape, std::min(1 + binding.input(1).rank(), x.rank()), x.rank())};
  if (binding.layout() == Layout::kChannelsLast) shape = {shape[0] * shape[2], features, 1};
  if (by_batch) return normalize_by_batch(binding, shape);
  return x.dtype == DType::kFloat32 ? normalize_by_inputs<float>(binding, shape)
                                    : normalize_by_inputs<double>(binding, shape);
}

// An InstanceNormalization has a group for each channel.
Result<Kernel> make_group_norm(const Binding& binding) {
  const TensorType& x = binding.input(0);
  const float epsilon = epsilon_of(binding);
  const int64_t groups = binding.attributes().integer("num_groups", x.shape[1]);
  // A group is a few runs of elements that share a scale and a bias.
  const int64_t runs = binding.input(1).size() / groups;
  const int64_t run = x.size() / x.shape[0] / groups / runs;
  constexpr int64_t kShortGroup = 16;  // Shorter ones would leave most of a vector empty.
  if (x.dtype != DType::kFloat32 || runs * run < kShortGroup) {
    const Shape parameters{groups, runs, 1};
    return lanes_kernel(binding, {{x.shape[0], groups, runs, run}, {2, 3}, parameters, parameters},
                        [=](const Slice&, const LaneBlock& block) {
                          divide_all(block, centre(block).variance,
                                     [=](double variance) { return std::sqrt(variance + epsilon); });
                        });
  }
  const int64_t size = runs * run;
  return over_range(
      x.shape[0] * groups, kElementsPerSlice / 2 / size, [=](const Slice& slice, int64_t begin, int64_t end) {
        for (int64_t group = begin; group < end; ++group) {
          float* y = slice.out<float>(0) + group * size;
          layer_norm_row(slice.in<float>(0) + group * size, nullptr, nullptr, epsilon, y, size);
          for_each_index(runs, run, [&](int64_t index) {
            const float scale = slice.in<float>(1)[group % groups * runs + index];
            const float bias = slice.in<float>(2)[group % groups * runs + index];
            for_each_index(run, [=, own = y + index * run](int64_t at) { own[at] = own[at] * scale + bias; });
          });
        }
      });
}

Result<Kernel> make_lp_norm(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, -1));
  const bool squares = binding.attributes().integer("p", 2) == 2;
  return lanes_kernel(binding, {binding.input(0).shape, {axis}}, [=](const Slice&, const LaneBlock& block) {
    divide_all(block, sum_of(block, squares ? LaneTerm::kSquare : LaneTerm::kMagnitude), [=](double sum) {
      return sum == 0 ? 1 : squares ? std::sqrt(sum) : sum;
    });
  });
}

Result<Kernel> make_mean_variance_norm(const Binding& binding) {
  CUELIGHT_ASSIGN(const Shape axes, mean_variance_axes(binding));
  const bool divides = binding.attributes().integer("normalize_variance", 1) != 0;
  return lanes_kernel(binding, {binding.input(0).shape, axes},
                      [divides](const Slice&, const LaneBlock& block) {
                        constexpr double kAddedToDeviation = 1e-9;  // By the operator's function body.
                        const PerLane variances = centre(block).variance;
                        if (divides)
                          divide_all(block, variances,
                                     [](double variance) { return std::sqrt(variance) + kAddedToDeviation; });
                      });
}

}  // namespace

void add_batch_group_norm_kernels(Kernels& kernels) {
  kernels["BatchNormalization"] = make_batch_norm;
  kernels["GroupNormalization"] = make_group_norm;
  kernels["InstanceNormalization"] = make_group_norm;
  kernels["LpNormalization"] = make_lp_norm;
  kernels["MeanVarianceNormalization"] = make_mean_variance_norm;
}

}  // namespace cuelight::cpu
