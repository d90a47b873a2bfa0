#include "cuelight/actors/device/stream_allocator.h"

namespace cuelight {

template <class T>
uint32_t StreamAllocator::Shelf<T>::take() {
  if (free.empty()) {
    items.emplace_back();
    return items.size() - 1;
  }
  const uint32_t index = free.back();
  free.pop_back();
  return index;
}

void StreamAllocator::open_pool(uint64_t id, uint32_t streams, uint32_t events) {
  Pool& pool = pools_[id];
  pool.streams.limit = streams;
  pool.events.limit = events;
}

std::vector<ActorRef> StreamAllocator::close_pool(uint64_t id) {
  const auto closed = pools_.extract(id);
  const std::deque<ActorRef>& actors = closed.mapped().streams.items;
  return {actors.begin(), actors.end()};
}

std::vector<ActorRef> StreamAllocator::close_all() {
  std::vector<ActorRef> actors;
  while (!pools_.empty()) std::ranges::move(close_pool(pools_.begin()->first), std::back_inserter(actors));
  return actors;
}

void StreamAllocator::request(Wish wish) {
  // A stream keeps its runs in order, whatever their priorities.
  const auto stays_ahead = [&](const Wish& other) {
    return other.priority >= wish.priority || (wish.own_stream && other.own_stream == wish.own_stream);
  };
  waiting_.insert(std::find_if(waiting_.rbegin(), waiting_.rend(), stays_ahead).base(), std::move(wish));
}

StreamAllocator::Shortage StreamAllocator::shortage_of(const Wish& wish) const {
  if (wish.own_stream && pools_.at(*wish.own_stream).streams.available() == 0) return Shortage::kOwnStream;
  const Pool& pool = pools_.at(wish.pool);
  if (pool.streams.available() + wish.own_stream.has_value() < wish.streams ||
      pool.events.available() < wish.events) {
    return Shortage::kPool;
  }
  return wish.reserved_cores > unreserved_cores_ ? Shortage::kCores : Shortage::kNone;
}

const StreamAllocator::Grant* StreamAllocator::grant_next() {
  std::vector<uint64_t> spoken_for;
  bool cores_are_spoken_for = false;
  const auto is_spoken_for = [&](uint64_t pool) { return std::ranges::count(spoken_for, pool) > 0; };
  for (auto wish = waiting_.begin(); wish != waiting_.end(); ++wish) {
    const Shortage shortage = shortage_of(*wish);
    const bool would_pass = is_spoken_for(pool_of(*wish, 0)) ||
                            (wish->streams > 1 && is_spoken_for(wish->pool)) ||
                            (wish->reserved_cores > 0 && cores_are_spoken_for);
    if (shortage == Shortage::kNone && !would_pass) {
      Wish granted = std::move(*wish);
      waiting_.erase(wish);
      return &grant(std::move(granted));
    }
    if (wish->own_stream) spoken_for.push_back(*wish->own_stream);
    if (shortage == Shortage::kPool) spoken_for.push_back(wish->pool);
    cores_are_spoken_for |= shortage == Shortage::kCores;
  }
  return nullptr;
}

uint64_t StreamAllocator::pool_of(const Wish& wish, size_t logical_stream) {
  return logical_stream == 0 ? wish.own_stream.value_or(wish.pool) : wish.pool;
}

const StreamAllocator::Grant& StreamAllocator::grant(Wish wish) {
  Held& held = held_[wish.run];
  const auto lease = held.grant.lease = std::make_shared<Lease>();
  for (uint32_t logical = 0; logical < wish.streams; ++logical) {
    const uint64_t pool = pool_of(wish, logical);
    Shelf<ActorRef>& streams = pools_.at(pool).streams;
    const uint32_t index = streams.take();
    if (!streams.items[index]) streams.items[index] = spawn_stream_(pool + index);
    held.grant.stream_ids.push_back(pool + index);
    lease->streams.add(streams.items[index]);
  }
  Shelf<EventFlag>& events = pools_.at(wish.pool).events;
  while (held.events.size() < wish.events) {
    EventFlag& flag = events.items[held.events.emplace_back(events.take())];
    flag.store(false, std::memory_order_relaxed);
    lease->events.add(&flag);
  }
  unreserved_cores_ -= wish.reserved_cores;
  held.grant.wish = std::move(wish);
  return held.grant;
}

void StreamAllocator::release(RunId run) {
  const auto released = held_.extract(run);
  const auto& [grant, events] = released.mapped();
  // Last first, so that the next run of the model gets the same bindings.
  for (size_t logical = grant.stream_ids.size(); logical-- > 0;) {
    const uint64_t pool = pool_of(grant.wish, logical);
    pools_.at(pool).streams.free.push_back(grant.stream_ids[logical] - pool);
  }
  std::ranges::copy(events, std::back_inserter(pools_.at(grant.wish.pool).events.free));
  unreserved_cores_ += grant.wish.reserved_cores;
}

std::optional<StreamAllocator::Withdrawn> StreamAllocator::withdraw(RunId run) {
  const auto wish = std::ranges::find(waiting_, run, &Wish::run);
  if (wish == waiting_.end()) return std::nullopt;
  Withdrawn withdrawn{wish->model, "its turn behind other runs that wait for streams"};
  const Shortage shortage = shortage_of(*wish);
  if (shortage == Shortage::kOwnStream) {
    withdrawn.waited_for = fmt::format("stream {}, which another run had", pool_of(*wish, 0));
  } else if (shortage == Shortage::kPool) {
    const Pool& pool = pools_.at(wish->pool);
    withdrawn.waited_for =
        fmt::format("{} streams and {} events, of which its pool had {} and {} free", wish->streams,
                    wish->events, pool.streams.available(), pool.events.available());
  } else if (shortage == Shortage::kCores) {
    withdrawn.waited_for = fmt::format("{} to reserve, of which other runs had left {}",
                                       cores_text(wish->reserved_cores), unreserved_cores_);
  }
  waiting_.erase(wish);
  return withdrawn;
}

std::vector<const StreamAllocator::Wish*> StreamAllocator::holders() const {
  std::vector<const Wish*> wishes;
  wishes.reserve(held_.size());
  for (const auto& [run, held] : held_) wishes.push_back(&held.grant.wish);
  return wishes;
}

std::vector<ActorRef> StreamAllocator::take_streams() {
  std::vector<ActorRef> actors;
  for (auto& [id, pool] : pools_) {
    std::ranges::move(pool.streams.items, std::back_inserter(actors));
    pool.streams = {pool.streams.limit};
  }
  return actors;
}

size_t StreamAllocator::streams_made() const {
  size_t count = 0;
  for (const auto& [id, pool] : pools_) count += pool.streams.items.size();
  return count;
}

size_t StreamAllocator::streams_leased() const {
  size_t count = 0;
  for (const auto& [run, held] : held_) count += held.grant.stream_ids.size();
  return count;
}

}  // namespace cuelight
