#include "cuelight/devices/cpu/kernels/normalization/lane_loops.h"

#include <cmath>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/elementary.h"
#include "cuelight/devices/cpu/kernels/movement/transpose_tile.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/normalization/lane_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Plain loops, which the compiler vectorises. They take a block's values kLanesTogether at a time, and keep a
// number for each of those parts: one for each lane, or all for the one lane of a block of width 1.

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// Calls body(value, element).
template <class T, class Body>
HWY_INLINE void over_rows(const LaneGrid& shared, T* operand, Body body) {
  const LaneGrid grid = shared;
  for (int64_t row = 0; row < grid.rows; ++row) {
    double* __restrict values = grid.values + row * kLanesTogether;
    T* __restrict elements = operand + grid.first + row * grid.row_step;
    if (grid.column_step == 0) {
      for (int64_t at = 0; at < grid.columns; ++at) body(values[at], *elements);
    } else if (grid.column_step == 1) {
      for (int64_t at = 0; at < grid.columns; ++at) body(values[at], elements[at]);
    } else {
#pragma GCC unroll 4
      for (int64_t at = 0; at < grid.columns; ++at) body(values[at], elements[at * grid.column_step]);
    }
  }
}

// Likewise. Lanes that are contiguous in the operand are transposed on the way, which is done in vectors.
template <class T, class Body>
HWY_INLINE void over_grid(const LaneGrid& grid, T* operand, Body body) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kWidth = sizeof(T);
  alignas(64) std::array<std::remove_const_t<T>, kRows * kLanesTogether> turned;
  const bool turns = grid.row_step == 1 && grid.column_step != 1 && grid.rows >= 8;
  const int64_t most_rows = turns ? kRows : grid.rows;
  for (int64_t row = 0; row < grid.rows; row += most_rows) {
    const int64_t rows = std::min(most_rows, grid.rows - row);
    const LaneGrid dense{grid.values + row * kLanesTogether, rows, grid.columns, 0, kLanesTogether, 1};
    auto* staged = reinterpret_cast<std::byte*>(turned.data());
    if constexpr (std::is_const_v<T>) {
      if (turns)
        transpose_tile({reinterpret_cast<const std::byte*>(operand + grid.first + row), staged,
                        grid.column_step * kWidth, kLanesTogether * kWidth, rows, grid.columns, kWidth});
    }
    over_rows(turns ? dense : grid, turns ? turned.data() : operand, body);
    if constexpr (!std::is_const_v<T>) {
      if (turns)
        transpose_tile({staged, reinterpret_cast<std::byte*>(operand + grid.first + row),
                        kLanesTogether * kWidth, grid.column_step * kWidth, grid.columns, rows, kWidth});
    }
  }
}

template <class T>
void read_elements(const LaneGrid& grid, const T* operand, LaneRead how) {
  if (how == LaneRead::kCopy) over_grid(grid, operand, [](double& value, T x) HWY_ATTR { value = x; });
  if (how == LaneRead::kMultiply) over_grid(grid, operand, [](double& value, T x) HWY_ATTR { value *= x; });
  if (how == LaneRead::kAdd) over_grid(grid, operand, [](double& value, T x) HWY_ATTR { value += x; });
}

void read_grid(const LaneGrid& grid, DType dtype, const void* operand, LaneRead how) {
  dtype == DType::kFloat64 ? read_elements(grid, static_cast<const double*>(operand), how)
                           : read_elements(grid, static_cast<const float*>(operand), how);
}

void write_grid(const LaneGrid& grid, DType dtype, void* operand) {
  const auto write = []<class T>(double value, T& y) HWY_ATTR { y = static_cast<T>(value); };
  dtype == DType::kFloat64 ? over_grid(grid, static_cast<double*>(operand), write)
                           : over_grid(grid, static_cast<float*>(operand), write);
}

LaneLoops find_lane_loops() { return {read_grid, write_grid}; }

// Calls body(value, part).
template <class Body>
HWY_INLINE void over_parts(std::span<double> values, Body body) {
  const int64_t size = std::ssize(values);
  for (int64_t at = 0; at < size;) {
    if (at > 0) stop_point();
    const int64_t end = std::min(size, at + kWorkPerStopCheck);
    for (; at + kLanesTogether <= end; at += kLanesTogether) {
      double* __restrict run = values.data() + at;
#pragma GCC unroll 1
      for (int64_t part = 0; part < kLanesTogether; ++part) body(run[part], part);
    }
    for (int64_t part = 0; part < end - at; ++part) body(values[at + part], part);
    at = end;
  }
}

// Joins term(value, part) over each lane. All the parts of a lane get its result.
template <class Term, class Join>
HWY_INLINE PerLane fold_lanes(const LaneBlock& block, double neutral, Term term, Join join) {
  PerLane parts;
  parts.fill(neutral);
  over_parts(block.values, [&](double& value, int64_t part)
                               HWY_ATTR { parts[part] = join(parts[part], term(value, part)); });
  if (block.width > 1) return parts;
#pragma GCC unroll 8
  for (int64_t half = kLanesTogether / 2; half > 0; half /= 2) {
    for (int64_t part = 0; part < half; ++part) parts[part] = join(parts[part], parts[part + half]);
  }
  PerLane result;
  result.fill(parts[0]);
  return result;
}

template <class Term>
HWY_INLINE PerLane add_terms(const LaneBlock& block, Term term) {
  return fold_lanes(block, 0, term, std::plus<>());
}

PerLane sum_lanes(const LaneBlock& block, LaneTerm term) {
  if (term == LaneTerm::kValue) return add_terms(block, [](double value, int64_t) HWY_ATTR { return value; });
  if (term == LaneTerm::kSquare)
    return add_terms(block, [](double value, int64_t) HWY_ATTR { return value * value; });
  return add_terms(block, [](double value, int64_t) HWY_ATTR { return std::abs(value); });
}

Moments centre_lanes(const LaneBlock& block, bool centres) {
  const int64_t length = std::ssize(block.values) / block.width;
  const auto means = [&](PerLane sums) HWY_ATTR {
    for (double& sum : sums) sum /= static_cast<double>(length);
    return sums;
  };
  if (!centres) return {{}, means(sum_lanes(block, LaneTerm::kSquare))};
  PerLane mean = means(sum_lanes(block, LaneTerm::kValue));
  // A second pass takes away what rounding left of a large mean.
  PerLane rest =
      means(add_terms(block, [&](double& value, int64_t part) HWY_ATTR { return value -= mean[part]; }));
  for (int64_t part = 0; part < kLanesTogether; ++part) {
    rest[part] = std::abs(mean[part]) < HUGE_VAL ? rest[part] : 0;
    mean[part] += rest[part];
  }
  return {mean, means(add_terms(block, [&](double& value, int64_t part) HWY_ATTR {
            value -= rest[part];
            return value * value;
          }))};
}

void divide_lanes(const LaneBlock& block, const PerLane& given) {
  PerLane divisors = given;
  if (block.width == 1) divisors.fill(given[0]);
  over_parts(block.values, [&](double& value, int64_t part) HWY_ATTR { value /= divisors[part]; });
}

void softmax_lanes(const LaneBlock& block, bool logarithm) {
  const PerLane largest = fold_lanes(
      block, -HUGE_VAL, [](double value, int64_t) HWY_ATTR { return value; },
      [](double a, double b) HWY_ATTR { return larger(a, b); });
  const ConvertRun exponential = elementary_function("Exp", DType::kFloat64);
  PerLane sums{};
  WideChunk<double> powers;
  for (int64_t at = 0; at < std::ssize(block.values); at += kWideChunk) {
    if (at > 0) stop_point(kWideChunk);
    const std::span run = block.values.subspan(at, std::min(kWideChunk, std::ssize(block.values) - at));
    over_parts(run, [&](double& value, int64_t part) HWY_ATTR { value -= largest[part]; });
    exponential(run.data(), powers.data(), std::ssize(run));
    const PerLane own = sum_lanes({std::span(powers).first(run.size()), block.width}, LaneTerm::kValue);
    for (int64_t part = 0; part < kLanesTogether; ++part) sums[part] += own[part];
    if (!logarithm) std::copy_n(powers.begin(), run.size(), run.begin());
  }
  if (!logarithm) return divide_lanes(block, sums);
  for (int64_t part = 0; part < kLanesTogether; ++part)
    sums[part] = part < block.count ? std::log(sums[part]) : sums[0];
  over_parts(block.values, [&](double& value, int64_t part) HWY_ATTR { value -= sums[part]; });
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(find_lane_loops);
HWY_EXPORT(sum_lanes);
HWY_EXPORT(centre_lanes);
HWY_EXPORT(divide_lanes);
HWY_EXPORT(softmax_lanes);

LaneLoops lane_loops() { return HWY_DYNAMIC_DISPATCH(find_lane_loops)(); }

PerLane sum_of(const LaneBlock& block, LaneTerm term) { return HWY_DYNAMIC_DISPATCH(sum_lanes)(block, term); }

Moments centre(const LaneBlock& block, bool centres) {
  return HWY_DYNAMIC_DISPATCH(centre_lanes)(block, centres);
}

void divide_all(const LaneBlock& block, const PerLane& divisors) {
  HWY_DYNAMIC_DISPATCH(divide_lanes)(block, divisors);
}

void softmax_of(const LaneBlock& block, bool logarithm) {
  HWY_DYNAMIC_DISPATCH(softmax_lanes)(block, logarithm);
}

}  // namespace cuelight::cpu
#endif
