#pragma once

#include <mutex>

#include "cuelight/actors/run.h"

namespace cuelight {

// A device's memory: the weights of its models, and the arenas that their runs share, under one cap.
class Memory {
 public:
  // Holds its bytes of the cap for as long as it lives.
  using Claim = std::shared_ptr<const size_t>;

  // A cap of 0 is none.
  Memory(Device& device, size_t cap) : device_(device), cap_(cap == 0 ? SIZE_MAX : cap) {}

  Result<Claim> claim_weights(size_t bytes);
  // Whether an arena of that size can ever be had beside the weights.
  Status check_arena(size_t bytes) const;
  // Empty if other runs must end first. `model` then gets a `memoryFreed` for `run`, and asks again.
  Result<std::optional<Arena>> take_arena(size_t bytes, const ActorRef& model, RunId run);
  void give_back(Arena arena);
  void drop_idle_arenas();

  size_t cap() const { return cap_; }
  size_t used() const;
  // What a model that came now could claim.
  size_t room() const;

 private:
  Status check_fits(size_t arena_bytes) const;
  void drop_idle_for(size_t bytes);

  Device& device_;
  size_t cap_;
  mutable std::mutex mutex_;
  size_t weight_bytes_ = 0;
  size_t busy_bytes_ = 0;
  size_t idle_bytes_ = 0;
  std::vector<Arena> idle_;  // By size.
  std::vector<std::pair<ActorRef, RunId>> waiting_;
};

}  // namespace cuelight
