#pragma once

#include <algorithm>
#include <numeric>

#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {

// The places of a list's distinct keys, int64 or strings, in rising order of the keys. Of equal ones the last
// counts.
inline std::vector<int64_t> order_of_distinct_keys(const Tensor& keys) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const auto arrange = [&](auto key_at) {
    std::ranges::stable_sort(order, {}, key_at);
    const auto is_same_key = [&](int64_t a, int64_t b) { return key_at(a) == key_at(b); };
    order.erase(std::unique(order.begin(), order.end(), is_same_key), order.end());
  };
  if (keys.dtype() == DType::kString) {
    const std::vector<std::string_view> texts = strings_of(keys);
    arrange([&](int64_t index) { return texts[index]; });
  } else {
    arrange([numbers = keys.values<int64_t>()](int64_t index) { return numbers[index]; });
  }
  return order;
}

}  // namespace cuelight
