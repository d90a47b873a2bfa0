#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/model/request.h"

namespace cuelight {

// Keeps a line for each caller's stream and each state tensor. A request joins all its lines at once, and is
// answered when it heads them all, so calls go in the order that they were made and cannot block each other.
// Each model also has a line for its guiding threads, which several runs head at once.
std::unique_ptr<Actor> make_run_order(const Services& services);

// One place in some of the usher's lines, which it gives up when it ends.
class OrderTicket {
 public:
  explicit OrderTicket(Runtime::State& runtime) : runtime_(runtime) {}
  OrderTicket(const OrderTicket&) = delete;
  OrderTicket& operator=(const OrderTicket&) = delete;
  ~OrderTicket();

  // Calls `done` in a handler, or at once if it is cancelled already. This must last until then. All
  // who join a line give the same `width`: the number that have their turn at once.
  void ask(std::vector<uint64_t> lines, const RunSettings& settings, std::function<void(Status)> done,
           size_t width = 1, std::chrono::nanoseconds time_used = {});
  // Likewise, and waits. Each run ahead of it has a deadline, so it needs none.
  Status take(std::vector<uint64_t> lines, const std::stop_token& cancel = {});

 private:
  Runtime::State& runtime_;
  std::optional<RunId> id_;
};

}  // namespace cuelight
