#pragma once

#include <atomic>
#include "cuelight/actors/api/call_counter.h"
#include "cuelight/actors/cluster/cluster.h"
#include "cuelight/actors/cuelight.h"
#include "cuelight/actors/memory/device_memory.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/system/message_log.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/actors/system/services.h"
#include "cuelight/actors/system/work_queue.h"
#include "cuelight/devices/signal.h"
#include "cuelight/runtime/custom/registry.h"

namespace cuelight {

// What stands behind a Runtime. No actor is the last to hold it, so it ends on a caller's thread.
struct Runtime::State {
  // With workers it has links in any case.
  enum class Links : bool { kIfNeeded, kAlways };
  static Result<std::shared_ptr<State>> create(const RuntimeOptions& options, TestSeams seams = {},
                                               Links links = Links::kIfNeeded);
  State(std::unique_ptr<Device> opened, const RuntimeOptions& options, TestSeams seams, bool with_middleman);
  ~State();

  // The actor that checks task graphs for verify() and compile().
  const ActorRef& deadlock_checker() const { return remote_checker ? remote_checker : device_actor; }
  // For a message that gets no answer. It is handled on this thread where possible.
  void tell(const ActorRef& actor, const Frame& frame);
  // Returns its id, which is also that of its first stream.
  uint64_t open_pool(const PoolLimits& limits);

  // Calls send(answer), and lends the calling thread to `run` until something has called answer(result).
  template <class T, class Send>
  Result<T> await(RunId run, Send send) {
    struct Slot {
      Result<T> result = Failure(Error());
      std::atomic<bool> full = false;
      Signal filled;
    };
    const auto slot = std::make_shared<Slot>();
    services.scheduler.lend(run, [&] {
      send([slot](Result<T> result) {
        slot->result = std::move(result);
        slot->full = true;
        slot->filled.raise();
      });
    });
    const auto is_full = [&] { return slot->full.load(); };
    if (!is_full() && !services.scheduler.spin(is_full)) slot->filled.sleep(is_full);
    return std::move(slot->result);
  }

  OperatorRegistry custom_operators;  // It does not change once the runtime is made.
  Log log;
  MessageLog messages;
  std::unique_ptr<Device> device;
  DeviceMemory memory;
  std::unique_ptr<ActorSystem> actors;
  Services services;
  ActorRef device_actor;
  ActorRef run_order;
  ActorRef remote_checker;  // Has a worker's device check task graphs.
  PoolLimits device_pool;
  std::unique_ptr<Network> network;
  std::unique_ptr<Cluster> cluster;  // Null without workers.
  // For runs that are observed or have stages, and have no caller. Each model bounds its own share.
  WorkQueue run_threads{"cuelight.runs", SIZE_MAX, 0};
  WorkQueue callbacks{"cuelight.done", 1, 0};
  // Ids of streams, and of the other resources of the run order.
  std::atomic<uint64_t> next_resource = 0;
  std::mutex models_mutex;
  std::map<const void*, ActorRef> models;
  CallCounter quitting_models;  // Their actors have been told to quit, and have not answered.
};

}  // namespace cuelight
