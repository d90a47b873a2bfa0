#include "cuelight/actors/memory/memory_account.h"

#include "cuelight/actors/memory/device_memory.h"

namespace cuelight {

MemoryAccount::Owner::~Owner() {
  if (!account_) return;
  const std::lock_guard lock(*account_->mutex_);
  account_->hold(0);
  DeviceMemory& memory = *account_->memory_.exchange(nullptr);
  std::erase(memory.accounts_, account_.get());
  if (account_->wanted_ > 0) memory.wake_waiters();
}

void MemoryAccount::hold(size_t bytes) {
  const size_t before = counted();
  held_ = bytes;
  DeviceMemory& memory = *memory_;
  memory.held_bytes_ += counted() - before;
  if (counted() < before) memory.wake_waiters();
}

Status MemoryAccount::take(size_t bytes) {
  std::unique_lock lock(*mutex_);
  while (DeviceMemory* memory = memory_) {
    const size_t more = counted_part(held_ + bytes) - counted();
    CUELIGHT_ASSIGN(const bool is_granted, more == 0 ? true : memory->grant(*this, more));
    if (is_granted) {
      memory->drop_idle_for(more);
      hold(held_ + bytes);
      break;
    }
    memory->memory_freed_.wait_for(lock, DeviceMemory::kStopCheckInterval);
    lock.unlock();
    CUELIGHT_TRY(check_stop());
    lock.lock();
  }
  return {};
}

void MemoryAccount::give_back(size_t bytes) {
  if (!memory_) return;  // Before the mutex, which a forked child may find locked for good.
  const std::lock_guard lock(*mutex_);
  if (memory_) hold(held_ - bytes);
}

Tensor MemoryAccount::adopt(const Tensor& tensor) {
  struct Adopted {
    Adopted(std::shared_ptr<MemoryBudget> budget, size_t bytes, Tensor own)
        : charge(std::move(budget), bytes), tensor(std::move(own)) {}
    MemoryCharge charge;
    Tensor tensor;
  };
  const size_t bytes = tensor.bytes().size() + kTensorAlignment + 2 * kTensorOverheadBytes;
  const auto adopted = std::make_shared<Adopted>(shared_from_this(), bytes, tensor);
  const std::lock_guard lock(*mutex_);
  if (memory_) hold(held_ + bytes);
  return {tensor.type(), tensor.data(), adopted};
}

bool MemoryAccount::was_preempted() const {
  const std::lock_guard lock(*mutex_);
  return was_preempted_;
}

size_t MemoryAccount::peak_bytes() const {
  const std::lock_guard lock(*mutex_);
  return peak_;
}

}  // namespace cuelight
