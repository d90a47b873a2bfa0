#include "cuelight/actors/device/device_actor.h"

#include <set>

#include "cuelight/actors/device/core_queue.h"
#include "cuelight/actors/device/stream_actor.h"
#include "cuelight/actors/device/stream_allocator.h"
#include "cuelight/actors/memory/device_memory.h"
#include "cuelight/actors/observe/observation.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/runtime/plan/task_graph_wire.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Frame restarted_frame(const Status& status) {
  return make_frame({}, [&](auto out) { write_status(out.initRestarted(), status); });
}

class DeviceActor final : public ProtocolActor {
 public:
  explicit DeviceActor(const Services& services)
      : ProtocolActor("device " + services.device.name(), services),
        leases_(services.device.target().cores,
                [this](uint64_t id) { return spawn(make_stream_actor(id, self(), services_)); }),
        cores_(services.device.target().cores) {}

 private:
  void handle(RunId run, wire::Message::Reader message, const Frame& frame) override {
    switch (message.which()) {
      case wire::Message::OPEN_POOL:
        return leases_.open_pool(message.getOpenPool().getPool(), message.getOpenPool().getStreams(),
                                 message.getOpenPool().getEvents());
      case wire::Message::CLOSE_POOL:
        return quit_streams(leases_.close_pool(message.getClosePool()));
      case wire::Message::LEASE:
        return request_lease(run, message.getLease(), LeaseMessage::read_optional(message, frame));
      case wire::Message::RELEASE:
        return release(run);
      case wire::Message::RECOVER:
        if (const auto caller = RecoverMessage::read_optional(message, frame))
          recovery_callers_.push_back(caller);
        if (!recovery_callers_.empty() || services_.device.has_failed()) begin_recovery();
        return;
      case wire::Message::RESTARTED:
        return end_recovery(read_status(message.getRestarted()));
      case wire::Message::WATCH_DEVICE:
        worker_ = WatchDeviceMessage::read(message, frame)->actor;
        return;
      case wire::Message::LAUNCH:
        return request_cores(run, message.getLaunch(), LaunchMessage::read(message, frame));
      case wire::Message::LAUNCH_ENDED:
        return end_launch(run, message.getLaunchEnded(), frame);
      case wire::Message::ABORT:
        return abort(run);
      case wire::Message::CHECK_GRAPH:
        return check_graph(run, frame, CheckGraphMessage::read(message, frame)->actor);
      case wire::Message::ASK_STATUS:
        return AskStatusMessage::read(message, frame)->actor.send(make_frame(run, [&](auto out) {
          write_device_status(out.initDeviceStatus());
        }));
      case wire::Message::QUIT:
        is_quitting_ = true;
        return quit_if_asked();
      default:
        throw UnexpectedMessage();
    }
  }

  void quit_if_asked() {
    if (!is_quitting_ || health_ == Health::kRestarting) return;
    quit_streams(leases_.take_streams());
    quit();
  }

  void begin_recovery() {
    if (health_ == Health::kDraining || health_ == Health::kRestarting) return;
    health_ = Health::kDraining;
    services_.log.write(LogLevel::kWarning, "{} is being restarted", name());
    for (const auto& [run, grant] : leases_.grants())
      send(grant.request.model, make_frame(run, [](auto out) { out.setDeviceFailed(); }));
    restart_once_idle();
  }

  void restart_once_idle() {
    if (health_ != Health::kDraining || !leases_.grants().empty()) return;
    health_ = Health::kRestarting;
    quit_streams(leases_.take_streams());
    services_.scheduler.compile(services_.new_run(), [&device = services_.device, actor = self()] {
      actor.send(restarted_frame(guarded([&] { return device.restart(); })));
    });
  }

  void end_recovery(Status status) {
    if (!status) status = unavailable("{} could not be restarted: {}", name(), status.error().message);
    health_ = status ? Health::kHealthy : Health::kBroken;
    if (!status && worker_) worker_.send(restarted_frame(status));
    services_.memory.drop_idle_arenas();
    for (const StreamAllocator::LeaseRequest& request :
         status ? std::vector<StreamAllocator::LeaseRequest>() : leases_.withdraw_all())
      refuse_lease(request.model, request.run, status);
    grant_leases();
    for (const auto& caller : std::exchange(recovery_callers_, {})) caller->finish(status);
    quit_if_asked();
  }

  void write_device_status(wire::DeviceStatus::Builder out) const {
    describe_device(out, services_.device);
    out.setBusyCores(services_.device.target().cores - cores_.free_cores());
    out.setStreams(leases_.streams_made());
    out.setLeasedStreams(leases_.streams_leased());
    out.setWaitingLeases(leases_.waiting());
    out.setWaitingLaunches(cores_.waiting());
  }

  void quit_streams(const std::vector<ActorRef>& streams) {
    for (const ActorRef& stream : streams) send(stream, quit_frame());
  }

  void request_lease(RunId run, wire::Message::Lease::Reader lease, std::shared_ptr<RunWork> single_launch) {
    leases_.add({.run = run,
                 .model = sender(),
                 .pool = lease.getPool(),
                 .own_stream = lease.getOwnStream() ? std::optional(lease.getOwnStream()) : std::nullopt,
                 .streams = lease.getStreams(),
                 .events = lease.getEvents(),
                 .reserved_cores = lease.getReservedCores(),
                 .priority = lease.getPriority(),
                 .single_launch = std::move(single_launch)});
    if (health_ == Health::kBroken) begin_recovery();
    grant_leases();
    if (const auto withdrawn = lease.getCannotWait() ? leases_.withdraw(run) : std::nullopt)
      refuse_lease(withdrawn->model, run, unavailable("it would have to wait for {}", withdrawn->waited_for));
  }

  void refuse_lease(const ActorRef& model, RunId run, const Status& why) {
    send(model, LeasedMessage::make(run, nullptr, [&](auto leased) { write_status(leased, why); }));
  }

  void release(RunId run) {
    leases_.release(run);
    aborted_.erase(run);
    restart_once_idle();
    grant_leases();
  }

  void start_single_launch(const StreamAllocator::Grant& grant) {
    RunWork& work = *grant.request.single_launch;
    work.lease = grant.lease;
    work.on_device = work.bound->begin_run(*work.single_launch);
    cores_.arrive({.run = grant.request.run,
                   .cores = work.schedule().wiring.launches.front().cores,
                   .priority = grant.request.priority,
                   .streams = {grant.request.model},
                   .work = grant.request.single_launch,
                   .nanoseconds_left = work.schedule().nanoseconds_from.front()});
    grant_cores();
  }

  // Tells those that wait for the launch.
  void notify_end(const CoreQueue::Ticket& ticket, const Frame& ended) {
    if (ticket.work->single_launch) release(ticket.run);
    for (const ActorRef& stream : ticket.streams) send(stream, ended);
  }

  void grant_leases() {
    if (health_ != Health::kHealthy) return;
    while (const StreamAllocator::Grant* grant = leases_.grant_next()) {
      if (grant->request.single_launch &&
          grant->request.single_launch->bound->generation == services_.device.generation()) {
        start_single_launch(*grant);
        continue;
      }
      const auto fill = [&](auto leased) {
        leased.setStreams({grant->stream_ids.data(), grant->stream_ids.size()});
      };
      send(grant->request.model, LeasedMessage::make(grant->request.run, grant->lease, fill));
    }
  }

  void request_cores(RunId run, wire::Message::Launch::Reader launch, std::shared_ptr<RunWork> work) {
    const auto index = static_cast<LaunchId>(launch.getIndex());
    const double nanoseconds_left = work->schedule().nanoseconds_from[index];
    cores_.arrive({.run = run,
                   .launch = index,
                   .cores = launch.getCores(),
                   .priority = launch.getPriority(),
                   .stream_count = launch.getStreams(),
                   .is_followed = launch.getIsFollowed(),
                   .streams = {sender()},
                   .work = std::move(work),
                   .nanoseconds_left = nanoseconds_left});
    if (aborted_.contains(run)) refuse_cores(run);
    grant_cores();
  }

  void grant_cores() {
    while (const CoreQueue::Ticket* ticket = cores_.start_next()) {
      RunWork& work = *ticket->work;
      if (!work.launches_due.empty()) work.launches_due.pop_back();
      if (work.observation) work.observation->launch_starts(ticket->launch);
      services_.scheduler.compute({ticket->run, ticket->launch, ticket->work, self()}, services_.device);
    }
    for (const CoreQueue::Ticket& ticket : cores_.running()) {
      if (ticket.work->shard) ticket.work->shard->are_cores_wanted = cores_.waiting() > 0;
    }
  }

  void end_launch(RunId run, wire::Message::LaunchEnded::Reader ended, const Frame& frame) {
    const CoreQueue::Ticket ticket = cores_.end(run, static_cast<LaunchId>(ended.getIndex()));
    // First, so that the run's model knows why by the time that its streams have drained.
    if (ended.hasFault() && services_.device.has_failed()) begin_recovery();
    const bool is_followed = ticket.is_followed && !ended.hasFault() && !ticket.work->is_suspended();
    notify_end(ticket, frame);
    // Otherwise the launch that follows sets off the next grant, and so competes for it with its priority.
    if (!is_followed) grant_cores();
  }

  void abort(RunId run) {
    if (const auto withdrawn = leases_.withdraw(run)) {
      const Status status = failure(ErrorKind::kCancelled, "it waited for {}", withdrawn->waited_for);
      refuse_lease(withdrawn->model, run, status);
      return grant_leases();
    }
    if (!leases_.is_held_by(run)) return;  // It was one launch, which has just ended.
    aborted_.insert(run);
    // Before any core comes free, so that the faults say how things stood.
    refuse_cores(run);
    for (const CoreQueue::Ticket& ticket : cores_.running()) {
      if (ticket.run != run) continue;
      ticket.work->is_stopped = true;
      ticket.work->on_device->stop();
    }
    grant_cores();
  }

  void refuse_cores(RunId run) {
    for (const CoreQueue::Ticket& ticket : cores_.withdraw(run)) {
      const Frame refusal =
          launch_ended_frame(run, ticket.launch, failure(ErrorKind::kCancelled, "{}", describe_wait(ticket)));
      notify_end(ticket, refusal);
    }
  }

  std::string describe_wait(const CoreQueue::Ticket& ticket) const {
    const Schedule& schedule = ticket.work->schedule();
    const Launch& launch = schedule.wiring.launches[ticket.launch];
    if (ticket.streams.size() < ticket.stream_count) {
      return fmt::format("super kernel '{}' waited for {} of its {} streams", printable(launch.name),
                         ticket.stream_count - ticket.streams.size(), ticket.stream_count);
    }
    const int own = cores_.cores_held_by(ticket.run);
    return fmt::format(
        "stream {} waited for {} to run {} while this run held {} and other runs {} of {}",
        index_of(launch.streams[0]), cores_text(ticket.cores), schedule.describe_task(launch.steps[0]), own,
        services_.device.target().cores - cores_.free_cores() - own, services_.device.target().cores);
  }

  // Outside the handler, because a large graph takes long enough to hold up other runs' launches.
  void check_graph(RunId run, const Frame& frame, const ActorRef& caller) {
    services_.scheduler.compile(run, [run, frame, caller, &check = services_.seams.check_graph] {
      const Result<std::vector<Split>> splits =
          guarded([&] { return check(read_task_graph(FrameReader(frame).message().getCheckGraph())); });
      caller.send(make_frame(run, [&](auto out) {
        auto checked = out.initGraphChecked();
        splits ? write_splits(checked.initSplits(splits->size()), *splits)
               : write_status(checked, Failure(splits.error()));
      }));
    });
  }

  enum class Health : uint8_t {
    kHealthy,
    kDraining,  // Its runs have been told to end.
    kRestarting,
    kBroken,  // The restart failed. The next lease tries again.
  };

  Health health_ = Health::kHealthy;
  bool is_quitting_ = false;
  std::vector<std::shared_ptr<Reply<void>>> recovery_callers_;
  ActorRef worker_;
  StreamAllocator leases_;
  CoreQueue cores_;
  std::set<RunId> aborted_;  // Until they release their leases.
};

}  // namespace

void describe_device(wire::DeviceStatus::Builder out, const Device& device) {
  out.setName(to_wire(device.name()));
  out.setInstructionSet(to_wire(device.instruction_set()));
  out.setCores(device.target().cores);
}

std::unique_ptr<Actor> make_device_actor(const Services& services) {
  return std::make_unique<DeviceActor>(services);
}

}  // namespace cuelight
