#pragma once

#include <atomic>
#include <stop_token>

#include "cuelight/devices/device.h"
#include "cuelight/messages/protocol.h"

namespace cuelight {

// One shard's side of a run that several workers compute together, as the actors of its worker need it.
class ShardRun : public Peers {
 public:
  virtual ~ShardRun() = default;

  // Before each pass through a stage, which is the request `id`. A model without stages has one.
  virtual void begin_pass(RunId id) = 0;
  // After an await() that failed: has `wake` called once, from any thread, when it may be worth trying again.
  // False, and no call, if it is already.
  virtual bool call_on_arrival(std::function<void()> wake) = 0;
  // "worker HOST:PORT"
  virtual std::string awaited_worker() const = 0;
  // For a subscriber. It waits for the other shards' shares.
  virtual Result<Tensor> whole_weight(ValueId weight, const std::stop_token& cancel) = 0;

  // These are set before it begins.
  bool gathers_each_step = false;  // As in ShardPlace, and the same on all shards.
  bool is_recorded = false;
  // Runs that held memory or streams on one worker while they waited for them on another could deadlock. So
  // only the run that has the workers' turns waits. Any other fails with kUnavailable, and its client
  // sends it again to take a turn.
  bool has_turn = false;

  std::atomic<bool> are_cores_wanted = false;  // By a launch that waits for the device.
};

}  // namespace cuelight
