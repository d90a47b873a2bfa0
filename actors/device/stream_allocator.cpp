#include "cuelight/actors/device/stream_allocator.h"

namespace cuelight {

template <class T>
uint32_t StreamAllocator::FreeList<T>::take() {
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

void StreamAllocator::add(LeaseRequest request) {
  // A stream keeps its runs in order, whatever their priorities.
  const auto stays_ahead = [&](const LeaseRequest& other) {
    return other.priority >= request.priority ||
           (request.own_stream && other.own_stream == request.own_stream);
  };
  waiting_.insert(std::find_if(waiting_.rbegin(), waiting_.rend(), stays_ahead).base(), std::move(request));
}

StreamAllocator::Shortage StreamAllocator::shortage_of(const LeaseRequest& request) const {
  if (request.own_stream && pools_.at(*request.own_stream).streams.available() == 0)
    return Shortage::kOwnStream;
  const Pool& pool = pools_.at(request.pool);
  if (pool.streams.available() + request.own_stream.has_value() < request.streams ||
      pool.events.available() < request.events) {
    return Shortage::kPool;
  }
  return request.reserved_cores > unreserved_cores_ ? Shortage::kCores : Shortage::kNone;
}

const StreamAllocator::Grant* StreamAllocator::grant_next() {
  std::vector<uint64_t> blocked_pools;
  bool cores_are_blocked = false;
  const auto is_blocked = [&](uint64_t pool) { return std::ranges::count(blocked_pools, pool) > 0; };
  for (auto request = waiting_.begin(); request != waiting_.end(); ++request) {
    const Shortage shortage = shortage_of(*request);
    const bool would_overtake = is_blocked(pool_of(*request, 0)) ||
                                (request->streams > 1 && is_blocked(request->pool)) ||
                                (request->reserved_cores > 0 && cores_are_blocked);
    if (shortage == Shortage::kNone && !would_overtake) {
      LeaseRequest granted = std::move(*request);
      waiting_.erase(request);
      return &grant(std::move(granted));
    }
    if (request->own_stream) blocked_pools.push_back(*request->own_stream);
    if (shortage == Shortage::kPool) blocked_pools.push_back(request->pool);
    cores_are_blocked |= shortage == Shortage::kCores;
  }
  return nullptr;
}

uint64_t StreamAllocator::pool_of(const LeaseRequest& request, size_t logical_stream) {
  return logical_stream == 0 ? request.own_stream.value_or(request.pool) : request.pool;
}

const StreamAllocator::Grant& StreamAllocator::grant(LeaseRequest request) {
  Grant& held = grants_[request.run];
  const auto lease = held.lease = std::make_shared<Lease>();
  for (uint32_t logical = 0; logical < request.streams; ++logical) {
    const uint64_t pool = pool_of(request, logical);
    FreeList<ActorRef>& streams = pools_.at(pool).streams;
    const uint32_t index = streams.take();
    if (!streams.items[index]) streams.items[index] = spawn_stream_(pool + index);
    held.stream_ids.push_back(pool + index);
    lease->streams.add(streams.items[index]);
  }
  FreeList<EventFlag>& events = pools_.at(request.pool).events;
  while (held.events.size() < request.events) {
    EventFlag& flag = events.items[held.events.emplace_back(events.take())];
    flag.store(false, std::memory_order_relaxed);
    lease->events.add(&flag);
  }
  unreserved_cores_ -= request.reserved_cores;
  held.request = std::move(request);
  return held;
}

void StreamAllocator::release(RunId run) {
  const auto released = grants_.extract(run);
  const Grant& grant = released.mapped();
  // Last first, so that the next run of the model gets the same bindings.
  for (size_t logical = grant.stream_ids.size(); logical-- > 0;) {
    const uint64_t pool = pool_of(grant.request, logical);
    pools_.at(pool).streams.free.push_back(grant.stream_ids[logical] - pool);
  }
  std::ranges::copy(grant.events, std::back_inserter(pools_.at(grant.request.pool).events.free));
  unreserved_cores_ += grant.request.reserved_cores;
}

std::optional<StreamAllocator::Withdrawn> StreamAllocator::withdraw(RunId run) {
  const auto request = std::ranges::find(waiting_, run, &LeaseRequest::run);
  if (request == waiting_.end()) return std::nullopt;
  Withdrawn withdrawn{request->model, "its turn behind other runs that wait for streams"};
  const Shortage shortage = shortage_of(*request);
  if (shortage == Shortage::kOwnStream) {
    withdrawn.waited_for = fmt::format("stream {}, which another run had", pool_of(*request, 0));
  } else if (shortage == Shortage::kPool) {
    const Pool& pool = pools_.at(request->pool);
    withdrawn.waited_for =
        fmt::format("{} streams and {} events, of which its pool had {} and {} free", request->streams,
                    request->events, pool.streams.available(), pool.events.available());
  } else if (shortage == Shortage::kCores) {
    withdrawn.waited_for = fmt::format("{} to reserve, of which other runs had left {}",
                                       cores_text(request->reserved_cores), unreserved_cores_);
  }
  waiting_.erase(request);
  return withdrawn;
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
  for (const auto& [run, held] : grants_) count += held.stream_ids.size();
  return count;
}

}  // namespace cuelight
