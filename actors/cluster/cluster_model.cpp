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

constexpr std::chrono::seconds kMisfitInterval{4};  // Until other clients' models may have gone.

// Once one replica serves, a load waits for the others as long again as it has taken, and at least this long.
constexpr std::chrono::seconds kLeastWaitForReplicas{1};

constexpr size_t kLongestNotice = 4000;  // Every operator that there is would fit.

// The workers that share one copy of the model: all of them if it is split, and else one.
struct Crew {
  std::vector<size_t> workers;
  uint64_t token = draw_token();
  std::unique_ptr<Pipeline> pipeline;
  std::unique_ptr<Deployment> placing;
  // Those that were there when the last placing was cut. Another is only worth it with others.
  std::vector<size_t> considered;
  std::vector<size_t> served_with;  // Likewise, for the pipeline.
  std::optional<Error> misfit;
  bool is_misfit_told = false;
  WorkerHealth::Clock::time_point next_try = WorkerHealth::Clock::time_point::max();  // After a misfit.
  bool is_timeout_told = false;

  bool is_serving() const { return pipeline && !pipeline->is_retiring(); }
};

class ClusterModel final : public LinkedActor {
 public:
  ClusterModel(ModelToPlace model, const Cluster& cluster, const Services& services)
      : LinkedActor(fmt::format("model '{}'", printable(model.name)), services),
        model_(std::move(model)),
        cluster_(cluster),
        roster_(cluster, *this) {
    for (size_t worker = 0; worker < cluster.workers.size(); ++worker) {
      if (crews_.empty() || model_.spread == Spread::kReplicate) crews_.emplace_back();
      crews_.back().workers.push_back(worker);
    }
  }

 private:
  void take_own(RunId run, wire::Message::Reader message, const Frame& frame) override {
    switch (message.which()) {
      case wire::Message::SUBMIT:
        return queue_.add(run, message.getSubmit(), frame.attached<Request>());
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
        if (!message.getAskParts()) return frame.attached<PartsQuestion>()->answer(whereabouts());
        loads_.emplace(run, frame.attached<PartsQuestion>());
        return;
      case wire::Message::FETCH_KEPT:
      case wire::Message::FORGET_KEPT:
        if (auto wait = frame.attached<FetchWait>()) fetch_waits_.add(std::move(wait));
        for (const Crew& crew : crews_) {
          if (crew.pipeline) crew.pipeline->keeper().pass_on(message);
        }
        return;
      case wire::Message::QUIT:
        farewell_ = QuitModelMessage::read(message, frame);
        return;
      default:
        return;
    }
  }

  Status take(const LinkMessage& letter) override {
    for (const Crew& crew : crews_) {
      if (crew.pipeline && crew.pipeline->owns(letter.link)) return crew.pipeline->take(letter);
      if (crew.placing && crew.placing->owns(letter.link)) return crew.placing->take(letter);
    }
    roster_.take_answer(letter.link);
    return {};
  }

  void lose(const ActorRef& link, const Error& why) override {
    for (const Crew& crew : crews_) {
      if (crew.pipeline && crew.pipeline->owns(link)) return crew.pipeline->lose(link, why);
      if (crew.placing && crew.placing->owns(link)) return crew.placing->lose(link, why);
    }
    roster_.take_silence(link);
  }

  void interrupt_load(RunId run, ErrorKind kind) {
    loads_.extract(run).mapped()->answer(failure(kind, "the model was being placed"));
  }

  // A load that has a replica does not fail for the sake of the others, so it leaves time for what follows.
  WorkerHealth::Clock::time_point end_of_wait_for_replicas() const {
    auto end = *first_service_ +
               std::max<WorkerHealth::Clock::duration>(*first_service_ - created_, kLeastWaitForReplicas);
    for (const auto& [run, load] : loads_)
      end = std::min(end, *first_service_ + (load->deadline - *first_service_) / 4);
    return end;
  }

  void interrupt(RunId run, bool is_overdue) {
    std::optional<std::string> doing;
    for (const Crew& crew : crews_) {
      if (crew.pipeline && !doing) doing = crew.pipeline->withdraw(run, is_overdue);
    }
    if (!doing)
      doing = is_serving() ? "it was queued behind other runs of the model" : "the model was being placed";
    queue_.finish(run, failure(ErrorKind::kCancelled, "{}", *doing));
  }

  bool is_serving() const { return std::ranges::any_of(crews_, &Crew::is_serving); }

  // State tensors outlive it, so their values come home first.
  void wind_down() {
    roster_.forget_losses();
    std::erase_if(crews_, [](Crew& crew) {
      crew.placing.reset();
      return !crew.pipeline || crew.pipeline->wind_down();
    });
    if (!crews_.empty()) return set_reminder();
    model_.plan.reset();
    farewell_->finish({});
    retire();
  }

  void settle() override {
    if (farewell_) return wind_down();
    for (Crew& crew : crews_) {
      if (crew.pipeline) tend_pipeline(crew);
      if (crew.placing) tend_placing(crew);
      if (!crew.placing) place_if_worth_it(crew);
    }
    const bool is_placing =
        std::ranges::any_of(crews_, [](const Crew& crew) { return crew.placing != nullptr; });
    if (is_serving()) {
      dispatch_runs();
      warn_of_absences();
      if (!loads_.empty() && (!is_placing || end_of_wait_for_replicas() <= WorkerHealth::Clock::now()))
        answer_loads(whereabouts());
    } else if (!is_placing && (!queue_.waiting().empty() || !loads_.empty())) {
      try_all_or_give_up();
    }
    set_reminder();
  }

  void note_loss(Crew& crew, const Loss& loss) {
    roster_.note_loss(loss);
    const auto is_lost = [&](size_t worker) { return !roster_.is_there(worker); };
    std::erase_if(crew.considered, is_lost);
    std::erase_if(crew.served_with, is_lost);
  }

  // Only while the model goes on, as otherwise the callers' error says the same.
  void warn_of_absences() {
    for (const std::string& loss : roster_.untold_losses())
      services_.log.write(LogLevel::kWarning, "{} goes on without {}", name(), loss);
    for (Crew& crew : crews_) {
      if (crew.misfit && !std::exchange(crew.is_misfit_told, true))
        services_.log.write(LogLevel::kWarning, "{} goes on where it is: {}", name(), crew.misfit->message);
      const bool has_timed_out = crews_.size() > 1 && crew.is_serving() && crew.pipeline->has_timed_out();
      if (std::exchange(crew.is_timeout_told, has_timed_out) != has_timed_out && crew.is_serving()) {
        services_.log.write(LogLevel::kInfo, "{}: worker {} {}", name(),
                            cluster_.workers[crew.workers.front()],
                            has_timed_out ? "has timed out, so the others get its runs" : "gets runs again");
      }
    }
  }

  void tend_pipeline(Crew& crew) {
    Pipeline& pipeline = *crew.pipeline;
    for (const auto& [worker, notice] : pipeline.take_cpu_notices()) {
      if (!cluster_.shares_log_with(worker))
        services_.log.write(LogLevel::kWarning, "worker {}: {}", cluster_.workers[worker],
                            printable(notice, kLongestNotice));
    }
    for (auto& [run, answer] : pipeline.take_answers()) queue_.finish(run, std::move(answer));
    const std::vector<Loss> losses = pipeline.take_losses();
    for (const Loss& loss : losses) {
      note_loss(crew, loss);
      // It might take seconds to learn the same.
      if (crew.placing && crew.placing->has_worker(loss.worker)) crew.placing.reset();
      if (!crew.placing) crew.considered.clear();
    }
    if (pipeline.is_broken() && !losses.empty()) {
      const std::string why =
          fmt::format("worker {}: {}", cluster_.workers[losses.back().worker], losses.back().why.message);
      const bool has_died = losses.back().why.kind != ErrorKind::kTimedOut;
      const WorkerHealth::Clock::time_point now = WorkerHealth::Clock::now();
      const bool is_with_another =
          has_died && crews_.size() > 1 && now < std::exchange(last_death_, now) + kDeathsTogether;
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
    if (pipeline.is_retiring() && pipeline.wind_down()) crew.pipeline.reset();
  }

  void tend_placing(Crew& crew) {
    const std::vector<Loss> losses = crew.placing->take_losses();
    for (const Loss& loss : losses) note_loss(crew, loss);
    const Deployment::Phase phase = crew.placing->phase();
    if (phase == Deployment::Phase::kFailed || (crew.is_serving() && !losses.empty())) {
      crew.misfit = crew.placing->misfit();
      if (crew.misfit) crew.next_try = WorkerHealth::Clock::now() + kMisfitInterval;
      if (!crew.misfit) crew.considered = crew.is_serving() ? crew.served_with : std::vector<size_t>();
      crew.placing.reset();
    } else if (phase == Deployment::Phase::kStaged) {
      // The workers may have no room for both, so the old parts finish their runs and go.
      if (crew.pipeline) crew.pipeline->retire();
      if (crew.pipeline && crew.pipeline->wind_down()) crew.pipeline.reset();
      if (!crew.pipeline) crew.placing->load();
    } else if (phase == Deployment::Phase::kLoaded) {
      begin_service(crew, std::move(*std::exchange(crew.placing, nullptr)).finish());
    }
  }

  void begin_service(Crew& crew, Placed placed) {
    last_offer_ = placed.stations.front().offer;
    for (size_t part = 0; part < placed.stations.size(); ++part) {
      const PartLink& station = placed.stations[part];
      const bool is_back = roster_.note_service(station.worker);
      services_.log.write(is_back ? LogLevel::kWarning : LogLevel::kInfo,
                          "{}: part {} of {} is on worker {}{}", name(), part + 1, placed.stations.size(),
                          station.offer.host.name, is_back ? ", which is back" : "");
    }
    crew.pipeline =
        std::make_unique<Pipeline>(std::move(placed), *model_.plan, queue_, self(), name(), services_);
    crew.served_with = crew.considered;
    crew.is_misfit_told = false;
    has_tried_all_ = false;
    if (!first_service_) first_service_ = WorkerHealth::Clock::now();
  }

  void place_if_worth_it(Crew& crew) {
    if (crew.misfit && crew.next_try <= WorkerHealth::Clock::now()) {
      crew.considered = crew.is_serving() ? crew.served_with : std::vector<size_t>();
      crew.next_try = WorkerHealth::Clock::time_point::max();
    }
    const auto is_there = [&](size_t worker) { return roster_.is_there(worker); };
    const auto is_new = [&](size_t worker) {
      return is_there(worker) && !std::ranges::binary_search(crew.considered, worker);
    };
    if (std::ranges::none_of(crew.workers, is_new)) return;
    std::vector<size_t> there;
    std::ranges::copy_if(crew.workers, std::back_inserter(there), is_there);
    crew.placing = std::make_unique<Deployment>(
        Deployment::Setting{*this, cluster_, model_, services_.device.target(), digests_}, there, crew.token);
    crew.considered = std::move(there);
    crew.misfit.reset();
  }

  // What is known of the workers may be out of date, so callers get one fresh attempt before an error.
  void try_all_or_give_up() {
    has_tried_all_ = !has_tried_all_;
    if (has_tried_all_) {
      roster_.forget_losses();
      for (Crew& crew : crews_) {
        crew.considered.clear();
        place_if_worth_it(crew);
      }
      return;
    }
    std::vector<std::string> reasons = roster_.losses();
    const bool is_all_lost = reasons.size() == cluster_.workers.size();
    for (const Crew& crew : crews_) {
      if (crew.misfit) reasons.push_back(crew.misfit->message);
    }
    const Failure error =
        unavailable("{}{}", is_all_lost ? "no worker is left: " : "", fmt::join(reasons, "; "));
    while (!queue_.waiting().empty()) queue_.finish(queue_.waiting().front(), error);
    answer_loads(error);
  }

  void dispatch_runs() {
    if (queue_.waiting().empty()) return;
    std::vector<Pipeline*> replicas;
    for (const Crew& crew : crews_) {
      if (crew.is_serving()) replicas.push_back(crew.pipeline.get());
    }
    while (std::ranges::any_of(replicas, &Pipeline::has_room)) {
      const std::optional<RunQueue::Admitted> run = queue_.admit();
      if (!run) return;
      const Result<const RemoteValue*> away = take_states_at_home(run->request, *model_.plan);
      if (!away) {
        queue_.finish(run->id, Failure(away.error()));
        continue;
      }
      const bool goes_alone = queue_.deaths(run->id) > 0;
      std::erase_if(replicas, [](const Pipeline* replica) { return replica->has_lone_run(); });
      Pipeline* chosen = *away ? replica_that_keeps(replicas, **away)
                               : choose_replica(replicas, *run, queue_.waiting().size());
      if (!chosen || (goes_alone && chosen->runs_in_flight() > 0)) return queue_.put_back(run->id);
      chosen->start(*run);
      if (!goes_alone) probe_slow_replicas(replicas, *run);
    }
  }

  // The model's runs go one at a time then, so that one has room. Null if the value is on its way home.
  static Pipeline* replica_that_keeps(std::span<Pipeline* const> replicas, const RemoteValue& kept) {
    const auto found =
        std::ranges::find_if(replicas, [&](Pipeline* replica) { return replica->keeper().has(kept); });
    if (found == replicas.end()) return nullptr;
    if (!(*found)->has_timed_out() || std::ranges::all_of(replicas, &Pipeline::has_timed_out)) return *found;
    (*found)->keeper().fetch_all();
    return nullptr;
  }

  void set_reminder() {
    auto due = std::min(roster_.probe(), fetch_waits_.check());
    for (const Crew& crew : crews_) {
      if (crew.misfit && !farewell_) due = std::min(due, crew.next_try);
      if (crew.pipeline) due = std::min(due, crew.pipeline->check_probe());
    }
    for (const auto& [run, load] : loads_) due = std::min(due, load->deadline);
    if (!loads_.empty() && is_serving()) due = std::min(due, end_of_wait_for_replicas());
    if (due == WorkerHealth::Clock::time_point::max() ||
        (next_reminder_ > WorkerHealth::Clock::now() && next_reminder_ <= due))
      return;
    next_reminder_ = due;
    remind(due, make_frame({}, [](auto out) { out.setCheckDeadlines(); }));
  }

  Whereabouts whereabouts() const {
    Whereabouts found{.device = last_offer_.host.device, .instruction_set = last_offer_.instruction_set};
    for (const Crew& crew : crews_) {
      if (crew.is_serving())
        std::ranges::transform(crew.pipeline->partition().parts, std::back_inserter(found.parts),
                               &Part::info);
    }
    return found;
  }

  void answer_loads(const Result<Whereabouts>& answer) {
    for (const auto& [run, load] : std::exchange(loads_, {})) load->answer(answer);
  }

  ModelToPlace model_;
  const Cluster& cluster_;
  WorkerHealth roster_;
  std::shared_ptr<Digests> digests_ = std::make_shared<Digests>();
  RunQueue queue_{[this](RunQueue::Clock::time_point when, Frame frame) { remind(when, std::move(frame)); }};
  FetchWaits fetch_waits_;
  std::vector<Crew> crews_;
  std::map<RunId, std::shared_ptr<PartsQuestion>> loads_;
  const WorkerHealth::Clock::time_point created_ = WorkerHealth::Clock::now();
  std::optional<WorkerHealth::Clock::time_point> first_service_;
  // As the first placing does. But that may meet a local worker as it ends, and the next will find a new one.
  bool has_tried_all_ = !cluster_.processes;
  WorkerHealth::Clock::time_point next_reminder_;
  WorkerHealth::Clock::time_point last_death_;
  Offer last_offer_;
  std::shared_ptr<Reply<void>> farewell_;  // Its `quit`.
};

}  // namespace

std::unique_ptr<Actor> make_cluster_model(ModelToPlace model, const Cluster& cluster,
                                          const Services& services) {
  return std::make_unique<ClusterModel>(std::move(model), cluster, services);
}

}  // namespace cuelight
