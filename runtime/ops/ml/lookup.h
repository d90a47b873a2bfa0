#pragma once

#include <unordered_map>

#include "cuelight/runtime/ops/common/work_meter.h"
#include "cuelight/runtime/support/work_limits.h"

// Tables of strings or numbers, for the operators that look categories up on the host.

namespace cuelight {

// A copy of a list of strings, integers or floats. It is empty where the node does not set it.
Result<Tensor> list_as_tensor(const Attributes& attributes, std::string_view name);
// Likewise, of the one among `names` that is not empty. A tensor attribute is flattened.
Result<Tensor> one_list_of(const Attributes& attributes, std::initializer_list<std::string_view> names);

// Finds where a key stands in a list. Numbers are compared by value.
class KeyIndex {
 public:
  static constexpr int64_t kAbsent = -1;
  struct Options {
    bool last_wins = false;  // Among equal keys.
    bool nan_matches = false;
  };

  static Result<KeyIndex> of(Tensor keys, Options options, WorkMeter& meter);

  const Tensor& keys() const { return keys_; }
  // An int64 for each element of `wanted`, which has the keys' type: its place, or kAbsent.
  Result<Tensor> places_of(const Tensor& wanted, WorkMeter& meter) const;

 private:
  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> by_text_;
  std::unordered_map<uint64_t, int64_t> by_number_;
  std::vector<int64_t> by_small_integer_;  // The places of 0, 1, 2 and so on, as most int64 keys are such.
  std::unique_ptr<MemoryCharge> charge_ = std::make_unique<MemoryCharge>();
};

// The element of `values` at each of `places`, or for kAbsent the one element of `fallback`.
Result<Tensor> take_or(const Tensor& values, const Tensor& places, const Tensor& fallback, WorkMeter& meter);

// Towards zero. NaN and what is out of range give the least int64, as ONNX Runtime's casts do on x86-64.
Result<Tensor> truncated_to_int64(const Tensor& numbers, WorkMeter& meter);

// A scalar.
Result<Tensor> one_string(std::string_view text);

}  // namespace cuelight
