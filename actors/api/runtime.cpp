#include <malloc.h>

#include "cuelight/actors/api/operator_cache.h"
#include "cuelight/actors/api/run_order.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/cluster/remote_deadlock_check.h"
#include "cuelight/actors/device/deadlock_actor.h"
#include "cuelight/actors/device/device_actor.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {
namespace {

Status check_limits(const PoolLimits& limits) {
  if (limits.streams >= 1 && limits.streams <= PoolLimits::kMaxStreams) return {};
  return invalid("a pool of {} streams was asked for; give 1 to {}", limits.streams, PoolLimits::kMaxStreams);
}

}  // namespace

Result<std::shared_ptr<Runtime::State>> Runtime::State::create(const RuntimeOptions& options, TestSeams seams,
                                                               Links links) {
  if (options.threads < 0 || options.threads > RuntimeOptions::kMaxThreads) {
    return invalid("{} threads were asked for; give 1 to {}, or 0 for all", options.threads,
                   RuntimeOptions::kMaxThreads);
  }
  CUELIGHT_TRY(check_limits(options.pool));
  CUELIGHT_TRY(check_cluster(options.cluster));
  const bool has_workers = options.cluster.is_used();
  if (has_workers && options.cluster.local_workers == 0 && options.device != "cpu")
    return invalid("the device is that of local workers, and there are none; each other worker has its own");
  CUELIGHT_ASSIGN(auto custom, OperatorRegistry::create(options.operators, options.operator_libraries));
  const bool has_links = has_workers || links == Links::kAlways;
  const auto make_network = seams.make_network;
  // A client's own device only folds constants and compiles; the device that is asked for is its workers'.
  CUELIGHT_ASSIGN(std::unique_ptr<Device> device,
                  open_device(has_workers ? "cpu" : options.device, options.threads));
  if (options.allocator && device->has_own_memory())
    return invalid("an allocator gives the host's memory, but {} has memory of its own", device->name());
  if (seams.wrap_device) device = seams.wrap_device(std::move(device));
  auto state = [&] {
    const ForkGuard guard;  // CAF and spdlog make their static objects.
    return std::make_shared<State>(std::move(device), options, std::move(seams), has_links && !make_network);
  }();
  state->custom_operators = std::move(custom);
  if (!has_links) return state;

  std::filesystem::path keys;
  if (make_network) {
    state->network = make_network(*state->actors);
  } else {
    CUELIGHT_ASSIGN(keys, find_keys(options.cluster.keys));
    CUELIGHT_ASSIGN(state->network, make_tls_network(*state->actors, keys, state->log));
  }
  if (has_workers) {
    CUELIGHT_ASSIGN(state->cluster, open_cluster(options, keys, *state->network, state->services));
    state->remote_checker = state->actors->spawn(
        make_remote_deadlock_check(*state->network, state->cluster->workers, state->services));
  }
  return state;
}

Runtime::State::State(std::unique_ptr<Device> opened, const RuntimeOptions& options, TestSeams seams,
                      bool with_middleman)
    : log(options.log_level),
      device(std::move(opened)),
      memory(*device, options.memory_cap, options.allocator),
      actors(std::make_unique<ActorSystem>(seams.seed, with_middleman)),
      services{*device, *actors, actors->scheduler(), log, messages, memory, std::move(seams)},
      device_actor(actors->spawn(make_device_actor(services))),
      run_order(actors->spawn(make_run_order(services))),
      device_pool(options.pool) {
  open_pool(device_pool);
}

Runtime::State::~State() {
  run_threads.stop();
  callbacks.stop();
  tell(std::exchange(run_order, {}), quit_frame());
  if (remote_checker) tell(std::exchange(remote_checker, {}), quit_frame());
  // A model may still be making the schedule of a run that has ended, and needs the device to check it.
  quitting_models.close();
  tell(std::exchange(device_actor, {}), quit_frame());
  // The device's threads resume actors too, so they end after the last actor and before the system.
  actors->await_all_quit();
  network.reset();
  cluster.reset();
  memory.drop_idle_arenas();
  device.reset();
  actors.reset();
}

void Runtime::State::tell(const ActorRef& actor, const Frame& frame) {
  services.scheduler.lend(RunId{}, [&] { actor.send(frame); });
}

uint64_t Runtime::State::open_pool(const PoolLimits& limits) {
  const uint64_t id = next_resource.fetch_add(limits.streams);
  tell(device_actor, make_frame({}, [&](auto out) {
         auto pool = out.initOpenPool();
         pool.setPool(id);
         pool.setStreams(limits.streams);
         pool.setEvents(limits.events);
       }));
  return id;
}

StreamPool::State::State(std::shared_ptr<Runtime::State> owner, const PoolLimits& limits)
    : runtime(std::move(owner)), limits(limits), id(runtime->open_pool(limits)) {}

StreamPool::State::~State() {
  runtime->tell(runtime->device_actor, make_frame({}, [this](auto out) { out.setClosePool(id); }));
}

uint64_t Stream::id() const { return state_->pool.id; }

Status Stream::synchronize() const {
  return guarded([&] { return OrderTicket(*state_->pool.runtime).acquire({id()}); });
}

Runtime::Runtime(std::shared_ptr<State> state)
    : state_(std::move(state)), operators_(std::make_shared<Operators>()) {}

Result<Runtime> Runtime::create(const RuntimeOptions& options) {
  return guarded([&]() -> Result<Runtime> {
    CUELIGHT_ASSIGN(std::shared_ptr<State> state, State::create(options));
    return Runtime(std::move(state));
  });
}

int Runtime::threads() const { return state_->device->target().cores; }

void Runtime::trim() const {
  operators_->clear();
  std::vector<ActorRef> models;
  {
    const std::lock_guard lock(state_->models_mutex);
    for (const auto& [model, actor] : state_->models) models.push_back(actor);
  }
  for (const ActorRef& model : models) state_->tell(model, make_frame({}, [](auto out) { out.setTrim(); }));
  state_->memory.drop_idle_arenas();
  malloc_trim(0);
}

Status Runtime::recover() const {
  if (state_->cluster)
    return unsupported("this runtime's models are on workers, which restart their own devices");
  return guarded([&] {
    const RunId run = state_->services.new_run();
    return state_->await<void>(run, [&](auto answer) {
      state_->device_actor.send(RecoverMessage::make(run, std::make_shared<Reply<void>>(std::move(answer))));
    });
  });
}

Result<StreamPool> Runtime::make_pool(const PoolLimits& limits) const {
  CUELIGHT_TRY(check_limits(limits));
  return guarded([&]() -> Result<StreamPool> {
    return StreamPool(std::make_shared<StreamPool::State>(state_, limits));
  });
}

Result<Stream> Runtime::make_stream(std::optional<int> priority) const {
  return guarded(
      [&]() -> Result<Stream> { return Stream(std::make_shared<Stream::State>(state_, priority)); });
}

Result<Verdict> Runtime::verify(TaskGraph graph) const {
  return guarded([&]() -> Result<Verdict> {
    const RunId run = state_->services.new_run();
    CUELIGHT_ASSIGN(const DeadlockLoop loop, state_->await<DeadlockLoop>(run, [&](auto answer) {
      run_deadlock_loop(run, DeadlockLoop(std::move(graph)), state_->deadlock_checker(), state_->services,
                        std::move(answer));
    }));
    return loop.verdict();
  });
}

}  // namespace cuelight
