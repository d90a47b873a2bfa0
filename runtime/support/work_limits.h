#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "cuelight/messages/result.h"

// The time and memory that a load, a schedule or a run with stages may take. They belong to the thread,
// because each pass and each tensor that it allocates is under them.

namespace cuelight {

// Safe from any thread.
class MemoryBudget {
 public:
  virtual ~MemoryBudget() = default;
  // It may wait for other work to give some back.
  virtual Status take(size_t bytes) = 0;
  virtual void give_back(size_t bytes) = 0;
};

struct WorkLimits {
  std::function<Status()> stop_check;    // Once it has failed, it always does.
  std::shared_ptr<MemoryBudget> budget;  // Tensor::allocate() draws on it.
  size_t free_bytes = SIZE_MAX;          // What the memory cap leaves a model. Folding keeps a share at most.
};

// Puts this thread under the limits while it lasts. The thread may not be lent to actors under any, as their
// work is that of other runs.
class LimitScope {
 public:
  explicit LimitScope(WorkLimits limits);
  LimitScope(const LimitScope&) = delete;
  LimitScope& operator=(const LimitScope&) = delete;
  ~LimitScope();

 private:
  WorkLimits limits_;
  const WorkLimits* outer_;
};

// Outside any scope, there are none.
const WorkLimits& work_limits();
// Fails once this thread's work is cancelled or past its deadline.
Status check_stop();
// Copying this much takes some 10 ms, also to a file.
constexpr size_t kBytesPerStopCheck = size_t{8} << 20;
// Fails as check_stop() does.
Status fill_with_zeros(std::span<std::byte> bytes);

// Bytes of a budget, which go back when this ends.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  // For bytes that have been taken already.
  MemoryCharge(std::shared_ptr<MemoryBudget> budget, size_t bytes)
      : budget_(std::move(budget)), bytes_(bytes) {}
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;
  ~MemoryCharge();

  // Grows to that many bytes, from this thread's budget if it has one.
  Status cover(size_t bytes);

 private:
  std::shared_ptr<MemoryBudget> budget_;
  size_t bytes_ = 0;
};

// What a tensor takes beside its elements: its shape and handle, or its owner. It matters for many small
// ones.
constexpr size_t kTensorOverheadBytes = 128;

}  // namespace cuelight
