#pragma once

#include <algorithm>

#include "cuelight/runtime/ops/common/work_meter.h"

// Shared by the operators whose outputs have sizes that only computing them tells.

namespace cuelight {

// The first input and its attribute "axis". Without that attribute, the input is flattened.
struct InputAlongAxis {
  Tensor tensor;
  int64_t axis = 0;

  static Result<InputAlongAxis> of(const NodeFacts& node);
  int64_t length() const { return tensor.shape()[axis]; }
  // As Gather would.
  Result<Tensor> take(std::span<const int64_t> places, WorkMeter& meter) const;
};

// A merge sort, as the standard sorts cannot be stopped. `spare` is as long as `items`, and `cost` is the
// number of elements that one comparison may read.
template <class Item, class Less>
Status metered_sort(std::span<Item> items, std::span<Item> spare, Less less, int64_t cost, WorkMeter& meter) {
  const size_t count = items.size();
  if (static_cast<int64_t>(count) * cost <= 1024) {
    std::sort(items.begin(), items.end(), less);
    return meter.spend(static_cast<int64_t>(count) * cost * 8);
  }
  if (count < 2) return {};
  const size_t half = count / 2;
  CUELIGHT_TRY(metered_sort(items.first(half), spare, less, cost, meter));
  CUELIGHT_TRY(metered_sort(items.subspan(half), spare, less, cost, meter));
  CUELIGHT_TRY(meter.copy(items.data(), static_cast<int64_t>(half), spare.data()));
  for (size_t left = 0, right = half, to = 0; left < half; ++to) {
    items[to] = right < count && less(items[right], spare[left]) ? items[right++] : spare[left++];
    CUELIGHT_TRY(meter.spend(cost));
  }
  return {};
}

}  // namespace cuelight
