#include <array>
#include <numeric>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/runtime/ops/ml/post_transform.h"

namespace cuelight::cpu {
namespace {

// Unlike in ArgMax, a NaN beats nothing.
Result<Kernel> make_best_label(const Binding& binding) {
  const int64_t classes = binding.input(0).shape[1];
  const auto pick = [classes](const Slice& slice, int64_t row) {
    const float* scores = slice.in<float>(0) + row * classes;
    slice.out<int64_t>(0)[row] = slice.in<int64_t>(1)[std::max_element(scores, scores + classes) - scores];
  };
  return over_indices(binding.output(0).size(), kElementsPerSlice / (classes + 1), pick);
}

Result<Kernel> make_post_transform(const Binding& binding) {
  CUELIGHT_ASSIGN(const PostTransform transform, post_transform_of(binding.attributes()));
  const int64_t columns = binding.input(0).shape[1];
  const auto transform_row = [=](const Slice& slice, int64_t row) {
    const std::span scores(slice.out<float>(0) + row * columns, columns);
    std::copy_n(slice.in<float>(0) + row * columns, columns, scores.begin());
    transform_scores(transform, scores);
  };
  return over_indices(binding.input(0).shape[0], kElementsPerSlice / (4 * columns), transform_row);
}

// The sum of term(index), in as many parts as lets the compiler use vectors.
template <class T, class Term>
[[gnu::always_inline]] inline T sum_in_lanes(int64_t count, Term term) {
  constexpr int64_t kParts = 32 / sizeof(T);
  T total = 0;
  for_each_chunk(count, [&](int64_t at, int64_t end) {
    if (end - at >= kParts) {
      std::array<T, kParts> parts{};
      for (; at + kParts <= end; at += kParts) {
        for (int64_t part = 0; part < kParts; ++part) parts[part] += term(at + part);
      }
      total += std::accumulate(parts.begin(), parts.end(), T{0});
    }
    for (; at < end; ++at) total += term(at);
  });
  return total;
}

Result<Kernel> make_squared_distances(const Binding& binding) {
  const int64_t others = binding.input(1).shape[0];
  const int64_t features = binding.input(1).shape[1];
  const auto measure = [=](const Slice& slice, int64_t begin, int64_t end) {
    const float* a = slice.in<float>(0) + begin / others * features;
    const auto* all_b = slice.in<float>(1);
    auto* distances = slice.out<float>(0);
    for (int64_t at = begin, other = begin % others; at < end; ++at) {
      const float* b = all_b + other * features;
      distances[at] = sum_in_lanes<float>(features, [=](int64_t k) { return (a[k] - b[k]) * (a[k] - b[k]); });
      if (++other < others) continue;
      other = 0;
      a += features;
    }
  };
  return over_range(binding.output(0).size(), 4 * kElementsPerSlice / (features + 4), measure);
}

// Each pair of classes has a score, from the support vectors of both, and gives one of them a vote. A vector
// has a coefficient against each class but its own.
Result<Kernel> make_svm_votes(const Binding& binding) {
  const std::vector<int64_t> counts = binding.attributes().integers("vectors_per_class");
  std::vector<int64_t> starts(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  const int64_t classes = std::ssize(counts);
  const int64_t vectors = starts.back();
  const int64_t pairs = binding.input(2).size();
  const auto vote = [=](const Slice& slice, int64_t row) {
    const float* similarities = slice.in<float>(0) + row * vectors;
    const auto weighted = [&](int64_t own, int64_t coefficient_row) {
      const float* weights = slice.in<float>(1) + coefficient_row * vectors + starts[own];
      const float* terms = similarities + starts[own];
      return sum_in_lanes<double>(starts[own + 1] - starts[own],
                                  [=](int64_t at) { return static_cast<double>(weights[at] * terms[at]); });
    };
    float* votes = slice.out<float>(0) + row * classes;
    float* scores = slice.out<float>(1) + row * pairs;
    const auto* rho = slice.in<float>(2);
    std::fill_n(votes, classes, 0.0f);
    for (int64_t first = 0; first < classes; ++first) {
      for (int64_t second = first + 1; second < classes; ++second) {
        const double score = weighted(first, second - 1) + weighted(second, first) + *rho++;
        *scores++ = static_cast<float>(score);
        ++votes[score > 0 ? first : second];
      }
      stop_point(vectors + classes);
    }
  };
  return over_indices(binding.input(0).shape[0], kElementsPerSlice / (classes * (vectors + classes)), vote);
}

// Finds the p that sums to 1 and minimises p'Qp, by the second method of Wu, Lin and Weng (2004). It stops
// early, where LIBSVM and ONNX Runtime do, and that shows in the third digit.
void couple_probabilities(const float* q, float* gradient, float* p, int64_t classes) {
  constexpr int kMostRounds = 100;
  const float tolerance = 0.005f / static_cast<float>(classes);
  std::fill_n(p, classes, 1 / static_cast<float>(classes));
  for (int round = 0; round < kMostRounds; ++round) {
    for_each_index(classes, classes, [&](int64_t row) {
      gradient[row] = std::inner_product(p, p + classes, q + row * classes, 0.0f);
    });
    float objective = std::inner_product(p, p + classes, gradient, 0.0f);
    const auto is_far = [&](float slope) { return std::abs(slope - objective) >= tolerance; };
    if (std::none_of(gradient, gradient + classes, is_far)) return;
    for_each_index(classes, classes, [&](int64_t moved) {
      const float* row = q + moved * classes;
      const float step = (objective - gradient[moved]) / row[moved];
      const float new_sum = 1 + step;
      p[moved] += step;
      objective = (objective + step * (step * row[moved] + 2 * gradient[moved])) / new_sum / new_sum;
      for (int64_t other = 0; other < classes; ++other) {
        gradient[other] = (gradient[other] + step * row[other]) / new_sum;
        p[other] /= new_sum;
      }
    });
    stop_point(classes * classes);
  }
}

Result<Kernel> make_svm_probabilities(const Binding& binding) {
  const int64_t classes = binding.output(0).shape[1];
  const int64_t pairs = binding.input(1).size();
  const auto estimate = [=](const Slice& slice, int64_t row) {
    constexpr float kLeastShare = 1e-7f;
    auto* q = reinterpret_cast<float*>(slice.scratch);
    for (int64_t own = 0; own < classes; ++own) q[own * (classes + 1)] = 0;
    const float* scores = slice.in<float>(0) + row * pairs;
    int64_t pair = 0;
    for_each_index(classes, classes, [&](int64_t first) {
      for (int64_t second = first + 1; second < classes; ++second, ++pair) {
        // Platt's sigmoid gives the chance that the first of the two is right.
        const float margin = scores[pair] * slice.in<float>(1)[pair] + slice.in<float>(2)[pair];
        const float wins = std::clamp(logistic_score(-margin), kLeastShare, 1 - kLeastShare);
        const float loses = 1 - wins;
        q[first * (classes + 1)] += loses * loses;
        q[second * (classes + 1)] += wins * wins;
        q[first * classes + second] = q[second * classes + first] = -wins * loses;
      }
    });
    couple_probabilities(q, q + classes * classes, slice.out<float>(0) + row * classes, classes);
  };
  return over_indices(binding.output(0).shape[0], kElementsPerSlice / (8 * classes * classes), estimate)
      .with_scratch((classes + 1) * classes * sizeof(float));
}

}  // namespace

void add_linear_svm_kernels(Kernels& kernels) {
  kernels["cuelight.BestLabel"] = make_best_label;
  kernels["cuelight.PostTransform"] = make_post_transform;
  kernels["cuelight.SquaredDistances"] = make_squared_distances;
  kernels["cuelight.SvmProbabilities"] = make_svm_probabilities;
  kernels["cuelight.SvmVotes"] = make_svm_votes;
}

}  // namespace cuelight::cpu
