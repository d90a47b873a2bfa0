#include "cuelight/actors/memory/device_memory.h"

#include "cuelight/actors/system/guarded.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {

std::shared_ptr<std::byte> counted(std::shared_ptr<std::byte> memory, size_t bytes,
                                   std::shared_ptr<UsageCounter> usage) {
  usage->add(bytes);
  std::byte* start = memory.get();
  return {start, [memory = std::move(memory), bytes, usage = std::move(usage)](std::byte*) mutable {
            memory.reset();
            usage->subtract(bytes);
          }};
}

// This thread may be making a schedule, and go on to wait for memory that only those runs can free.
void WaitingRuns::wake_all() {
  if (runs_.empty()) return;
  without_lending([this] {
    for (const auto& [model, run] : std::exchange(runs_, {}))
      model.send(make_frame(run, [](auto out) { out.setMemoryFreed(); }));
  });
}

struct DeviceMemory::UserAllocator {
  std::shared_ptr<Allocator> allocator;
  std::mutex mutex;  // It gets one call at a time.
};

DeviceMemory::DeviceMemory(Device& device, size_t cap, std::shared_ptr<Allocator> allocator)
    : device_(device), cap_(cap == 0 ? SIZE_MAX : cap) {
  if (!allocator) return;
  user_allocator_ = std::make_shared<UserAllocator>();
  user_allocator_->allocator = std::move(allocator);
}

Result<std::shared_ptr<std::byte>> DeviceMemory::allocate(size_t bytes) {
  if (!user_allocator_) return device_.allocate(bytes).map([](const Arena& arena) { return arena.memory; });
  return guarded([&]() -> Result<std::shared_ptr<std::byte>> {
    std::unique_lock lock(user_allocator_->mutex);
    auto* start = static_cast<std::byte*>(user_allocator_->allocator->allocate(bytes));
    lock.unlock();
    if (!start) return unavailable("the allocator has no {}", size_text(bytes));
    std::shared_ptr<std::byte> memory(start, [owner = user_allocator_, bytes](std::byte* freed) {
      const std::lock_guard freeing(owner->mutex);
      owner->allocator->free(freed, bytes);
    });
    if (reinterpret_cast<uintptr_t>(start) % kTensorAlignment == 0) return memory;
    return invalid("the allocator gave memory that is not aligned to {} bytes", kTensorAlignment);
  });
}

Result<DeviceMemory::Claim> DeviceMemory::claim_weights(size_t bytes) {
  std::unique_lock lock(*mutex_);
  if (const size_t claimable = claimable_without({}); bytes > claimable)
    return unavailable("its weights need {}, and the memory cap of {} leaves {}", size_text(bytes),
                       size_text(cap_), size_text(claimable));
  drop_idle_for(bytes);
  weight_bytes_ += bytes;
  const auto share = shares_.insert(shares_.end(), {bytes});
  lock.unlock();
  return Claim(&*share, [this, share](const Share*) {
    const std::lock_guard released(*mutex_);
    weight_bytes_ -= share->weight_bytes;
    shares_.erase(share);
    wake_waiters();
  });
}

Status DeviceMemory::resize_claim(Share& share, size_t bytes) {
  const std::lock_guard lock(*mutex_);
  if (bytes > share.weight_bytes) {
    if (const size_t claimable = share.weight_bytes + claimable_without({}); bytes > claimable)
      return unavailable("the memory cap of {} leaves {} for the model's weights", size_text(cap_),
                         size_text(claimable));
    drop_idle_for(bytes - share.weight_bytes);
  }
  weight_bytes_ = weight_bytes_ - std::exchange(share.weight_bytes, bytes) + bytes;
  return {};
}

size_t DeviceMemory::claimable_without(std::span<const Share* const> leaving) const {
  size_t weights = 0;
  size_t arena = 0;
  for (const Share& share : shares_) {
    if (std::ranges::count(leaving, &share)) continue;
    weights += share.weight_bytes;
    arena = std::max(arena, share.largest_run);
  }
  return cap_ - weights - arena;
}

Status DeviceMemory::reserve_locked(Share& share, const RunNeed& need) const {
  const size_t bytes = need.arena_bytes + need.other_bytes;
  if (bytes <= cap_ - weight_bytes_) {
    share.largest_run = std::max(share.largest_run, bytes);
    return {};
  }
  const std::string others = need.other_bytes == 0 ? ""
                                                   : fmt::format(" and {} for its other tensors and scratch",
                                                                 size_text(need.other_bytes));
  return unavailable(
      "a run needs an arena of {}{} beside {} of weights; the memory cap is {}, and would have to be {}",
      size_text(need.arena_bytes), others, size_text(weight_bytes_), size_text(cap_),
      size_text(weight_bytes_ + bytes));
}

Status DeviceMemory::reserve(Share& share, const RunNeed& need) {
  const std::lock_guard lock(*mutex_);
  return reserve_locked(share, need);
}

Status DeviceMemory::await_free_memory(const MemoryAccount* own, bool can_wait) {
  constexpr std::chrono::seconds kLongestWait{30};  // Other models' schedules may be waiting behind this one.
  const auto give_up = std::chrono::steady_clock::now() + kLongestWait;
  const auto has_space = [&] { return own ? weight_bytes_ + busy_bytes_ <= cap_ : fits(0); };
  while (true) {
    CUELIGHT_TRY(check_stop());
    std::unique_lock lock(*mutex_);
    if (memory_freed_.wait_for(lock, kStopCheckInterval, has_space)) return {};
    if (can_wait && std::chrono::steady_clock::now() < give_up) continue;
    return unavailable("other runs still hold {} of the memory cap of {}",
                       size_text(busy_bytes_ + held_bytes_), size_text(cap_));
  }
}

void DeviceMemory::drop_idle_for(size_t bytes) {
  while (!idle_.empty() && !fits(idle_bytes_ + bytes)) {
    idle_bytes_ -= idle_.back().bytes;
    idle_.pop_back();
  }
}

MemoryAccount::Owner DeviceMemory::open_account(MemoryAccount::StartOrder start_order, bool can_wait) {
  if (!has_cap()) return MemoryAccount::Owner();
  auto account = std::make_shared<MemoryAccount>(*this, mutex_, start_order, can_wait);
  const std::lock_guard lock(*mutex_);
  accounts_.push_back(account.get());
  return MemoryAccount::Owner(std::move(account));
}

// Work that also waits for an account holds nobody up, as that may take as long as a loop does.
bool DeviceMemory::is_anyone_ahead() const {
  return is_a_run_next_ || std::ranges::any_of(accounts_, [this](const MemoryAccount* account) {
           return account->wanted_ > 0 && fits_after_runs(account->wanted_);
         });
}

Result<bool> DeviceMemory::grant(MemoryAccount& account, size_t bytes) {
  const size_t total = account.counted() + bytes;
  const bool is_too_large = total > cap_ - weight_bytes_;
  const bool has_waited = account.wanted_ > 0;
  const bool is_free = fits(bytes) && (has_waited || !is_anyone_ahead());
  account.was_preempted_ |= !is_too_large && !is_free && !account.can_wait_;
  if (!is_too_large && !account.was_preempted_ && !is_free) {
    account.wanted_ = bytes;
    break_deadlock();
    return false;
  }
  account.wanted_ = 0;
  if (has_waited) wake_waiters();  // Some may have gone behind it.
  if (is_too_large) {
    return unavailable("it needs {} beside the {} that it holds and {} of weights; the memory cap is {}",
                       size_text(bytes), size_text(account.counted()), size_text(weight_bytes_),
                       size_text(cap_));
  }
  if (account.was_preempted_) {
    return unavailable("it needs {} of the memory cap of {}, and others that wait for more hold the rest",
                       size_text(total), size_text(cap_));
  }
  account.peak_ = std::max(account.peak_, total);
  return true;
}

void DeviceMemory::break_deadlock() {
  const auto rank = [](const MemoryAccount& account) {
    return std::pair(account.start_order_, account.counted() + account.wanted_);
  };
  MemoryAccount* refused = nullptr;
  for (MemoryAccount* account : accounts_) {
    if (account->counted() == 0) continue;
    if (account->wanted_ == 0 || account->was_preempted_ || fits_after_runs(account->wanted_)) return;
    if (!refused || rank(*account) > rank(*refused)) refused = account;
  }
  if (!refused) return;
  refused->was_preempted_ = true;
  wake_waiters();
}

void DeviceMemory::wake_waiters() {
  is_a_run_next_ = false;
  memory_freed_.notify_all();
  waiting_.wake_all();
}

Result<std::optional<Arena>> DeviceMemory::take(Share& share, const RunNeed& need, const ActorRef& model,
                                                RunId run) {
  const size_t bytes = need.arena_bytes;
  const size_t total = bytes + need.other_bytes;
  if (total == 0 && !need.account) return Arena();
  const std::lock_guard lock(*mutex_);
  if (need.account) {
    // Its small tensors are adopted unasked, so even a pass that needs nothing asks once they count.
    if (total == 0 && need.account->counted() == 0 && need.account->wanted_ == 0) return Arena();
    CUELIGHT_ASSIGN(const bool is_granted, grant(*need.account, std::max<size_t>(total, 1)));
    if (!is_granted) {
      waiting_.add(model, run);
      // If it is the one to be preempted, it was not yet there to be woken.
      if (need.account->was_preempted_) wake_waiters();
      return std::nullopt;
    }
  } else {
    CUELIGHT_TRY(reserve_locked(share, need));
    if (!fits(total) || is_anyone_ahead()) {
      is_a_run_next_ |= busy_bytes_ > 0 && fits_after_runs(total);
      waiting_.add(model, run);
      return std::nullopt;
    }
  }
  const uint64_t generation = device_.generation();
  Arena arena;
  if (bytes > 0 && !idle_.empty()) {
    // If all are too small, one is freed, so there are never more arenas than runs have been in flight.
    const auto nearest = std::min(std::ranges::lower_bound(idle_, bytes, {}, &Arena::bytes), idle_.end() - 1);
    idle_bytes_ -= nearest->bytes;
    if (nearest->bytes >= bytes && nearest->generation == generation &&
        fits(nearest->bytes + need.other_bytes))
      arena = std::move(*nearest);
    idle_.erase(nearest);
  }
  drop_idle_for(std::max(arena.bytes, bytes) + need.other_bytes);
  if (bytes > 0 && !arena.memory) {
    CUELIGHT_ASSIGN(std::shared_ptr<std::byte> memory, allocate(bytes));
    arena = {counted(std::move(memory), bytes, usage_), bytes, generation};
  }
  busy_bytes_ += arena.bytes + need.other_bytes;
  return arena;
}

void DeviceMemory::give_back(Arena arena, size_t other_bytes) {
  if (!arena.memory && other_bytes == 0) return;
  const std::lock_guard lock(*mutex_);
  busy_bytes_ -= other_bytes;
  if (arena.memory) {
    busy_bytes_ -= arena.bytes;
    idle_bytes_ += arena.bytes;
    const auto place = std::ranges::lower_bound(idle_, arena.bytes, {}, &Arena::bytes);
    idle_.insert(place, std::move(arena));
  }
  drop_idle_for(0);
  wake_waiters();
}

void DeviceMemory::drop_idle_arenas() {
  const std::lock_guard lock(*mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

size_t DeviceMemory::used() const {
  const std::lock_guard lock(*mutex_);
  return weight_bytes_ + held_bytes_ + busy_bytes_ + idle_bytes_;
}

size_t DeviceMemory::claimable_bytes(std::span<const Share* const> leaving) const {
  const std::lock_guard lock(*mutex_);
  return claimable_without(leaving);
}

}  // namespace cuelight
