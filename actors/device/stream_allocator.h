#pragma once

#include <deque>
#include <map>

#include "cuelight/actors/device/launch.h"

namespace cuelight {

// A device's pools of streams and events, and the cores that runs have reserved. A run gets all that it
// needs at once or waits holding nothing, so runs cannot block each other for ever.
class StreamAllocator {
 public:
  static constexpr uint64_t kDevicePool = 0;

  struct LeaseRequest {
    RunId run{};
    ActorRef model;
    uint64_t pool = kDevicePool;
    std::optional<uint64_t> own_stream;
    uint32_t streams = 1;
    uint32_t events = 0;
    int reserved_cores = 0;
    int priority = 0;
    std::shared_ptr<RunWork> single_launch;  // Of a run that is one launch.
  };

  struct Grant {
    LeaseRequest request;
    std::vector<uint64_t> stream_ids;
    std::vector<uint32_t> events;  // Their places in the pool.
    std::shared_ptr<Lease> lease;
  };

  StreamAllocator(int cores, std::function<ActorRef(uint64_t id)> spawn_stream)
      : unreserved_cores_(cores), spawn_stream_(std::move(spawn_stream)) {}

  void open_pool(uint64_t id, uint32_t streams, uint32_t events);
  // No run may be using it. Returns its streams' actors.
  std::vector<ActorRef> close_pool(uint64_t id);

  void add(LeaseRequest request);
  // Grants the first request that can be, and that does not overtake an earlier one short of the same thing.
  const Grant* grant_next();
  bool is_held_by(RunId run) const { return grants_.contains(run); }
  void release(RunId run);

  struct Withdrawn {
    ActorRef model;
    std::string waited_for;
  };
  // Empty unless the run was still waiting.
  std::optional<Withdrawn> withdraw(RunId run);

  std::vector<LeaseRequest> withdraw_all() { return std::exchange(waiting_, {}); }
  const std::map<RunId, Grant>& grants() const { return grants_; }
  // While none is leased. The pools make new ones on demand.
  std::vector<ActorRef> take_streams();

  size_t streams_made() const;
  size_t streams_leased() const;
  size_t waiting() const { return waiting_.size(); }

 private:
  // Grows on demand up to its limit, and hands out the most recently used first.
  template <class T>
  struct FreeList {
    uint32_t limit = 0;
    std::deque<T> items;
    std::vector<uint32_t> free;

    size_t available() const { return limit - items.size() + free.size(); }
    uint32_t take();
  };
  struct Pool {
    FreeList<ActorRef> streams;
    FreeList<EventFlag> events;
  };
  enum class Shortage : uint8_t { kNone, kOwnStream, kPool, kCores };

  Shortage shortage_of(const LeaseRequest& request) const;
  static uint64_t pool_of(const LeaseRequest& request, size_t logical_stream);
  const Grant& grant(LeaseRequest request);

  int unreserved_cores_;
  std::function<ActorRef(uint64_t)> spawn_stream_;
  std::map<uint64_t, Pool> pools_;
  std::vector<LeaseRequest> waiting_;  // By priority, then arrival.
  std::map<RunId, Grant> grants_;
};

}  // namespace cuelight
