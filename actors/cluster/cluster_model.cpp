#include "cuelight/actors/cluster/cluster_model.h"

#include <fmt/format.h>

#include "cuelight/actors/cluster/balancing.h"
#include "cuelight/actors/cluster/worker_health.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr int kMostAttempts = 8;  // Where its workers keep falling silent.
// A run whose input is what ends its workers must not go on to end them all. The first death may be another's
// doing, so it is tried once more, alone.
constexpr int kMostDeaths = 2;
// A run may be sent to a replica that died together with its first, before that is known.
constexpr std::chrono::milliseconds kDeathsTogether{50};

constexpr std::chrono::seconds kPlacementRetryInterval{4};  // Until other clients' models may have gone.

// Once one replica serves, a load waits for the others as long again as it has taken, and at least this long.
constexpr std::chrono::seconds kLeastWaitForReplicas{1};

constexpr size_t kLongestNotice = 4000;  // Every operator that there is would fit.

// The workers that share one copy of the model: all of them if it is split, and else one.
struct WorkerGroup {
  std::vector<size_t> workers;
  uint64_t token = random_token();
  std::unique_ptr<Pipeline> pipeline;
  std::unique_ptr<Deployment> deployment;
  // Those that were there when the last deployment was made. Another is only worth it with others.
  std::vector<size_t> considered;
  std::vector<size_t> served_with;  // Likewise, for the pipeline.
  std::optional<Error> placement_error;
  bool is_placement_error_logged = false;
  Instant next_try = Instant::max();  // After a placement error.
  bool is_timeout_logged = false;

  bool is_serving() const { return pipeline && !pipeline->is_retiring(); }
};

class ClusterModel final : public LinkedActor {
 public:
  ClusterModel(ModelToPlace model, const Cluster& cluster, const Services& services)
      : LinkedActor(fmt::format("model '{}'", printable(model.name)), services),
        model_(std::move(model)),
        cluster_(cluster),
        health_(cluster, *this) {
    for (size_t worker = 0; worker < cluster.workers.size(); ++worker) {
      if (groups_.empty() || model_.spread == Spread::kReplicate) groups_.emplace_back();
      groups_.back().workers.push_back(worker);
    }
  }

 private:
  void handle_local(RunId run, wire::Message::Reader message, const Frame& frame) override {
    switch (message.which()) {
      case wire::Message::SUBMIT:
        return queue_.add(run, message.getSubmit(), SubmitMessage::read(message, frame));
      case wire::Message::CANCEL:
        if (loads_.contains(run)) interrupt_load(run, ErrorKind::kCancelled);
        if (queue_.cancel(run)) interrupt(run, false);
        return;
      case wire::Message::CHECK_DEADLINES:
        for (const RunId overdue : queue_.check_deadlines()) interrupt(overdue, true);
        for (auto next = loads_.begin(); next != loads_.end();) {
          const auto& [id, load] = *next++;
          if (load->deadline <= WorkerHealth::Clock::now()) interrupt_load(id, ErrorKind::kTimedOut);
        }
        return;
      case wire::Message::ASK_PARTS:
        if (!message.getAskParts()) return AskPartsMessage::read(message, frame)->finish(location());
        loads_.emplace(run, AskPartsMessage::read(message, frame));
        return;
      case wire::Message::FETCH_STATE:
        if (auto wait = FetchStateMessage::read_optional(message, frame)) fetch_waits_.add(std::move(wait));
        [[fallthrough]];
      case wire::Message::FORGET_STATE:
        for (const WorkerGroup& group : groups_) {
          if (group.pipeline) group.pipeline->remote_states().pass_on(message);
        }
        return;
      case wire::Message::QUIT:
        quit_request_ = QuitModelMessage::read(message, frame);
        return;
      case wire::Message::TRIM:  // Its memory is on the workers.
        return;
      default:
        throw UnexpectedMessage();
    }
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    for (const WorkerGroup& group : groups_) {
      if (group.pipeline && group.pipeline->owns(incoming.link)) return group.pipeline->handle(incoming);
      if (group.deployment && group.deployment->owns(incoming.link))
        return group.deployment->handle(incoming);
    }
    // A probe is closed at its `linkUp`, so any other message is a late one from a link that is closed.
    if (incoming.message.isLinkUp()) health_.probe_succeeded(incoming.link);
    return {};
  }

  void handle_link_loss(const ActorRef& link, const Error& why) override {
    for (const WorkerGroup& group : groups_) {
      if (group.pipeline && group.pipeline->owns(link)) return group.pipeline->handle_link_loss(link, why);
      if (group.deployment && group.deployment->owns(link))
        return group.deployment->handle_link_loss(link, why);
    }
    health_.probe_failed(link);
  }

  void interrupt_load(RunId run, ErrorKind kind) {
    loads_.extract(run).mapped()->finish(failure(kind, "the model was being placed"));
  }

  // A load that has a replica does not fail for the sake of the others, so it leaves time for what follows.
  Instant end_of_wait_for_replicas() const {
    const bool awaits_all = model_.purpose == ModelToPlace::Purpose::kKeep;
    auto end = awaits_all ? Instant::max()
                          : *first_service_ + std::max<WorkerHealth::Clock::duration>(
                                                  *first_service_ - created_, kLeastWaitForReplicas);
    for (const auto& [run, load] : loads_)
      end = std::min(end, *first_service_ + (load->deadline - *first_service_) / 4 * (awaits_all ? 3 : 1));
    return end;
  }

  void interrupt(RunId run, bool is_overdue) {
    std::optional<std::string> doing;
    for (const WorkerGroup& group : groups_) {
      if (group.pipeline && !doing) doing = group.pipeline->withdraw(run, is_overdue);
    }
    if (!doing)
      doing = is_serving() ? "it was queued behind other runs of the model" : "the model was being placed";
    queue_.finish(run, failure(ErrorKind::kCancelled, "{}", *doing));
  }

  bool is_serving() const { return std::ranges::any_of(groups_, &WorkerGroup::is_serving); }

  // State tensors outlive it, so their values are fetched first.
  void wind_down() {
    health_.forget_losses();
    std::erase_if(groups_, [](WorkerGroup& group) {
      group.deployment.reset();
      return !group.pipeline || group.pipeline->wind_down();
    });
    if (!groups_.empty()) return set_reminder();
    model_.plan.reset();
    quit_request_->finish({});
    retire();
  }

  void after_message() override {
    if (quit_request_) return wind_down();
    for (WorkerGroup& group : groups_) {
      if (group.pipeline) update_pipeline(group);
      if (group.deployment) update_deployment(group);
      if (!group.deployment) place_if_worth_it(group);
    }
    const bool is_deploying =
        std::ranges::any_of(groups_, [](const WorkerGroup& group) { return group.deployment != nullptr; });
    if (is_serving()) {
      dispatch_runs();
      log_losses();
      if (!loads_.empty() && (!is_deploying || end_of_wait_for_replicas() <= WorkerHealth::Clock::now()))
        answer_loads(location());
    } else if (!is_deploying && (!queue_.waiting().empty() || !loads_.empty())) {
      try_all_or_give_up();
    }
    set_reminder();
  }

  void note_loss(WorkerGroup& group, const Loss& loss) {
    health_.note_loss(loss);
    const auto is_lost = [&](size_t worker) { return !health_.is_there(worker); };
    std::erase_if(group.considered, is_lost);
    std::erase_if(group.served_with, is_lost);
  }

  // Only while the model goes on, as otherwise the callers' error says the same.
  void log_losses() {
    for (const std::string& loss : health_.unlogged_losses())
      services_.log.write(LogLevel::kWarning, "{} goes on without {}", name(), loss);
    for (WorkerGroup& group : groups_) {
      if (group.placement_error && !std::exchange(group.is_placement_error_logged, true))
        services_.log.write(LogLevel::kWarning, "{} goes on where it is: {}", name(),
                            group.placement_error->message);
      const bool has_timed_out = groups_.size() > 1 && group.is_serving() && group.pipeline->has_timed_out();
      if (std::exchange(group.is_timeout_logged, has_timed_out) != has_timed_out && group.is_serving()) {
        services_.log.write(LogLevel::kInfo, "{}: worker {} {}", name(),
                            cluster_.workers[group.workers.front()],
                            has_timed_out ? "has timed out, so the others get its runs" : "gets runs again");
      }
    }
  }

  void update_pipeline(WorkerGroup& group) {
    Pipeline& pipeline = *group.pipeline;
    for (const auto& [worker, notice] : pipeline.take_cpu_notices()) {
      if (!cluster_.shares_log_with(worker))
        services_.log.write(LogLevel::kWarning, "worker {}: {}", cluster_.workers[worker],
                            printable(notice, kLongestNotice));
    }
    for (auto& [run, answer] : pipeline.take_answers()) queue_.finish(run, std::move(answer));
    for (const RunId run : pipeline.take_refused_runs()) queue_.put_back(run);
    if (pipeline.take_name_change()) group.considered.clear();
    const std::vector<Loss> losses = pipeline.take_losses();
    for (const Loss& loss : losses) {
      note_loss(group, loss);
      // It might take seconds to learn the same.
      if (group.deployment && group.deployment->has_worker(loss.worker)) group.deployment.reset();
      if (!group.deployment) group.considered.clear();
    }
    if (pipeline.is_broken() && !losses.empty()) {
      const std::string why =
          fmt::format("worker {}: {}", cluster_.workers[losses.back().worker], losses.back().why.message);
      const bool has_died = losses.back().why.kind != ErrorKind::kTimedOut;
      const Instant now = WorkerHealth::Clock::now();
      const bool is_with_another =
          has_died && groups_.size() > 1 && now < std::exchange(last_death_, now) + kDeathsTogether;
      for (const RunId run : pipeline.withdraw_all(why)) {
        const int attempts = queue_.count_failed_attempt(run);
        if (has_died && !(is_with_another && attempts == 2)) queue_.count_death(run);
        if (queue_.deaths(run) >= kMostDeaths) {
          queue_.finish(
              run, unavailable("a worker died in {} of the run's attempts, so it may be the cause and is "
                               "not tried again; the last was {}",
                               kMostDeaths, why));
        } else if (attempts < kMostAttempts) {
          queue_.put_back(run);
        } else {
          queue_.finish(run, unavailable("the run lost a worker in each of {} attempts; the last was {}",
                                         kMostAttempts, why));
        }
      }
    }
    if (pipeline.is_retiring() && pipeline.wind_down()) group.pipeline.reset();
  }

  void update_deployment(WorkerGroup& group) {
    const std::vector<Loss> losses = group.deployment->take_losses();
    for (const Loss& loss : losses) note_loss(group, loss);
    const Deployment::Phase phase = group.deployment->phase();
    if (phase == Deployment::Phase::kFailed || (group.is_serving() && !losses.empty())) {
      group.placement_error = group.deployment->placement_error();
      if (group.placement_error) group.next_try = WorkerHealth::Clock::now() + kPlacementRetryInterval;
      if (!group.placement_error)
        group.considered = group.is_serving() ? group.served_with : std::vector<size_t>();
      group.deployment.reset();
    } else if (phase == Deployment::Phase::kStaged) {
      // The workers may have no room for both, so the old parts finish their runs and go.
      if (group.pipeline) group.pipeline->retire();
      if (group.pipeline && group.pipeline->wind_down()) group.pipeline.reset();
      if (!group.pipeline) group.deployment->load();
    }
    if (group.deployment && group.deployment->phase() == Deployment::Phase::kLoaded)
      begin_service(group, std::move(*std::exchange(group.deployment, nullptr)).finish());
  }

  void begin_service(WorkerGroup& group, Placed placed) {
    last_offer_ = placed.links.front().offer;
    for (size_t part = 0; part < placed.links.size(); ++part) {
      const PartLink& part_link = placed.links[part];
      const bool is_back = health_.note_service(part_link.worker);
      services_.log.write(is_back ? LogLevel::kWarning : LogLevel::kInfo,
                          "{}: part {} of {} is on worker {}{}", name(), part + 1, placed.links.size(),
                          part_link.offer.host.name, is_back ? ", which is back" : "");
    }
    group.pipeline =
        std::make_unique<Pipeline>(std::move(placed), *model_.plan, queue_, self(), name(), services_);
    group.served_with = group.considered;
    group.is_placement_error_logged = false;
    has_tried_all_ = false;
    if (!first_service_) first_service_ = WorkerHealth::Clock::now();
  }

  void place_if_worth_it(WorkerGroup& group) {
    if (group.placement_error && group.next_try <= WorkerHealth::Clock::now()) {
      group.considered = group.is_serving() ? group.served_with : std::vector<size_t>();
      group.next_try = Instant::max();
    }
    const auto is_there = [&](size_t worker) { return health_.is_there(worker); };
    const auto is_new = [&](size_t worker) {
      return is_there(worker) && !std::ranges::binary_search(group.considered, worker);
    };
    if (std::ranges::none_of(group.workers, is_new)) return;
    std::vector<size_t> there;
    std::ranges::copy_if(group.workers, std::back_inserter(there), is_there);
    group.deployment = std::make_unique<Deployment>(
        Deployment::Setting{*this, cluster_, model_, services_.device, digests_}, there, group.token);
    group.considered = std::move(there);
    group.placement_error.reset();
  }

  // What is known of the workers may be out of date, so callers get one fresh attempt before an error.
  void try_all_or_give_up() {
    has_tried_all_ = !has_tried_all_;
    if (has_tried_all_) {
      health_.forget_losses();
      for (WorkerGroup& group : groups_) {
        group.considered.clear();
        place_if_worth_it(group);
      }
      return;
    }
    std::vector<std::string> reasons = health_.losses();
    const bool is_all_lost = reasons.size() == cluster_.workers.size();
    for (const WorkerGroup& group : groups_) {
      if (group.placement_error) reasons.push_back(group.placement_error->message);
    }
    const Failure error =
        unavailable("{}{}", is_all_lost ? "no worker is left: " : "", fmt::join(reasons, "; "));
    while (!queue_.waiting().empty()) queue_.finish(queue_.waiting().front(), error);
    answer_loads(error);
  }

  void dispatch_runs() {
    if (queue_.waiting().empty()) return;
    std::vector<Pipeline*> replicas;
    for (const WorkerGroup& group : groups_) {
      if (group.is_serving()) replicas.push_back(group.pipeline.get());
    }
    while (std::ranges::any_of(replicas, &Pipeline::has_room)) {
      const std::optional<RunQueue::Admitted> run = queue_.admit();
      if (!run) return;
      const Result<const RemoteValue*> unfetched = use_fetched_states(run->request, *model_.plan);
      if (!unfetched) {
        queue_.finish(run->id, Failure(unfetched.error()));
        continue;
      }
      const bool goes_alone = queue_.deaths(run->id) > 0;
      std::erase_if(replicas, [](const Pipeline* replica) { return replica->has_lone_run(); });
      Pipeline* chosen = *unfetched ? replica_holding(replicas, **unfetched)
                                    : choose_replica(replicas, *run, queue_.waiting().size());
      if (!chosen || (goes_alone && chosen->runs_in_flight() > 0)) return queue_.put_back(run->id);
      chosen->start(*run);
      if (!goes_alone) probe_slow_replicas(replicas, *run);
    }
  }

  // The model's runs go one at a time then, so that one has room. Null if the value is being fetched.
  static Pipeline* replica_holding(std::span<Pipeline* const> replicas, const RemoteValue& value) {
    const auto found = std::ranges::find_if(
        replicas, [&](Pipeline* replica) { return replica->remote_states().has(value); });
    if (found == replicas.end()) return nullptr;
    if (!(*found)->has_timed_out() || std::ranges::all_of(replicas, &Pipeline::has_timed_out)) return *found;
    (*found)->remote_states().fetch_all();
    return nullptr;
  }

  void set_reminder() {
    auto due = std::min(health_.probe(), fetch_waits_.check());
    for (const WorkerGroup& group : groups_) {
      if (group.placement_error && !quit_request_) due = std::min(due, group.next_try);
      if (group.pipeline) due = std::min(due, group.pipeline->check_probe());
    }
    for (const auto& [run, load] : loads_) due = std::min(due, load->deadline);
    if (!loads_.empty() && is_serving()) due = std::min(due, end_of_wait_for_replicas());
    wake_by(due);
  }

  ModelLocation location() const {
    ModelLocation found{.device = last_offer_.host.device,
                        .instruction_set = last_offer_.host.instruction_set};
    for (const WorkerGroup& group : groups_) {
      if (group.is_serving())
        std::ranges::transform(group.pipeline->partition().parts, std::back_inserter(found.parts),
                               &Part::info);
    }
    return found;
  }

  void answer_loads(const Result<ModelLocation>& answer) {
    for (const auto& [run, load] : std::exchange(loads_, {})) load->finish(answer);
  }

  ModelToPlace model_;
  const Cluster& cluster_;
  WorkerHealth health_;
  std::shared_ptr<Digests> digests_ = std::make_shared<Digests>();
  RunQueue queue_{[this](RunQueue::Clock::time_point when, Frame frame) { remind(when, std::move(frame)); }};
  FetchWaits fetch_waits_;
  std::vector<WorkerGroup> groups_;
  std::map<RunId, std::shared_ptr<LocationRequest>> loads_;
  const Instant created_ = WorkerHealth::Clock::now();
  std::optional<Instant> first_service_;
  // As the first deployment does. But that may meet a local worker as it ends, and the next will find a new
  // one.
  bool has_tried_all_ = !cluster_.processes;
  Instant last_death_;
  Offer last_offer_;
  std::shared_ptr<Reply<void>> quit_request_;  // Its `quit`.
};

}  // namespace

std::unique_ptr<Actor> make_cluster_model(ModelToPlace model, const Cluster& cluster,
                                          const Services& services) {
  return std::make_unique<ClusterModel>(std::move(model), cluster, services);
}

}  // namespace cuelight
