#pragma once

#include <span>

#include "cuelight/devices/cpu/kernel.h"

// The generic kernel of the normalisations. A lane is the elements that are normalised together.

namespace cuelight::cpu {

// One element of a float32 or float64 operand.
inline double real_at(const void* data, DType dtype, int64_t index) {
  return dtype == DType::kFloat64 ? static_cast<const double*>(data)[index]
                                  : static_cast<const float*>(data)[index];
}

struct Lanes {
  Shape shape;  // How the first input and the first output are seen.
  Shape axes;   // Those along a lane.
  // How inputs 1 and 2, where present, are seen. They broadcast to `shape`, and scale and shift the result.
  Shape scale, bias;
};

// Changes the values of a lane, which is numbered in row-major order. They may be none.
using LaneFunction = std::function<void(const Slice&, int64_t lane, std::span<double> values)>;

Kernel lanes_kernel(const Binding& binding, const Lanes& lanes, LaneFunction function);

// Writes elements of a further output in its own type, unless it is omitted.
class Statistic {
 public:
  Statistic(const Binding& binding, size_t output);
  void write(const Slice& slice, int64_t index, double value) const;

 private:
  size_t output_;
  std::optional<DType> dtype_;
};

// Calls body(value) for each in order, with stop points.
template <class Body>
void for_each_value(std::span<double> values, Body body) {
  for_each_index(std::ssize(values), [&](int64_t index) { body(values[index]); });
}

// The sum of term(value), in parts that the processor can add at the same time.
template <class Term>
double sum_of(std::span<double> values, Term term) {
  std::array<double, 8> parts{};
  double sum = 0;
  for_each_chunk(std::ssize(values), [&](int64_t at, int64_t end) {
    for (; at + std::ssize(parts) <= end; at += std::ssize(parts)) {
      for (size_t part = 0; part < parts.size(); ++part) parts[part] += term(values[at + part]);
    }
    for (; at < end; ++at) sum += term(values[at]);
  });
  for (const double part : parts) sum += part;
  return sum;
}

struct Moments {
  double mean, variance;
};

// Subtracts the mean, which is taken to be 0 unless it `centres`.
Moments centre(std::span<double> values, bool centres = true);
void divide_all(std::span<double> values, double divisor);
void softmax_of(std::span<double> values, bool logarithm);

}  // namespace cuelight::cpu
