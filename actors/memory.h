#pragma once

#include <list>
#include <mutex>

#include "cuelight/actors/run.h"

namespace cuelight {

// A device's memory: the weights of its models, and the arenas that their runs share, under one cap.
class Memory {
 public:
  // What one model holds of the cap for as long as this lives. Only the Memory touches it.
  struct Share {
    size_t weight_bytes = 0;
    size_t largest_arena = 0;  // Of its runs so far. No later model may take the room for one of these.
  };
  using Claim = std::shared_ptr<Share>;

  // A cap of 0 is none.
  Memory(Device& device, size_t cap) : device_(device), cap_(cap == 0 ? SIZE_MAX : cap) {}

  // Arenas that are in use do not count: no more are given out until all fits again.
  Result<Claim> claim_weights(size_t bytes);
  // Whether an arena of that size can ever be had beside the weights.
  Status check_arena(size_t bytes) const;
  // Empty if other runs must end first. `model` then gets a `memoryFreed` for `run`, and asks again.
  Result<std::optional<Arena>> take_arena(Share& share, size_t bytes, const ActorRef& model, RunId run);
  void give_back(Arena arena);
  void drop_idle_arenas();

  size_t cap() const { return cap_; }
  size_t used() const;
  // What a model could claim once these have gone.
  size_t room(std::span<const Share* const> leaving) const;

 private:
  Status check_fits(size_t arena_bytes) const;
  size_t room_without(std::span<const Share* const> leaving) const;
  void drop_idle_for(size_t bytes);

  Device& device_;
  size_t cap_;
  mutable std::mutex mutex_;
  std::list<Share> shares_;
  size_t weight_bytes_ = 0;
  size_t busy_bytes_ = 0;
  size_t idle_bytes_ = 0;
  std::vector<Arena> idle_;  // By size.
  std::vector<std::pair<ActorRef, RunId>> waiting_;
};

}  // namespace cuelight
