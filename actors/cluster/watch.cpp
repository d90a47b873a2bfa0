#include <set>

#include "cuelight/actors/cluster/watch_actor.h"
#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/actors/worker/status_wire.h"
#include "cuelight/runtime/plan/plan_file.h"

namespace cuelight {
namespace {

// After a stop, for the runs that are being watched to end. A longer one is left half seen.
constexpr std::chrono::seconds kPatienceWithLastRuns{5};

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
        actor_(runtime_->actors->spawn(make_watch_actor(*runtime_, address, news_))) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { runtime_->tell(actor_, quit_frame()); }

  Status follow(const std::stop_token& stop) {
    runtime_->tell(actor_, make_frame({}, [](auto out) { out.setWatch(); }));
    std::optional<Status> end;
    while (!end) end = take(next(stop));
    for (const uint64_t berth : berths_) watcher_.model_went(berth);
    return *end;
  }

 private:
  WatchNews::Item next(const std::stop_token& stop) {
    if (!give_up_ && stop.stop_requested()) {
      give_up_ = std::chrono::steady_clock::now() + kPatienceWithLastRuns;
      runtime_->tell(actor_, make_frame({}, [](auto out) { out.setUnwatch(); }));
    }
    std::unique_lock lock(news_->mutex);
    const auto has_news = [this] { return !news_->items.empty(); };
    if (give_up_ && !news_->changed.wait_until(lock, *give_up_, has_news)) {
      lock.unlock();
      runtime_->tell(actor_, make_frame({}, [](auto out) { out.setCancel(); }));
      lock.lock();
      news_->changed.wait(lock, has_news);
    }
    if (!news_->changed.wait(lock, stop, has_news)) {
      lock.unlock();
      return next(stop);
    }
    WatchNews::Item item = std::move(news_->items.front());
    news_->items.pop_front();
    return item;
  }

  // Set if the watch ends.
  std::optional<Status> take(WatchNews::Item item) {
    if (const auto* ended = std::get_if<WatchNews::Ended>(&item)) return *ended;
    if (auto* came = std::get_if<WatchNews::Came>(&item)) {
      if (Status taken = take_part(std::move(*came)); !taken) return taken;
    } else if (const auto* went = std::get_if<WatchNews::Went>(&item)) {
      if (went->lost_reports > 0) watcher_.reports_lost(went->berth, went->lost_reports);
      if (berths_.erase(went->berth)) watcher_.model_went(went->berth);
    } else {
      watcher_.is_watching();
    }
    return std::nullopt;
  }

  Status take_part(WatchNews::Came came) {
    CUELIGHT_ASSIGN(Plan plan,
                    read_skeleton({came.cargo.front(), {came.cargo.begin() + 1, came.cargo.end()}}));
    const auto part = std::make_shared<WatchedPart>();
    part->berth = came.model.id;
    part->graph = came.observed.graph = plan.graph;
    came.observed.plan = std::make_shared<Plan>(std::move(plan));
    berths_.insert(part->berth);
    CUELIGHT_TRY(watcher_.model_came(came.model, [&](std::shared_ptr<Subscriber> subscriber) {
      return guarded([&]() -> Result<Subscription> {
        CUELIGHT_ASSIGN(auto state,
                        Subscription::State::create(runtime_, came.observed, std::move(subscriber)));
        part->channels.push_back(state->channel);
        return Subscription(std::move(state));
      });
    }));
    runtime_->tell(actor_, make_frame(
                               {}, [](auto out) { out.setPartWatched(); }, part));
    return {};
  }

  std::shared_ptr<Runtime::State> runtime_;
  Watcher& watcher_;
  std::shared_ptr<WatchNews> news_ = std::make_shared<WatchNews>();
  ActorRef actor_;
  std::set<uint64_t> berths_;  // That have come and not gone.
  std::optional<Instant> give_up_;
};

}  // namespace

Result<WorkerStatus> worker_status(const std::string& address, const RuntimeOptions& runtime) {
  return guarded([&]() -> Result<WorkerStatus> {
    CUELIGHT_ASSIGN(const auto state, runtime_to_watch(address, runtime));
    const auto replies = inquire(*state, {&address, 1}, make_frame({}, [](auto out) { out.setAskStatus(); }));
    return read_answer(address, replies.front(), [](auto message) -> Result<WorkerStatus> {
      if (!message.isWorkerStatus()) return invalid("it did not answer with its status");
      return read_worker_status(message.getWorkerStatus());
    });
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
