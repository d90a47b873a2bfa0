#pragma once

#include <deque>
#include <mutex>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// Memory for one model's large outputs. malloc gives that back to the system when they are freed, and
// faulting it in again can take longer than computing them, as for a cache of keys. Safe from any thread.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  explicit OutputPool(size_t memory_cap);

  // The tensor may outlive the pool.
  Result<Tensor> allocate(const TensorType& type);

 private:
  void give_back(Tensor block);

  size_t most_idle_bytes_;
  std::mutex mutex_;
  std::deque<Tensor> idle_;  // The latest last.
  size_t idle_bytes_ = 0;
  size_t used_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

}  // namespace cuelight
