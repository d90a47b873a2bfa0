#include "cuelight/actors/memory.h"

#include "cuelight/actors/guarded.h"

namespace cuelight {

std::string size_text(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; amount >= 1024 && prefixes.size() > 1; amount /= 1024) prefixes.remove_prefix(1);
  return fmt::format("{} bytes ({:.1f} {}iB)", bytes, amount, prefixes.front());
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> is_before;
  return !a.empty() && !b.empty() && is_before(a.data(), b.data() + b.size()) &&
         is_before(b.data(), a.data() + a.size());
}

std::shared_ptr<std::byte> counted(std::shared_ptr<std::byte> memory, size_t bytes,
                                   std::shared_ptr<Gauge> gauge) {
  gauge->add(bytes);
  std::byte* start = memory.get();
  return {start, [memory = std::move(memory), bytes, gauge = std::move(gauge)](std::byte*) mutable {
            memory.reset();
            gauge->subtract(bytes);
          }};
}

void WaitingRuns::wake_all() {
  for (const auto& [model, run] : std::exchange(runs_, {}))
    model.send(make_frame(run, [](auto out) { out.setMemoryFreed(); }));
}

struct Memory::Lender {
  std::shared_ptr<Allocator> allocator;
  std::mutex mutex;  // It gets one call at a time.
};

Memory::Memory(Device& device, size_t cap, std::shared_ptr<Allocator> allocator)
    : device_(device), cap_(cap == 0 ? SIZE_MAX : cap) {
  if (!allocator) return;
  lender_ = std::make_shared<Lender>();
  lender_->allocator = std::move(allocator);
}

Result<std::shared_ptr<std::byte>> Memory::allocate(size_t bytes) {
  if (!lender_) return device_.allocate(bytes).map([](const Arena& arena) { return arena.memory; });
  return guarded([&]() -> Result<std::shared_ptr<std::byte>> {
    std::unique_lock lock(lender_->mutex);
    auto* start = static_cast<std::byte*>(lender_->allocator->allocate(bytes));
    lock.unlock();
    if (!start) return unavailable("the allocator has no {}", size_text(bytes));
    std::shared_ptr<std::byte> memory(start, [lender = lender_, bytes](std::byte* freed) {
      const std::lock_guard freeing(lender->mutex);
      lender->allocator->free(freed, bytes);
    });
    if (reinterpret_cast<uintptr_t>(start) % kTensorAlignment == 0) return memory;
    return invalid("the allocator gave memory that is not aligned to {} bytes", kTensorAlignment);
  });
}

Result<Memory::Claim> Memory::claim_weights(size_t bytes) {
  std::unique_lock lock(mutex_);
  if (const size_t room = room_without({}); bytes > room)
    return unavailable("its weights need {}, and the memory cap of {} leaves {}", size_text(bytes),
                       size_text(cap_), size_text(room));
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

Status Memory::resize_claim(Share& share, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > share.weight_bytes) {
    if (const size_t room = share.weight_bytes + room_without({}); bytes > room)
      return unavailable("the memory cap of {} leaves {} for the model's weights", size_text(cap_),
                         size_text(room));
    drop_idle_for(bytes - share.weight_bytes);
  }
  weight_bytes_ = weight_bytes_ - std::exchange(share.weight_bytes, bytes) + bytes;
  return {};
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

Status Memory::reserve(Share& share, size_t arena_bytes) const {
  if (arena_bytes <= cap_ - weight_bytes_) {
    share.largest_arena = std::max(share.largest_arena, arena_bytes);
    return {};
  }
  return unavailable(
      "a run needs an arena of {} beside {} of weights; the memory cap is {}, and would have to be {}",
      size_text(arena_bytes), size_text(weight_bytes_), size_text(cap_),
      size_text(weight_bytes_ + arena_bytes));
}

Status Memory::reserve_arena(Share& share, size_t bytes) {
  const std::lock_guard lock(mutex_);
  return reserve(share, bytes);
}

Status Memory::await_room() {
  constexpr std::chrono::seconds kPatience{30};  // Other models' schedules may be waiting behind this one.
  std::unique_lock lock(mutex_);
  if (arena_returned_.wait_for(lock, kPatience, [this] { return weight_bytes_ + busy_bytes_ <= cap_; }))
    return {};
  return unavailable("other runs still hold {} of the memory cap of {}", size_text(busy_bytes_),
                     size_text(cap_));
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
  CUELIGHT_TRY(reserve(share, bytes));
  if (!waiting_.is_empty() || weight_bytes_ + busy_bytes_ + bytes > cap_) {
    waiting_.add(model, run);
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
    CUELIGHT_ASSIGN(std::shared_ptr<std::byte> memory, allocate(bytes));
    arena = {counted(std::move(memory), bytes, gauge_), bytes, generation};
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
  drop_idle_for(0);
  arena_returned_.notify_all();
  waiting_.wake_all();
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
