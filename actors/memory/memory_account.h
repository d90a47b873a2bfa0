#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

class DeviceMemory;

// Of the tensors of one run, load or schedule, this much does not count against the cap. So small runs never
// wait for it, and a cap of the measured sizes does for them.
constexpr size_t kUncountedBytes = size_t{1} << 20;
constexpr size_t counted_part(size_t bytes) { return bytes - std::min(bytes, kUncountedBytes); }

// What one piece of work holds of the cap, where its need shows only as it goes: a run that has stages, a
// load, or the making of a schedule. See DeviceMemory::open_account().
class MemoryAccount final : public MemoryBudget, public std::enable_shared_from_this<MemoryAccount> {
 public:
  // Closes the account when it ends. Tensors that live on are then the caller's or the model's.
  class Owner {
   public:
    explicit Owner(std::shared_ptr<MemoryAccount> account = nullptr) : account_(std::move(account)) {}
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    ~Owner();

    // Null where there is no cap.
    const std::shared_ptr<MemoryAccount>& get() const { return account_; }

   private:
    std::shared_ptr<MemoryAccount> account_;
  };

  // For work that can begin again if it is preempted: when it first began. Earlier work goes first.
  using StartOrder = std::optional<uint64_t>;
  MemoryAccount(DeviceMemory& memory, std::shared_ptr<std::mutex> mutex, StartOrder start_order,
                bool can_wait)
      : mutex_(std::move(mutex)), memory_(&memory), start_order_(start_order), can_wait_(can_wait) {}

  // It waits until the bytes are free, or check_stop() fails.
  Status take(size_t bytes) override;
  void give_back(size_t bytes) override;
  // The same tensor, which counts here from now on. Its run must still hold the memory for it.
  Tensor adopt(const Tensor& tensor);

  // Whether it was refused so that other work could go on.
  bool was_preempted() const;
  size_t peak_bytes() const;

 private:
  friend DeviceMemory;

  size_t counted() const { return counted_part(held_); }
  void hold(size_t bytes);

  // The DeviceMemory's, which guards the rest. A tensor may outlive that.
  std::shared_ptr<std::mutex> mutex_;
  std::atomic<DeviceMemory*> memory_;  // Null once it is closed.
  StartOrder start_order_;
  bool can_wait_;  // If not, it is preempted where it would have to.
  size_t held_ = 0;
  size_t wanted_ = 0;  // While it waits.
  size_t peak_ = 0;
  bool was_preempted_ = false;
};

}  // namespace cuelight
