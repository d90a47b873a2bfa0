#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/model/request.h"

namespace cuelight {

// Orders the runs that share a resource: a caller's stream, a state tensor, or a model's share of the run
// threads. A request queues for all its resources at once, and is answered when it is first at each. So calls
// go in the order that they were made, and cannot block each other.
std::unique_ptr<Actor> make_run_order(const Services& services);

// A claim on some resources, which it releases when it ends.
class OrderTicket {
 public:
  explicit OrderTicket(Runtime::State& runtime) : runtime_(runtime) {}
  OrderTicket(const OrderTicket&) = delete;
  OrderTicket& operator=(const OrderTicket&) = delete;
  ~OrderTicket();

  // Calls `done` in a handler, or at once if it is cancelled already. This must last until then. All who
  // share a resource give the same `capacity`: how many may hold it at once.
  void request_access(std::vector<uint64_t> resources, const RunSettings& settings,
                      std::function<void(Status)> done, size_t capacity = 1,
                      std::chrono::nanoseconds time_used = {});
  // Likewise, and waits. Each run ahead of it has a deadline, so it needs none.
  Status acquire(std::vector<uint64_t> resources, const std::stop_token& cancel = {});

 private:
  Runtime::State& runtime_;
  std::optional<RunId> id_;
};

}  // namespace cuelight
