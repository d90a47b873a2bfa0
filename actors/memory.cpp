#include "cuelight/actors/memory.h"

namespace cuelight {

Result<Memory::Claim> Memory::claim_weights(size_t bytes) {
  std::unique_lock lock(mutex_);
  if (const size_t room = room_without({}); bytes > room)
    return unavailable("its weights need {} bytes, and the memory cap of {} leaves {}", bytes, cap_, room);
  drop_idle_for(bytes);
  weight_bytes_ += bytes;
  const auto share = shares_.insert(shares_.end(), {bytes});
  lock.unlock();
  return Claim(&*share, [this, share](const Share*) {
    const std::lock_guard released(mutex_);
    weight_bytes_ -= share->weight_bytes;
    shares_.erase(share);
  });
}

size_t Memory::room_without(std::span<const Share* const> leaving) const {
  size_t weights = 0;
  size_t arena = 0;
  for (const Share& share : shares_) {
    if (std::ranges::count(leaving, &share)) continue;
    weights += share.weight_bytes;
    arena = std::max(arena, share.largest_arena);
  }
  return cap_ - weights - arena;
}

Status Memory::check_fits(size_t arena_bytes) const {
  if (arena_bytes <= cap_ - weight_bytes_) return {};
  return unavailable(
      "a run needs an arena of {} bytes beside {} of weights; the memory cap is {}, and would have to be {}",
      arena_bytes, weight_bytes_, cap_, weight_bytes_ + arena_bytes);
}

Status Memory::check_arena(size_t bytes) const {
  const std::lock_guard lock(mutex_);
  return check_fits(bytes);
}

void Memory::drop_idle_for(size_t bytes) {
  while (!idle_.empty() && weight_bytes_ + busy_bytes_ + idle_bytes_ + bytes > cap_) {
    idle_bytes_ -= idle_.back().bytes;
    idle_.pop_back();
  }
}

Result<std::optional<Arena>> Memory::take_arena(Share& share, size_t bytes, const ActorRef& model,
                                                RunId run) {
  if (bytes == 0) return Arena();
  const std::lock_guard lock(mutex_);
  CUELIGHT_TRY(check_fits(bytes));
  share.largest_arena = std::max(share.largest_arena, bytes);
  // Behind those that wait already, or small runs would keep a large one waiting for ever.
  if (!waiting_.empty() || weight_bytes_ + busy_bytes_ + bytes > cap_) {
    waiting_.emplace_back(model, run);
    return std::nullopt;
  }
  const uint64_t generation = device_.generation();
  Arena arena;
  if (!idle_.empty()) {
    // If all are too small, one makes way, so there are never more arenas than runs have been in flight.
    const auto nearest = std::min(std::ranges::lower_bound(idle_, bytes, {}, &Arena::bytes), idle_.end() - 1);
    idle_bytes_ -= nearest->bytes;
    if (nearest->bytes >= bytes && nearest->generation == generation) arena = std::move(*nearest);
    idle_.erase(nearest);
  }
  if (!arena.memory) {
    drop_idle_for(bytes);
    CUELIGHT_ASSIGN(arena, device_.allocate(bytes));
    arena.generation = generation;
  }
  busy_bytes_ += arena.bytes;
  return arena;
}

void Memory::give_back(Arena arena) {
  if (!arena.memory) return;
  const std::lock_guard lock(mutex_);
  busy_bytes_ -= arena.bytes;
  idle_bytes_ += arena.bytes;
  const auto place = std::ranges::lower_bound(idle_, arena.bytes, {}, &Arena::bytes);
  idle_.insert(place, std::move(arena));
  for (const auto& [model, run] : std::exchange(waiting_, {}))
    model.send(make_frame(run, [](auto out) { out.setMemoryFreed(); }));
}

void Memory::drop_idle_arenas() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

size_t Memory::used() const {
  const std::lock_guard lock(mutex_);
  return weight_bytes_ + busy_bytes_ + idle_bytes_;
}

size_t Memory::room(std::span<const Share* const> leaving) const {
  const std::lock_guard lock(mutex_);
  return room_without(leaving);
}

}  // namespace cuelight
