#pragma once

#include <atomic>

#include "cuelight/actors/api/call_counter.h"
#include "cuelight/actors/cluster/cluster.h"
#include "cuelight/actors/cuelight.h"
#include "cuelight/actors/loading/load_deadline.h"
#include "cuelight/actors/memory/device_memory.h"
#include "cuelight/actors/memory/model_memory.h"
#include "cuelight/actors/model/request.h"
#include "cuelight/actors/observe/report_channel.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/system/message_log.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/actors/system/services.h"
#include "cuelight/actors/system/work_queue.h"
#include "cuelight/devices/signal.h"
#include "cuelight/runtime/stages/staging.h"

// What stands behind the public handles. No actor is the last to hold a runtime, so that ends on a caller's
// thread.

namespace cuelight {

class FallbackWarnings;
struct FetchWait;

struct Runtime::State {
  // With workers it has links in any case.
  enum class Links : bool { kIfNeeded, kAlways };
  static Result<std::shared_ptr<State>> create(const RuntimeOptions& options, TestSeams seams = {},
                                               Links links = Links::kIfNeeded);
  State(std::unique_ptr<Device> opened, const RuntimeOptions& options, TestSeams seams, bool with_middleman);
  ~State();

  // The actor that checks task graphs for verify() and compile().
  const ActorRef& judge() const { return cluster ? cluster->deadlock_checker : device_actor; }
  // For a message that gets no answer. It is handled on this thread where possible.
  void tell(const ActorRef& actor, const Frame& frame);
  // Returns its id, which is also that of its first stream.
  uint64_t open_pool(const PoolLimits& limits);

  // Calls send(answer), and lends the calling thread to `run` until something has called answer(result).
  template <class T, class Send>
  Result<T> await(RunId run, Send send) {
    struct Mailbox {
      Result<T> result = Failure(Error());
      std::atomic<bool> full = false;
      Signal filled;
    };
    const auto mailbox = std::make_shared<Mailbox>();
    services.scheduler.lend(run, [&] {
      send([mailbox](Result<T> result) {
        mailbox->result = std::move(result);
        mailbox->full = true;
        mailbox->filled.raise();
      });
    });
    mailbox->filled.wait([&] { return mailbox->full.load(); });
    return std::move(mailbox->result);
  }

  Log log;
  MessageLog messages;
  std::unique_ptr<Device> device;
  DeviceMemory memory;
  std::unique_ptr<ActorSystem> actors;
  Services services;
  ActorRef device_actor;
  ActorRef usher;
  PoolLimits device_pool;
  std::unique_ptr<Network> network;
  std::unique_ptr<Cluster> cluster;  // Null without workers.
  // For runs that are observed or have stages, and have no caller. Each model bounds its own share.
  WorkQueue guided_runs{"cuelight.guide", SIZE_MAX, 0};
  WorkQueue callbacks{"cuelight.done", 1, 0};
  // State tensors and models draw from it too, for their lines at the usher.
  std::atomic<uint64_t> next_stream_id = 0;
  std::mutex models_mutex;
  std::map<const void*, ActorRef> models;
};

struct StreamPool::State {
  State(std::shared_ptr<Runtime::State> owner, const PoolLimits& limits);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  std::shared_ptr<Runtime::State> runtime;
  PoolLimits limits;
  uint64_t id;
};

struct Stream::State {
  static constexpr PoolLimits kLimits{.streams = 1, .events = 0};

  State(std::shared_ptr<Runtime::State> owner, std::optional<int> priority)
      : pool(std::move(owner), kLimits), priority(priority) {}

  StreamPool::State pool;
  std::optional<int> priority;
};

struct Subscription::State {
  // Calls the subscriber's attach(). It is in no audience yet.
  static Result<std::shared_ptr<State>> create(std::shared_ptr<Runtime::State> runtime,
                                               const ObservedModel& model,
                                               std::shared_ptr<Subscriber> subscriber);
  ~State();

  Status detach();
  Status told(Status status);

  std::shared_ptr<Runtime::State> runtime;
  std::shared_ptr<SubscriberList> audience;  // Null for a watcher's.
  std::shared_ptr<Subscriber> subscriber;
  std::shared_ptr<SubscriberChannel> channel;
  std::atomic<bool> has_told_error = false;
};

// All but its name belongs to whoever has the turn at it.
struct StateTensor::State {
  // Calls `done`, on any thread, once `value` is up to date or `wait` has ended.
  void bring_home(std::function<void(Status)> done, std::shared_ptr<FetchWait> wait = nullptr);
  void set(Tensor tensor);

  std::shared_ptr<Runtime::State> runtime;
  std::string name;
  uint64_t line = 0;
  Tensor initial;
  Tensor value;
  std::shared_ptr<RemoteValue> kept;  // If set, it stands for `value`.
};

struct Model::State {
  enum class Use : uint8_t {
    kRunHere,
    kRunOnWorkers,
    kCompile,  // It claims no memory, and a worker judges its deadlock loops if the runtime has any.
  };
  // Errors name `path`.
  static Result<std::shared_ptr<State>> create(const std::shared_ptr<Runtime::State>& runtime, Plan plan,
                                               const std::filesystem::path& path, const ModelOptions& options,
                                               Use use = Use::kRunHere);
  // It does not wait for the actor, so it may end in a handler once it has no calls.
  ~State();
  void unload(Runs runs);
  // Once it has no runs. Calls `done` in a handler, when the actor has let go of its memory.
  void dismiss(std::function<void()> done);

  // These send a request to the model's actor. None takes a turn or passes the gate: see Call.
  // It is answered in any case.
  void submit(RunId run, const std::shared_ptr<Request>& request, const RunSettings& terms) const;
  // Likewise, and waits. It sets the request's `answer`.
  Result<Answer> ask(RunId run, const std::shared_ptr<Request>& request, const RunSettings& terms) const;
  // Of a model that has stages, for its opening one.
  Result<Answer> ask_for_schedule(Feeds inputs, const LoadDeadline& deadline = {}) const;
  // Like ask(), in two requests, because observing and replaying need the schedule before the run.
  Result<Answer> ask_with_schedule(RunId run, const std::shared_ptr<Request>& request,
                                   const RunSettings& terms,
                                   const std::function<void(const SharedSchedule&)>& use_schedule) const;

  // These take a whole run, through its stages if it has any, and the listeners see it. This must last until
  // the answer.
  void start(RunId id, const std::shared_ptr<Request>& request, const RunSettings& terms,
             std::vector<SubscriberList::Listener> listeners) const;
  using LaunchOrder = std::function<std::vector<LaunchId>(const Schedule&)>;
  Result<Answer> run(RunId id, const std::shared_ptr<Request>& request, const RunSettings& terms,
                     std::vector<SubscriberList::Listener> listeners, const LaunchOrder& order = {}) const;
  // Of a model on workers.
  Result<ModelLocation> whereabouts(bool waits_until_placed, Instant deadline = Instant::max(),
                                    const std::stop_token& cancel = {}) const;

  std::shared_ptr<Runtime::State> runtime;
  uint64_t guide_line = 0;  // At the usher.
  int priority = 0;
  bool is_on_workers = false;
  std::vector<bool> shape_inputs;  // If so.
  std::optional<size_t> seed_input;
  bool is_operator = false;
  std::string file_stem;
  std::shared_ptr<SubscriberList> audience = std::make_shared<SubscriberList>();
  ModelInfo info;
  std::shared_ptr<ModelMemory> memory;
  std::shared_ptr<FallbackWarnings> fallback_warnings;  // If it runs here.
  std::stop_source unloading;
  std::stop_source gone;

  // An unload takes the rest away, so the public API uses it only from inside the gate.
  mutable CallCounter gate;
  std::once_flag unloaded;
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const Staging> staging;  // If it has stages and runs here.
  std::optional<StreamPool> pool;
  std::vector<StateTensor> states;  // Beside the plan's.
  ActorRef actor;
};

}  // namespace cuelight
