#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "cuelight/actors/gauge.h"
#include "cuelight/actors/options.h"
#include "cuelight/actors/run.h"

namespace cuelight {

// "1572864 bytes (1.5 MiB)"
std::string size_text(size_t bytes);

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b);

// The same memory, which counts on the gauge until it is freed.
std::shared_ptr<std::byte> counted(std::shared_ptr<std::byte> memory, size_t bytes,
                                   std::shared_ptr<Gauge> gauge);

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

// A device's memory: the weights of its models, and the arenas that their runs share, under one cap.
class Memory {
 public:
  // What one model holds of the cap for as long as this lives. Only the Memory touches it.
  struct Share {
    size_t weight_bytes = 0;
    size_t largest_arena = 0;  // Of its schedules so far. No later model may take the room for one of these.
  };
  using Claim = std::shared_ptr<Share>;

  // A cap of 0 is none.
  Memory(Device& device, size_t cap, std::shared_ptr<Allocator> allocator);

  // Arenas that are in use do not count: no more are given out until all fits again.
  Result<Claim> claim_weights(size_t bytes);
  // Likewise. It cannot fail to shrink.
  Status resize_claim(Share& share, size_t bytes);
  // Before weights are packed: waits until the arenas in use leave room for all that is claimed.
  Status await_room();
  // Keeps the room for an arena of that size, if it can ever be had beside the weights.
  Status reserve_arena(Share& share, size_t bytes);
  // Empty if other runs must end first. `model` then gets a `memoryFreed` for `run`, and asks again.
  Result<std::optional<Arena>> take_arena(Share& share, size_t bytes, const ActorRef& model, RunId run);
  void give_back(Arena arena);
  void drop_idle_arenas();

  // From the user's allocator, or else the device. It counts for nothing yet.
  Result<std::shared_ptr<std::byte>> allocate(size_t bytes);
  bool has_allocator() const { return lender_ != nullptr; }

  // Of packed weights and arenas, busy or idle.
  const std::shared_ptr<Gauge>& gauge() const { return gauge_; }
  size_t cap() const { return cap_; }
  // What counts against the cap.
  size_t used() const;
  // What a model could claim once these have gone.
  size_t room(std::span<const Share* const> leaving) const;

 private:
  struct Lender;

  Status reserve(Share& share, size_t arena_bytes) const;
  size_t room_without(std::span<const Share* const> leaving) const;
  void drop_idle_for(size_t bytes);

  Device& device_;
  size_t cap_;
  std::shared_ptr<Lender> lender_;
  std::shared_ptr<Gauge> gauge_ = std::make_shared<Gauge>();
  mutable std::mutex mutex_;
  std::condition_variable arena_returned_;
  std::list<Share> shares_;
  size_t weight_bytes_ = 0;
  size_t busy_bytes_ = 0;
  size_t idle_bytes_ = 0;
  std::vector<Arena> idle_;  // By size.
  WaitingRuns waiting_;
};

}  // namespace cuelight
