#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "cuelight/actors/memory/memory_account.h"
#include "cuelight/actors/memory/usage_counter.h"
#include "cuelight/actors/options.h"
#include "cuelight/actors/system/actor.h"
#include "cuelight/devices/device.h"
#include "cuelight/messages/protocol.h"

namespace cuelight {

// The same memory, which counts in `usage` until it is freed.
std::shared_ptr<std::byte> counted(std::shared_ptr<std::byte> memory, size_t bytes,
                                   std::shared_ptr<UsageCounter> usage);

// Runs that need others to give back their arenas first. New runs go behind them, or small runs would keep a
// large one waiting for ever.
class WaitingRuns {
 public:
  bool is_empty() const { return runs_.empty(); }
  void add(const ActorRef& model, RunId run) { runs_.emplace_back(model, run); }
  // Each one's model gets a `memoryFreed`.
  void wake_all();

 private:
  std::vector<std::pair<ActorRef, RunId>> runs_;
};

// What a run, or one pass through a stage, takes at once.
struct RunNeed {
  size_t arena_bytes = 0;
  size_t other_bytes = 0;            // What counts of its tensors outside the arena, and of its scratch.
  MemoryAccount* account = nullptr;  // Of the run that the pass belongs to.
};

// A device's memory: the weights of its models, and the arenas and tensors of their runs, under one cap.
class DeviceMemory {
 public:
  // What one model holds of the cap for as long as this lives. Only the DeviceMemory touches it.
  struct Share {
    size_t weight_bytes = 0;
    size_t largest_run = 0;  // Of its schedules so far. No later model may take the memory for one of these.
  };
  using Claim = std::shared_ptr<Share>;

  // A cap of 0 is none.
  DeviceMemory(Device& device, size_t cap, std::shared_ptr<Allocator> allocator);

  // Before it has any model.
  void default_cap_to(size_t cap) { cap_ = has_cap() ? cap_ : cap; }

  // Arenas that are in use do not count: no more are given out until all fits again.
  Result<Claim> claim_weights(size_t bytes);
  // Likewise. It cannot fail to shrink.
  Status resize_claim(Share& share, size_t bytes);
  // Before weights are packed: waits until the runs in flight leave space for all that is claimed. A run that
  // has an account does not wait for the others that have one, as they may be waiting for it.
  Status await_free_memory(const MemoryAccount* own, bool can_wait);
  // Reserves the memory for such a run, if it can ever be had beside the weights.
  Status reserve(Share& share, const RunNeed& need);
  // Empty if other runs must end first. `model` then gets a `memoryFreed` for `run`, and asks again.
  Result<std::optional<Arena>> take(Share& share, const RunNeed& need, const ActorRef& model, RunId run);
  void give_back(Arena arena, size_t other_bytes);
  void drop_idle_arenas();
  // Its work fails if it needs more than the weights leave, and otherwise waits for memory. When all accounts
  // that hold any wait for each other, the youngest that can begin again is refused, or else the largest.
  MemoryAccount::Owner open_account(MemoryAccount::StartOrder start_order = {}, bool can_wait = true);

  // From the user's allocator, or else the device. It counts for nothing yet.
  Result<std::shared_ptr<std::byte>> allocate(size_t bytes);
  bool has_allocator() const { return user_allocator_ != nullptr; }

  // Of packed weights and arenas, busy or idle.
  const std::shared_ptr<UsageCounter>& usage() const { return usage_; }
  size_t cap() const { return cap_; }
  bool has_cap() const { return cap_ != SIZE_MAX; }
  // What counts against the cap.
  size_t used() const;
  // What a model could claim once these have gone.
  size_t claimable_bytes(std::span<const Share* const> leaving) const;

 private:
  friend MemoryAccount;
  struct UserAllocator;
  static constexpr std::chrono::milliseconds kStopCheckInterval{10};  // While a thread waits for memory.

  // These need the mutex.
  Status reserve_locked(Share& share, const RunNeed& need) const;
  Result<bool> grant(MemoryAccount& account, size_t bytes);
  bool fits(size_t bytes) const { return weight_bytes_ + held_bytes_ + busy_bytes_ + bytes <= cap_; }
  bool fits_after_runs(size_t bytes) const { return weight_bytes_ + held_bytes_ + bytes <= cap_; }
  bool is_anyone_ahead() const;
  void break_deadlock();
  void wake_waiters();
  size_t claimable_without(std::span<const Share* const> leaving) const;
  void drop_idle_for(size_t bytes);

  Device& device_;
  size_t cap_;
  std::shared_ptr<UserAllocator> user_allocator_;
  std::shared_ptr<UsageCounter> usage_ = std::make_shared<UsageCounter>();
  std::shared_ptr<std::mutex> mutex_ = std::make_shared<std::mutex>();
  std::condition_variable memory_freed_;
  std::list<Share> shares_;
  size_t weight_bytes_ = 0;
  size_t busy_bytes_ = 0;  // Of runs that have all they need.
  size_t held_bytes_ = 0;  // Of the accounts.
  std::vector<MemoryAccount*> accounts_;
  size_t idle_bytes_ = 0;
  std::vector<Arena> idle_;  // By size.
  WaitingRuns waiting_;
  bool is_a_run_next_ = false;  // One of those needs only the runs in flight to end.
};

}  // namespace cuelight
