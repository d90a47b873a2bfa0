#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/elementary.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"
#include "cuelight/devices/cpu/kernels/reduction/direct_folds.h"

namespace cuelight::cpu {
namespace {

// Each sample is a line of scores, one for each class, and has a label.
template <class T>
class Loss {
 public:
  explicit Loss(const Binding& binding)
      : samples_(binding.input(0).shape, 1),
        reduction_(binding.attributes().text("reduction", "mean")),
        takes_softmax_(binding.node().op == "SoftmaxCrossEntropyLoss"),
        has_long_labels_(binding.input(1).dtype == DType::kInt64),
        has_weights_(binding.has_input(2)),
        writes_logarithms_(binding.has_output(1)) {
    if (const int64_t* label = binding.attributes().find<int64_t>("ignore_index")) ignored_ = *label;
  }

  // A sum has one writer, so it is not cut.
  Kernel kernel() const {
    if (reduction_ == "none") return over_range(samples_.count, samples_.per_slice(), *this);
    return {.run = [*this](const Slice& slice) { (*this)(slice, 0, samples_.count); }};
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const bool is_reduced = reduction_ != "none";
    double total = 0;
    double total_weight = 0;
    for (int64_t sample = begin; sample < end; ++sample) {
      stop_point(takes_softmax_ ? samples_.length + 1 : 1);
      const int64_t start = samples_.start(sample);
      const Softmax softmax = takes_softmax_ ? softmax_of(slice.in<T>(0) + start) : Softmax{};
      const auto logarithm = [&](int64_t label) {
        return slice.in<T>(0)[start + label * samples_.step] - softmax.largest - softmax.log_sum;
      };
      for_each_index(writes_logarithms_ ? samples_.length : 0, [&](int64_t label) {
        slice.out<T>(1)[start + label * samples_.step] = static_cast<T>(logarithm(label));
      });
      const int64_t label = has_long_labels_ ? slice.in<int64_t>(1)[sample] : slice.in<int32_t>(1)[sample];
      double loss = 0;
      if (label != ignored_) {
        if (label < 0 || label >= samples_.length) {
          return slice.fail(fmt::format("label {} (element {} of the labels) is out of range for {} classes",
                                        label, sample, samples_.length));
        }
        const double weight = has_weights_ ? slice.in<T>(2)[label] : 1;
        loss = -logarithm(label) * weight;
        total += loss;
        total_weight += weight;
      }
      if (!is_reduced) slice.out<T>(0)[sample] = static_cast<T>(loss);
    }
    if (is_reduced) *slice.out<T>(0) = static_cast<T>(reduction_ == "mean" ? total / total_weight : total);
  }

 private:
  static constexpr DType kType = std::is_same_v<T, float> ? DType::kFloat32 : DType::kFloat64;

  struct Softmax {
    double largest = 0;
    double log_sum = 0;  // Of the exponentials, after the largest score is taken from all.
  };

  Softmax softmax_of(const T* scores) const {
    WideChunk<T> chunk;
    const auto each_chunk = [&](auto body) {
      for_each_index(ceil_div(samples_.length, kWideChunk), kWideChunk, [&](int64_t index) {
        const int64_t count = std::min(kWideChunk, samples_.length - index * kWideChunk);
        for (int64_t at = 0; at < count; ++at) chunk[at] = scores[(index * kWideChunk + at) * samples_.step];
        body(count);
      });
    };
    const auto row_of = [](const WideChunk<T>& values, int64_t count) {
      return FoldedBlock{reinterpret_cast<const std::byte*>(values.data()), 1, count, 0, false};
    };
    double largest = -HUGE_VAL;
    each_chunk([&](int64_t count) { maxima_.each_row(row_of(chunk, count), &largest); });
    double sum = 0;
    each_chunk([&](int64_t count) {
      for (int64_t at = 0; at < count; ++at) chunk[at] -= static_cast<T>(largest);
      WideChunk<T> powers;
      if constexpr (std::is_same_v<T, float>) {
        apply_exp(chunk.data(), powers.data(), count);
      } else {
        elementary_function("Exp", kType)(chunk.data(), powers.data(), count);
      }
      sums_.each_row(row_of(powers, count), &sum);
    });
    return {largest, std::log(sum)};
  }

  AxisLines samples_;
  std::string reduction_;
  bool takes_softmax_;
  bool has_long_labels_;
  bool has_weights_;
  bool writes_logarithms_;
  std::optional<int64_t> ignored_;
  DirectFolds maxima_ = direct_folds(Join::kMax, kType).value();
  DirectFolds sums_ = direct_folds(Join::kSum, kType).value();
};

Result<Kernel> make_loss(const Binding& binding) {
  return binding.input(0).dtype == DType::kFloat32 ? Loss<float>(binding).kernel()
                                                   : Loss<double>(binding).kernel();
}

}  // namespace

void add_loss_kernels(Kernels& kernels) {
  kernels["NegativeLogLikelihoodLoss"] = make_loss;
  kernels["SoftmaxCrossEntropyLoss"] = make_loss;
}

}  // namespace cuelight::cpu
