#include "cuelight/actors/model/model_actor.h"

#include <map>

#include "cuelight/actors/device/device_actor.h"
#include "cuelight/actors/memory/model_memory.h"
#include "cuelight/actors/memory/output_pool.h"
#include "cuelight/actors/model/run_queue.h"
#include "cuelight/actors/model/schedule_builder.h"
#include "cuelight/actors/model/schedule_cache.h"
#include "cuelight/actors/observe/observation.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// It keeps the thread that makes other models' schedules. Packing some 10 GB of weights takes this long.
constexpr std::chrono::seconds kLongestDetachedJob{20};

// A step's own failure, or else what each stream that was stopped was doing.
Error combined(const std::map<uint32_t, Error>& faults) {
  std::string activities;
  for (const auto& [stream, fault] : faults) {
    if (fault.kind != ErrorKind::kCancelled) return fault;
    // The streams of one super kernel all tell of it.
    if (activities.find(fault.message) == std::string::npos)
      activities += (activities.empty() ? "" : "; ") + fault.message;
  }
  return {ErrorKind::kCancelled, activities};
}

class ModelActor final : public ProtocolActor {
 public:
  ModelActor(const std::string& name, std::shared_ptr<ScheduleBuilder> builder, uint64_t pool,
             ActorRef device, const Services& services)
      : ProtocolActor(fmt::format("model '{}'", printable(name)), services),
        builder_(std::move(builder)),
        memory_(builder_->memory()),
        pool_(pool),
        device_(std::move(device)) {}

 private:
  enum class Phase : uint8_t { kScheduling, kAwaitingMemory, kLeasing, kRunning };

  // One that is admitted.
  struct Run {
    const RunSettings& settings;
    Request& request;
    Phase phase = Phase::kScheduling;
    std::string key;
    SharedSchedule bound;
    std::shared_ptr<RunWork> work;
    Arena arena;
    size_t other_bytes = 0;  // Of the cap, beside the arena.
    std::vector<Tensor> outputs;
    size_t busy_streams = 0;
    bool is_aborted = false;
    std::map<uint32_t, Error> faults;  // By logical stream.
  };

  // A schedule that is being made. It may outlive its run.
  struct Job {
    std::string key;
    ScheduleBuilder::Spec spec;
    std::stop_source stop;
    bool is_detached = false;
  };

  void handle(RunId id, wire::Message::Reader message, const Frame& frame) override {
    switch (message.which()) {
      case wire::Message::SUBMIT:
        queue_.add(id, message.getSubmit(), SubmitMessage::read(message, frame));
        break;
      case wire::Message::CANCEL:
        if (queue_.cancel(id)) interrupt(id);
        break;
      case wire::Message::CHECK_DEADLINES:
        for (const RunId overdue : queue_.check_deadlines()) interrupt(overdue);
        break;
      case wire::Message::SCHEDULED:
        take_schedule(id, ScheduledMessage::read(message, frame)->schedule);
        if (quit_reply_) return retire();
        break;
      case wire::Message::MEMORY_FREED:
        // The run may have ended, or got its memory after an earlier one of these.
        if (const auto found = runs_.find(id);
            found != runs_.end() && found->second.phase == Phase::kAwaitingMemory)
          begin(id, found->second);
        break;
      case wire::Message::LEASED:
        take_lease(id, admitted(id), message, frame);
        break;
      case wire::Message::LAUNCH_ENDED: {
        Run& run = admitted(id);
        const Status status = read_status(message.getLaunchEnded());
        finish(id, run,
               status ? Result<Answer>(Answer{run.bound, std::move(run.outputs)}) : Failure(status.error()));
        break;
      }
      case wire::Message::STREAM_DRAINED:
        stream_drained(id, admitted(id), message.getStreamDrained());
        break;
      case wire::Message::DEVICE_FAILED:
        if (queue_.interrupt(
                id, unavailable("device {} failed or was restarted", services_.device.name()).value()))
          interrupt(id);
        break;
      case wire::Message::TRIM:
        schedules_.trim();
        output_pool_ = std::make_shared<OutputPool>(memory_->cap());
        return memory_->drop_idle_arenas();
      case wire::Message::QUIT:
        quit_reply_ = QuitModelMessage::read(message, frame);
        return retire();
      default:
        throw UnexpectedMessage();
    }
    admit_runs();
  }

  // For the messages that a run awaits before it can end.
  Run& admitted(RunId id) {
    const auto found = runs_.find(id);
    if (found == runs_.end()) throw UnexpectedMessage("it has no such run");
    return found->second;
  }

  void interrupt(RunId id) {
    const auto found = runs_.find(id);
    if (found == runs_.end()) {
      return queue_.finish(id, failure(ErrorKind::kCancelled,
                                       "it was queued behind {} other runs of the model", runs_.size()));
    }
    Run& run = found->second;
    if (run.phase == Phase::kScheduling) {
      jobs_.at(id).stop.request_stop();
      return finish(id, run, failure(ErrorKind::kCancelled, "its schedule was being made"));
    }
    if (run.phase != Phase::kAwaitingMemory) return abort(id, run);
    finish(id, run,
           failure(ErrorKind::kCancelled,
                   "it waited for other runs to leave it room under the memory cap or in its work memory"));
  }

  void abort(RunId id, Run& run) {
    if (std::exchange(run.is_aborted, true)) return;
    const Frame frame = make_frame(id, [](auto out) { out.setAbort(); });
    send(device_, frame);
    if (run.phase != Phase::kRunning) return;
    for (const ActorRef& stream : run.work->lease->streams) send(stream, frame);
  }

  // A pass that waits for memory takes no slot, as the runs that hold that memory need one to free it.
  // Nor does a shard's run, as another worker may have given its slots to other runs. Its client bounds
  // those.
  bool has_free_slot() const {
    const auto takes_slot = [](const auto& entry) {
      const Run& run = entry.second;
      return !run.request.shard && (run.phase != Phase::kAwaitingMemory || !run.request.account);
    };
    return std::cmp_less(std::ranges::count_if(runs_, takes_slot), kMaxRunsInFlight);
  }

  void admit_runs() {
    while (has_free_slot()) {
      const std::optional<RunQueue::Admitted> next = queue_.admit();
      if (!next) return;
      Run& run = runs_.emplace(next->id, Run{next->settings, next->request}).first->second;
      run.bound = run.request.schedule;
      find_schedule(next->id, run);
    }
  }

  bool is_stale(const SharedSchedule& bound) const {
    return bound->generation != services_.device.generation();
  }

  void find_schedule(RunId id, Run& run) {
    run.phase = Phase::kScheduling;
    if (const uint64_t now = services_.device.generation(); std::exchange(generation_, now) != now)
      schedules_.clear();
    if (!run.bound || is_stale(run.bound)) {
      run.key = builder_->key_of(run.request);
      run.bound = schedules_.find(run.request.stage, run.key);
    }
    run.bound ? begin(id, run) : request_schedule(id, run);
  }

  // The caller of an unload waits for the memory, and a job may be reading the caller's weights.
  void retire() {
    for (auto& [id, job] : jobs_) job.stop.request_stop();
    if (!jobs_.empty()) return;
    schedules_.clear();
    builder_.reset();
    output_pool_.reset();
    std::exchange(memory_, nullptr)->drop_idle_arenas();
    quit_reply_->finish({});
    quit();
  }

  void request_schedule(RunId id, Run& run) {
    Result<ScheduleBuilder::Spec> spec = builder_->spec_for(run.request);
    spec ? start_job(id, {run.key, std::move(*spec)}) : finish(id, run, Failure(spec.error()));
  }

  void start_job(RunId id, Job job) {
    using Clock = RunQueue::Clock;
    ScheduleBuilder::Spec spec = job.spec;
    spec.stop_check = [stop = job.stop.get_token(),
                       end = job.is_detached ? std::optional(Clock::now() + kLongestDetachedJob)
                                             : std::nullopt] {
      const bool is_over = stop.stop_requested() || (end && Clock::now() > *end);
      return is_over ? failure(ErrorKind::kCancelled, "its schedule was being made") : Status();
    };
    jobs_.emplace(id, std::move(job));
    builder_->make(id, std::move(spec), [id, model = self()](Result<SharedSchedule> schedule) {
      auto made = std::make_shared<MadeSchedule>();
      made->schedule = std::move(schedule);
      model.send(ScheduledMessage::make(id, std::move(made)));
    });
  }

  // Otherwise runs whose timeout is shorter than the making of their schedule would never get one.
  void finish_detached(Job stopped) {
    if (quit_reply_ || std::ranges::any_of(jobs_, [](const auto& entry) { return entry.second.is_detached; }))
      return;
    stopped.spec.account.reset();
    start_job(services_.new_run(), {std::move(stopped.key), std::move(stopped.spec), {}, true});
  }

  void take_schedule(RunId id, const Result<SharedSchedule>& made) {
    Job job = std::move(jobs_.extract(id).mapped());
    const auto waiting = runs_.find(id);
    if (!made) {
      if (waiting != runs_.end()) return fail_before_launch(id, waiting->second, made.error());
      if (made.error().kind == ErrorKind::kCancelled && !job.is_detached) finish_detached(std::move(job));
      return;
    }
    const Schedule& schedule = (*made)->schedule();
    services_.log.write(
        LogLevel::kInfo, "{}: new schedule of {} steps in {} launches, with an arena of {} bytes", name(),
        schedule.program.steps.size(), schedule.wiring.launches.size(), (*made)->arena_bytes());
    if (!is_stale(*made))
      schedules_.insert(job.spec.stage, builder_->gear_count(job.spec.stage), job.key, *made);
    if (waiting == runs_.end()) return;
    waiting->second.bound = *made;
    find_schedule(id, waiting->second);
  }

  void begin(RunId id, Run& run) {
    const Schedule& schedule = run.bound->schedule();
    if (run.settings.schedule_only) {
      // Loads ask this way, also from another process. One that does not fit can still be described.
      if (!run.request.account) memory_->reserve_if_it_fits(need_of(run));
      return finish(id, run, Answer{run.bound});
    }
    run.phase = Phase::kAwaitingMemory;
    const Result<bool> has_memory = take_memory(id, run, schedule);
    if (!has_memory) return fail_before_launch(id, run, has_memory.error());
    if (!*has_memory && !run.request.can_wait())
      return finish(id, run, unavailable("other runs have the memory that it needs"));
    if (!*has_memory) return;
    run.phase = Phase::kLeasing;
    run.work = std::make_shared<RunWork>();
    run.work->bound = run.bound;
    run.work->observation = run.request.observation;
    run.work->shard = run.request.shard;
    run.work->launches_due.assign(run.request.launch_order.rbegin(), run.request.launch_order.rend());
    // Records and the log of bindings are of the full way.
    const bool is_single_launch = schedule.wiring.launches.size() == 1 &&
                                  schedule.wiring.streams.size() == 1 && !run.request.observation &&
                                  !run.request.shard && !services_.log.shows(LogLevel::kInfo);
    if (is_single_launch)
      run.work->single_launch.emplace(RunOperands{run.arena, run.request.inputs, run.outputs});
    const auto ask = [&](auto lease) {
      lease.setPool(pool_);
      lease.setOwnStream(run.settings.own_stream);
      lease.setStreams(schedule.wiring.streams.size());
      lease.setEvents(schedule.wiring.events.size());
      lease.setReservedCores(schedule.wiring.reserved_cores);
      lease.setPriority(run.settings.priority);
      lease.setCannotWait(!run.request.can_wait());
    };
    send(device_, LeaseMessage::make(id, is_single_launch ? run.work : nullptr, ask));
  }

  RunNeed need_of(const Run& run) const {
    if (!services_.memory.has_cap()) return {run.bound->arena_bytes()};
    const Program& program = run.bound->schedule().program;
    const std::vector<std::span<std::byte>>& buffers = run.request.buffers;
    size_t bytes = run.request.input_bytes + run.bound->scratch_bytes();
    for (size_t port = 0; port < program.outputs.size(); ++port) {
      if (buffers.empty() || !buffers[port].data())
        bytes += program.type_of(program.outputs[port]).byte_size();
    }
    return {run.bound->arena_bytes(), counted_part(bytes), run.request.account.get()};
  }

  Result<bool> take_memory(RunId id, Run& run, const Schedule& schedule) {
    const RunNeed need = need_of(run);
    CUELIGHT_ASSIGN(std::optional<Arena> arena, memory_->take(need, self(), id));
    if (!arena) return false;
    run.other_bytes = need.other_bytes;
    run.arena = std::move(*arena);
    run.outputs.reserve(schedule.program.outputs.size());
    while (run.outputs.size() < schedule.program.outputs.size()) {
      CUELIGHT_ASSIGN(Tensor tensor, make_output(run.request, schedule.program, run.outputs.size()));
      run.outputs.push_back(std::move(tensor));
    }
    return true;
  }

  Result<Tensor> make_output(const Request& request, const Program& program, size_t port) const {
    const TensorType& type = program.type_of(program.outputs[port]);
    if (!request.buffers.empty() && request.buffers[port].data())
      return tensor_in_buffer(request.buffers[port], program.graph->outputs[port].port, type,
                              type.byte_size());
    const bool stays = services_.device.has_own_memory() && !request.keep_on_device.empty() &&
                       request.keep_on_device[port] && type.size() > 0;
    return stays ? services_.device.allocate_own(type) : output_pool_->allocate(type);
  }

  // An allocation or an upload may be the first to meet a failure.
  void fail_before_launch(RunId id, Run& run, const Error& error) {
    if (services_.device.has_failed()) send(device_, RecoverMessage::make({}, nullptr));
    finish(id, run, Failure(error));
  }

  void take_lease(RunId id, Run& run, wire::Message::Reader message, const Frame& frame) {
    const wire::Message::Leased::Reader leased = message.getLeased();
    if (const Status status = read_status(leased); !status) return finish(id, run, Failure(status.error()));
    std::shared_ptr<const Lease> lease = LeasedMessage::read(message, frame);
    log_bindings(leased.getStreams());
    if (run.is_aborted) {
      release(id);
      return finish(id, run, failure(ErrorKind::kCancelled, "it waited for its streams"));
    }
    if (is_stale(run.bound)) {  // It waited for its lease while the device restarted.
      release(id);
      run.outputs.clear();
      memory_->give_back(std::exchange(run.arena, {}), std::exchange(run.other_bytes, 0));
      return find_schedule(id, run);
    }
    run.phase = Phase::kRunning;
    RunWork& work = *run.work;
    work.lease = std::move(lease);
    if (work.shard) work.shard->begin_pass(id);
    work.on_device = work.bound->begin_run({run.arena, run.request.inputs, run.outputs, work.lease->events,
                                            event_notifier(id, work), work.observation, work.shard.get()});
    run.busy_streams = work.lease->streams.size();
    for (const StreamId logical : work.lease->streams.ids()) {
      const auto start = [&](auto fields) {
        fields.setLogicalStream(index_of(logical));
        fields.setPriority(run.settings.priority);
      };
      send(work.lease->streams[logical], StartMessage::make(id, run.work, start));
    }
  }

  // The thread is in the middle of a launch, so it delivers the messages at once and takes on no work.
  std::function<void(EventId)> event_notifier(RunId id, const RunWork& work) const {
    if (work.lease->events.empty()) return nullptr;
    return [id, &work, &scheduler = services_.scheduler](EventId event) {
      scheduler.lend(RunId{}, [&] {
        for (const StreamId listener : work.schedule().wiring.events[event].listeners) {
          work.lease->streams[listener].send(notify_frame(id, event));
        }
      });
    };
  }

  void log_bindings(capnp::List<uint64_t>::Reader streams) {
    if (!services_.log.shows(LogLevel::kInfo)) return;
    bindings_.resize(std::max<size_t>(bindings_.size(), streams.size()));
    for (uint32_t logical = 0; logical < streams.size(); ++logical) {
      if (std::exchange(bindings_[logical], streams[logical]) == streams[logical]) continue;
      services_.log.write(LogLevel::kInfo, "{}: logical stream {} is bound to device {}, stream {}", name(),
                          logical, services_.device.name(), streams[logical]);
    }
  }

  void stream_drained(RunId id, Run& run, wire::Message::StreamDrained::Reader drained) {
    --run.busy_streams;
    if (const Status status = read_status(drained); !status)
      run.faults.emplace(drained.getLogicalStream(), status.error());
    if (run.busy_streams > 0) {
      if (!run.faults.empty()) abort(id, run);  // The others may be waiting for this one.
      return;
    }
    release(id);
    if (!run.faults.empty()) return finish(id, run, Failure(combined(run.faults)));
    finish(id, run, Answer{run.bound, std::move(run.outputs)});
  }

  // Before the answer, so that the device has it before the caller can close the pool.
  void release(RunId id) {
    send(device_, make_frame(id, [](auto out) { out.setRelease(); }));
  }

  void finish(RunId id, Run& run, Result<Answer> answer) {
    if (answer && run.request.account) {
      for (Tensor& output : answer->outputs) {
        if (output.has_owner()) output = run.request.account->adopt(output);
      }
    }
    memory_->give_back(std::move(run.arena), run.other_bytes);
    runs_.erase(id);
    queue_.finish(id, std::move(answer));
  }

  std::shared_ptr<ScheduleBuilder> builder_;
  std::shared_ptr<ModelMemory> memory_;
  std::shared_ptr<OutputPool> output_pool_ = std::make_shared<OutputPool>(memory_->cap());
  uint64_t pool_;
  ActorRef device_;
  std::vector<std::optional<uint64_t>> bindings_;  // As last logged, by logical stream.
  ScheduleCache schedules_{memory_->cap()};
  uint64_t generation_ = services_.device.generation();  // Of those.
  RunQueue queue_{[this](RunQueue::Clock::time_point when, Frame frame) { remind(when, std::move(frame)); }};
  std::map<RunId, Run> runs_;
  std::map<RunId, Job> jobs_;
  std::shared_ptr<Reply<void>> quit_reply_;  // Its `quit`.
};

}  // namespace

std::unique_ptr<Actor> make_model_actor(const std::string& name, std::shared_ptr<ScheduleBuilder> builder,
                                        uint64_t pool, ActorRef device, const Services& services) {
  return std::make_unique<ModelActor>(name, std::move(builder), pool, std::move(device), services);
}

}  // namespace cuelight
