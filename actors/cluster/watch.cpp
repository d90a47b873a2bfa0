#include <set>

#include "cuelight/actors/cluster/watch_actor.h"
#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/plan/plan_file.h"

namespace cuelight {
namespace {

// After a stop, for the runs that are being watched to end. A longer one is left half seen.
constexpr std::chrono::seconds kLastRunsTimeout{5};

Result<std::shared_ptr<Runtime::State>> runtime_to_watch(const std::string& address,
                                                         const RuntimeOptions& given) {
  CUELIGHT_TRY(check_address(address));
  return Runtime::State::create(
      {.threads = 1, .log_level = given.log_level, .cluster = {.keys = given.cluster.keys}}, {},
      Runtime::State::Links::kAlways);
}

// The side of a watch that the caller's thread does, as subscribers may block when they are attached.
class Watch {
 public:
  Watch(std::shared_ptr<Runtime::State> runtime, const std::string& address, Watcher& watcher)
      : runtime_(std::move(runtime)),
        watcher_(watcher),
        actor_(runtime_->actors->spawn(make_watch_actor(*runtime_, address, events_))) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { runtime_->tell(actor_, quit_frame()); }

  Status follow(const std::stop_token& stop) {
    runtime_->tell(actor_, make_frame({}, [](auto out) { out.setWatch(); }));
    std::optional<Status> end;
    while (!end) end = handle(next(stop));
    for (const uint64_t part_id : part_ids_) watcher_.model_went(part_id);
    return *end;
  }

 private:
  WatchEvents::Item next(const std::stop_token& stop) {
    if (!give_up_ && stop.stop_requested()) {
      give_up_ = std::chrono::steady_clock::now() + kLastRunsTimeout;
      runtime_->tell(actor_, make_frame({}, [](auto out) { out.setUnwatch(); }));
    }
    std::unique_lock lock(events_->mutex);
    const auto has_event = [this] { return !events_->items.empty(); };
    if (give_up_ && !events_->changed.wait_until(lock, *give_up_, has_event)) {
      lock.unlock();
      runtime_->tell(actor_, cancel_frame());
      lock.lock();
      events_->changed.wait(lock, has_event);
    }
    if (!events_->changed.wait(lock, stop, has_event)) {
      lock.unlock();
      return next(stop);
    }
    WatchEvents::Item item = std::move(events_->items.front());
    events_->items.pop_front();
    return item;
  }

  // Set if the watch ends.
  std::optional<Status> handle(WatchEvents::Item item) {
    if (const auto* ended = std::get_if<WatchEvents::Ended>(&item)) return *ended;
    if (auto* added = std::get_if<WatchEvents::PartAdded>(&item)) {
      if (Status status = add_part(std::move(*added)); !status) return status;
    } else if (const auto* removed = std::get_if<WatchEvents::PartRemoved>(&item)) {
      if (removed->lost_reports > 0) watcher_.reports_lost(removed->part_id, removed->lost_reports);
      if (part_ids_.erase(removed->part_id)) watcher_.model_went(removed->part_id);
    } else {
      watcher_.is_watching();
    }
    return std::nullopt;
  }

  Status add_part(WatchEvents::PartAdded added) {
    CUELIGHT_ASSIGN(Plan plan,
                    read_skeleton({added.payload.front(), {added.payload.begin() + 1, added.payload.end()}}));
    const auto part = std::make_shared<WatchedPart>();
    part->part_id = added.model.id;
    part->graph = added.observed.graph = plan.graph;
    if (!added.model.is_shard) added.observed.plan = std::make_shared<Plan>(std::move(plan));
    part_ids_.insert(part->part_id);
    CUELIGHT_TRY(watcher_.model_came(added.model, [&](std::shared_ptr<Subscriber> subscriber) {
      return guarded([&]() -> Result<Subscription> {
        CUELIGHT_ASSIGN(auto state,
                        Subscription::State::create(runtime_, added.observed, std::move(subscriber)));
        part->channels.push_back(state->channel);
        return Subscription(std::move(state));
      });
    }));
    runtime_->tell(actor_, PartWatchedMessage::make({}, part));
    return {};
  }

  std::shared_ptr<Runtime::State> runtime_;
  Watcher& watcher_;
  std::shared_ptr<WatchEvents> events_ = std::make_shared<WatchEvents>();
  ActorRef actor_;
  std::set<uint64_t> part_ids_;  // That have come and not gone.
  std::optional<Instant> give_up_;
};

}  // namespace

Result<WorkerStatus> worker_status(const std::string& address, const RuntimeOptions& runtime) {
  return guarded([&]() -> Result<WorkerStatus> {
    CUELIGHT_ASSIGN(const auto state, runtime_to_watch(address, runtime));
    return query_status(*state, address);
  });
}

Status watch_worker(const std::string& address, Watcher& watcher, const std::stop_token& stop,
                    const RuntimeOptions& runtime) {
  return guarded([&]() -> Status {
    CUELIGHT_ASSIGN(auto state, runtime_to_watch(address, runtime));
    return Watch(std::move(state), address, watcher).follow(stop);
  });
}

}  // namespace cuelight
