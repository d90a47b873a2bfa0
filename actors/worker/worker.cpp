#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/actors/worker/worker_actor.h"
#include "cuelight/actors/worker/worker_state.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Result<Worker> offer_models(ProgramModels own, const std::string& listen, const std::filesystem::path& keys) {
  const RuntimeOptions for_links{
      .threads = 1, .log_level = own.first()->runtime->log.level(), .cluster = {.keys = keys}};
  CUELIGHT_ASSIGN(auto runtime, Runtime::State::create(for_links, {}, Runtime::State::Links::kAlways));
  CUELIGHT_ASSIGN(auto state, Worker::State::create(std::move(runtime), {.listen = listen}, std::move(own)));
  return Worker(std::move(state));
}

}  // namespace

Result<std::shared_ptr<Worker::State>> Worker::State::create(std::shared_ptr<Runtime::State> runtime,
                                                             const WorkerOptions& options,
                                                             ProgramModels own) {
  auto state = std::make_shared<State>();
  state->own = std::move(own);
  state->runtime = std::move(runtime);
  state->actor = state->runtime->actors->spawn(
      make_worker_actor(state->runtime, options.cache_bytes, state->own, state->progress));
  state->runtime->tell(state->runtime->device_actor,
                       WatchDeviceMessage::make({}, std::make_shared<ReturnAddress>(state->actor)));
  // Under the smallest cap, a part's graph and a batch of its weights must still arrive.
  constexpr size_t kLeastPayloadBytes = size_t{32} << 20;
  const Runtime::State& computing = state->own.first() ? *state->own.first()->runtime : *state->runtime;
  state->runtime->network->most_payload_bytes = std::max(computing.memory.cap(), kLeastPayloadBytes);
  CUELIGHT_ASSIGN(state->listener, state->runtime->network->listen(options.listen, state->actor));
  state->address = state->listener->address();
  return state;
}

Worker::State::~State() {
  if (!actor) return;
  stop_listening();
  runtime->tell(actor, quit_frame());
  std::unique_lock lock(progress->mutex);
  progress->changed.wait(lock, [this] { return progress->has_ended; });
}

void Worker::State::stop_listening() {
  const std::lock_guard lock(listener_mutex);
  listener.reset();
}

Result<Worker> Worker::start(const WorkerOptions& options) {
  if (options.runtime.cluster.is_used()) return invalid("a worker has no workers of its own");
  return guarded([&]() -> Result<Worker> {
    CUELIGHT_ASSIGN(auto runtime,
                    Runtime::State::create(options.runtime, {}, Runtime::State::Links::kAlways));
    runtime->memory.default_cap_to(runtime->device->memory_bytes());
    CUELIGHT_ASSIGN(auto state, State::create(std::move(runtime), options));
    return Worker(std::move(state));
  });
}

Result<Publication> Publication::start(const Model& model, const Options& options) {
  return guarded([&]() -> Result<Publication> {
    CUELIGHT_ASSIGN(auto named, NamedModel::create(options.name, model.shared_state(), 0));
    CUELIGHT_ASSIGN(Worker listener,
                    offer_models({.published = std::move(named)}, options.listen, options.keys));
    return Publication(std::move(listener));
  });
}

Result<WatchPort> WatchPort::open(std::span<const Model> models, const Options& options) {
  return guarded([&]() -> Result<WatchPort> {
    if (models.empty()) return invalid("a watch port needs a model");
    ProgramModels own;
    for (const Model& model : models) {
      if (model.state().runtime->cluster)
        return invalid("model '{}' runs on workers; watch those", printable(model.info().name));
      own.watched.push_back(model.shared_state());
    }
    CUELIGHT_ASSIGN(Worker listener, offer_models(std::move(own), options.listen, options.keys));
    return WatchPort(std::move(listener));
  });
}

const std::string& Worker::address() const { return state_->address; }

Result<WorkerStatus> Worker::status() const {
  return guarded([&] { return query_status(*state_->runtime, state_->address); });
}

Status Worker::wait(const std::stop_token& stop) const {
  WorkerProgress& progress = *state_->progress;
  std::unique_lock lock(progress.mutex);
  progress.changed.wait(lock, stop, [&] { return !progress.health; });
  return progress.health;
}

void Worker::drain(const std::stop_token& give_up) const {
  state_->stop_listening();
  state_->runtime->tell(state_->actor, make_frame({}, [](auto out) { out.setDraining(); }));
  WorkerProgress& progress = *state_->progress;
  std::unique_lock lock(progress.mutex);
  progress.changed.wait(lock, give_up, [&] { return progress.has_drained; });
}

}  // namespace cuelight
