#pragma once

#include "cuelight/actors/memory/usage_counter.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// Bounds the memory of a worker's tensors that wait for their run or for a link. They cannot wait for room
// under the cap, as only their runs free it, and refusing them would fail one client for another's greed.
class WaitingTensors {
 public:
  explicit WaitingTensors(size_t memory_cap) : most_bytes_(memory_cap / kSharesOfTheCap) {}

  size_t most_bytes() const { return most_bytes_; }
  // The same tensor, or a copy in a temporary file if too much waits already.
  Result<Tensor> admit(const Tensor& tensor);

 private:
  // They come on top of the cap, so they get little of it.
  static constexpr size_t kSharesOfTheCap = 8;

  size_t most_bytes_;
  std::shared_ptr<UsageCounter> in_memory_ = std::make_shared<UsageCounter>();
};

}  // namespace cuelight
