#pragma once

#include <cstddef>
#include <optional>

#include "cuelight/devices/cpu/kernels/common/numbers.h"

namespace cuelight::cpu {

enum class Join : uint8_t { kSum, kMax, kMin };

// A matrix of the input's own elements, whose rows are contiguous and `stride` bytes apart.
struct FoldedBlock {
  const std::byte* data;
  int64_t rows, columns, stride;
  bool starts;  // The totals hold nothing yet.
};

// Vectorised folds into totals of the wide type, which need no widened copy of the input.
struct DirectFolds {
  void (*each_row)(const FoldedBlock&, void* totals);
  void (*each_column)(const FoldedBlock&, void* totals);
};

// Only for the usual types.
std::optional<DirectFolds> direct_folds(Join join, DType dtype);

// For ArgMax and ArgMin, of the first or last best element. A NaN beats every number. Loops over it
// vectorise.
template <bool kLargest, bool kLast, class T>
bool replaces_best(T value, T best) {
  const bool is_worse =
      kLargest ? (kLast ? value < best : value <= best) : (kLast ? value > best : value >= best);
  const bool is_number = !is_nan(best);
  const bool is_later_nan = kLast && is_nan(value);
  return (!is_worse) & (is_number | is_later_nan);
}

// The place of the first or last best of `count` numbers, of which there is at least one. Or -1, if none of
// them replaces `rival`, which may be null.
int64_t search_along(bool largest, bool last, const double* x, int64_t count, const double* rival);

// Offers the element at `position` of `count` sets to the best of each so far.
template <class Wide>
void search_across(bool largest, bool last, const Wide* x, Wide* best, int64_t* positions, int64_t count,
                   int64_t position);

}  // namespace cuelight::cpu
