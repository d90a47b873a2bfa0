#pragma once

#include <algorithm>

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Checks for a stop, once enough work has been done since it last did.
class WorkMeter {
 public:
  explicit WorkMeter(const StopCheck& stop_check) : stop_check_(stop_check) {}

  Status spend(int64_t elements) {
    spent_ += elements;
    if (spent_ < kElementsPerQuestion) return {};
    spent_ = 0;
    return stop_check_();
  }

  // Calls body(begin, end) for runs of [0, count), and spends each.
  template <class Body>
  Status in_chunks(int64_t count, Body body) {
    for (int64_t begin = 0; begin < count; begin += kElementsPerQuestion) {
      const int64_t end = std::min(count, begin + kElementsPerQuestion);
      body(begin, end);
      CUELIGHT_TRY(spend(end - begin));
    }
    return {};
  }
  template <class T>
  Status copy(const T* from, int64_t count, T* to) {
    return in_chunks(count,
                     [=](int64_t begin, int64_t end) { std::copy(from + begin, from + end, to + begin); });
  }

 private:
  static constexpr int64_t kElementsPerQuestion = 65536;  // Under a millisecond.

  const StopCheck& stop_check_;
  int64_t spent_ = 0;
};

}  // namespace cuelight
