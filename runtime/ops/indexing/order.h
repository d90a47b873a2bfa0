#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace cuelight {

// A key that sorts as the numbers of one type do. The two zeros are equal; so are all NaNs, which come last.
template <class T>
uint64_t order_key(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return std::numeric_limits<uint64_t>::max();
    const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : double{value});
    return bits & kSign ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

// Sorts by key, and among equals by place.
struct Ranked {
  uint64_t key;
  int64_t place;

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : place < other.place;
  }
};

}  // namespace cuelight
