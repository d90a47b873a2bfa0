#pragma once

#include "cuelight/devices/cuda/kernels/walk.h"

// Kernels of floats in which a team of threads shares each row. All of them call the same, in one order:
//   team.each(count, visit)                   visit(i) for each i, on the thread that always has that i
//   team.fold(count, neutral, combine, term)  the combination of all term(i), for every thread

namespace cuelight::cuda {

// In double precision, so that the error does not grow with the row.
template <class Team, class Term>
CUELIGHT_HOST_DEVICE double sum_over(const Team& team, int64_t count, Term term) {
  return team.fold(
      count, 0.0, [](double a, double b) { return a + b; }, term);
}

template <class Team, class Term>
CUELIGHT_HOST_DEVICE float largest_over(const Team& team, int64_t count, Term term) {
  return team.fold(
      count, -INFINITY, [](float a, float b) { return larger(a, b); }, term);
}

// Calls write(i, weight) for each score(i), which it reads for the last time just before.
template <class Team, class Score, class Write>
CUELIGHT_HOST_DEVICE void softmax_over(const Team& team, int64_t count, bool logarithm, Score score,
                                       Write write) {
  const float largest = largest_over(team, count, score);
  const auto sum =
      static_cast<float>(sum_over(team, count, [&](int64_t i) { return expf(score(i) - largest); }));
  team.each(count, [&](int64_t i) {
    write(i, logarithm ? score(i) - largest - logf(sum) : expf(score(i) - largest) / sum);
  });
}

// For y and x.
struct Reduce {
  enum class Kind : uint8_t { kSum, kMean, kMax, kMin, kL1, kL2, kSumSquare };

  Kind kind = Kind::kSum;
  DType dtype = DType::kFloat32;
  Walk<1> kept, reduced;

  CUELIGHT_HOST_DEVICE int64_t rows() const { return kept.count(); }
  CUELIGHT_HOST_DEVICE int64_t row_length() const { return reduced.count(); }

  template <class Team>
  CUELIGHT_HOST_DEVICE void row(const Operands& operands, int64_t row, const Team& team) const {
    const int64_t start = kept.at(row).of[0];
    const int64_t count = row_length();
    const auto element = [&](int64_t i) {
      return load<float>(operands.at[1], dtype, start + reduced.at(i).of[0]);
    };
    double result = 0;
    if (kind == Kind::kMax || kind == Kind::kMin) {
      const float sign = kind == Kind::kMax ? 1 : -1;
      result = sign * largest_over(team, count, [&](int64_t i) { return sign * element(i); });
    } else {
      result = sum_over(team, count, [&](int64_t i) {
        const double value = element(i);
        return kind == Kind::kL1 ? fabs(value) : kind >= Kind::kL2 ? value * value : value;
      });
    }
    if (kind == Kind::kMean) result /= static_cast<double>(count);
    if (kind == Kind::kL2) result = sqrt(result);
    team.each(1, [&](int64_t) { store(operands.at[0], dtype, row, static_cast<float>(result)); });
  }
};

// Along the middle axis of [outer, length, inner], for y and x.
struct Softmax {
  DType dtype = DType::kFloat32;
  int64_t outer = 1, length = 1, inner = 1;
  bool logarithm = false;

  CUELIGHT_HOST_DEVICE int64_t rows() const { return outer * inner; }
  CUELIGHT_HOST_DEVICE int64_t row_length() const { return length; }

  template <class Team>
  CUELIGHT_HOST_DEVICE void row(const Operands& operands, int64_t row, const Team& team) const {
    const int64_t start = row / inner * length * inner + row % inner;
    const auto score = [&](int64_t i) { return load<float>(operands.at[1], dtype, start + i * inner); };
    softmax_over(team, length, logarithm, score,
                 [&](int64_t i, float weight) { store(operands.at[0], dtype, start + i * inner, weight); });
  }
};

// For y, x, and perhaps a scale, a bias, the means and the inverse deviations.
struct Normalize {
  DType dtype = DType::kFloat32;  // The last two are float32.
  int64_t count = 0, length = 0;
  float epsilon = 0;
  bool centres = true;

  CUELIGHT_HOST_DEVICE int64_t rows() const { return count; }
  CUELIGHT_HOST_DEVICE int64_t row_length() const { return length; }

  template <class Team>
  CUELIGHT_HOST_DEVICE void row(const Operands& operands, int64_t row, const Team& team) const {
    const auto x = [&](int64_t i) { return load<float>(operands.at[1], dtype, row * length + i); };
    const auto mean_of = [&](auto term) {
      return static_cast<float>(sum_over(team, length, term) / static_cast<double>(length));
    };
    const float mean = centres ? mean_of(x) : 0;
    const float inverse =
        1 / sqrtf(mean_of([&](int64_t i) { return (x(i) - mean) * (x(i) - mean); }) + epsilon);
    team.each(length, [&](int64_t i) {
      float value = (x(i) - mean) * inverse;
      if (operands.at[2]) value *= load<float>(operands.at[2], dtype, i);
      if (operands.at[3]) value += load<float>(operands.at[3], dtype, i);
      store(operands.at[0], dtype, row * length + i, value);
      if (i == 0 && operands.at[4]) operands.as<float>(4)[row] = mean;
      if (i == 0 && operands.at[5]) operands.as<float>(5)[row] = inverse;
    });
  }
};

}  // namespace cuelight::cuda
