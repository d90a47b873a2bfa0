#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"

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
  struct Softmax {
    double largest = 0;
    double log_sum = 0;  // Of the exponentials, after the largest score is taken from all.
  };

  Softmax softmax_of(const T* scores) const {
    T largest = -std::numeric_limits<T>::infinity();
    for_each_index(samples_.length,
                   [&](int64_t at) { largest = larger(largest, scores[at * samples_.step]); });
    double sum = 0;
    for_each_index(samples_.length,
                   [&](int64_t at) { sum += std::exp(scores[at * samples_.step] - largest); });
    return {largest, std::log(sum)};
  }

  AxisLines samples_;
  std::string reduction_;
  bool takes_softmax_;
  bool has_long_labels_;
  bool has_weights_;
  bool writes_logarithms_;
  std::optional<int64_t> ignored_;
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
