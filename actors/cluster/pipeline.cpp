#include "cuelight/actors/cluster/pipeline.h"

#include "cuelight/actors/message_log.h"
#include "cuelight/actors/passage.h"

namespace cuelight {
namespace {

// Several of its notes may be late, behind reports on the same link.
constexpr std::chrono::seconds kTrustInADeadlineKeeper{1};

}  // namespace

Pipeline::Pipeline(Placed placed, const Plan& plan, RunQueue& queue, const ActorRef& actor,
                   std::string actor_name, const Services& services)
    : partition_(std::move(placed.partition)),
      stations_(std::move(placed.stations)),
      graph_(plan.graph),
      actor_name_(std::move(actor_name)),
      queue_(queue),
      messages_(services.messages),
      feeds_(stations_.size()),
      relay_(*partition_, stations_, services.messages),
      keeper_(*partition_, stations_, plan.options.states, actor, services) {
  for (const Crossing& crossing : partition_->crossings) {
    if (crossing.from.part == Terminal::kCaller) feeds_[crossing.to.part].push_back(crossing);
  }
}

void Pipeline::start(const RunQueue::Admitted& run) {
  const std::chrono::nanoseconds time_used = queue_.time_used(run.id);
  const uint64_t number = ++last_attempt_;
  Attempt& attempt = attempts_[number] = {run.id, run.terms.schedule_only};
  attempt.outputs.resize(graph_->outputs.size());
  attempt.replies.resize(stations_.size());
  if (run.request.observation) attempt.observed = relay_.begin(run.id, *run.request.observation);
  attempt.kept = keeper_.prepare(run.request);

  for (size_t part = 0; part < stations_.size(); ++part) {
    std::vector<Passage> passages;
    for (const auto& [from, to] : feeds_[part]) {
      const bool is_known = run.request.known[from.port];
      if (const std::optional<Tensor>& input = run.request.inputs[from.port])
        passages.push_back({to.port, *input, is_known, is_known || !run.terms.schedule_only});
    }
    send_passages(stations_[part].link, number, passages, [&](wire::Message::Builder out) {
      write_terms(out.initSubmit(), run.terms);
      out.getRemote().setUsedNanos(std::max<int64_t>(time_used.count(), 0));
      if (attempt.observed) attempt.observed->write_listeners(out.getRemote());
      keeper_.write(out.getRemote(), part, run.request, attempt.kept);
    });
  }
}

Status Pipeline::take(const Letter& letter) {
  const size_t part = find_station(stations_, letter.link);
  switch (letter.message.which()) {
    case wire::Message::ANSWERED:
      return take_reply(part, letter);
    case wire::Message::KEEPS_DEADLINE:
      if (const auto found = attempts_.find(letter.message.getRemote().getAttempt());
          found != attempts_.end())
        queue_.spare(found->second.run, RunQueue::Clock::now() + kTrustInADeadlineKeeper);
      return {};
    case wire::Message::STEPS_ON_THE_CPU:
      cpu_notices_.emplace_back(stations_[part].worker, from_wire(letter.message.getStepsOnTheCpu()));
      return {};
    case wire::Message::KEPT:
      return keeper_.take(letter);
    case wire::Message::DRAINING:
      losses_.push_back({stations_[part].worker, unavailable("it is draining").value()});
      retire();
      return {};
    case wire::Message::PART_FAILED: {
      CUELIGHT_ASSIGN(Loss loss, read_part_failure(letter, stations_, part));
      note_break(std::move(loss));
      return {};
    }
    default:
      return relay_.take(part, letter);
  }
}

void Pipeline::lose(const ActorRef& link, const Error& why) {
  const size_t part = find_station(stations_, link);
  keeper_.lose(part, why);
  note_break({stations_[part].worker, why});
}

bool Pipeline::wind_down() { return attempts_.empty() && keeper_.fetch_all(); }

void Pipeline::note_break(Loss loss) {
  losses_.push_back(std::move(loss));
  is_broken_ = true;
}

Status Pipeline::take_reply(size_t part, const Letter& letter) {
  const auto found = attempts_.find(letter.message.getRemote().getAttempt());
  if (found == attempts_.end()) return {};  // It was withdrawn, or another part has failed it.
  Attempt& attempt = found->second;
  if (attempt.replies[part]) return letter.unexpected();

  const auto answered = letter.message.getAnswered();
  Reply reply{letter.frame.words_only(), read_status(answered)};
  if (reply.status && attempt.schedule_only) {
    CUELIGHT_ASSIGN(reply.schedule, read_schedule_info(answered.getSchedule()));
  }
  CUELIGHT_ASSIGN(std::vector<Passage> passages, read_passages(letter, attempt.outputs.size()));
  for (Passage& passage : passages) {
    if (!passage.has_data && !attempt.schedule_only) return letter.unexpected();
    attempt.outputs[passage.port] = std::move(passage.tensor);
  }
  attempt.replies[part] = std::move(reply);
  queue_.extend_deadline(attempt.run,
                         std::min<std::chrono::nanoseconds>(read_duration(answered.getNanosOnSubscribers()),
                                                            std::chrono::days(1)));

  Status status;
  for (; status && attempt.turn < stations_.size() && attempt.replies[attempt.turn]; ++attempt.turn) {
    const Reply& counted = *attempt.replies[attempt.turn];
    messages_.note(attempt.run, actor_name_, counted.frame);
    if (!counted.status) {
      const Error& error = counted.status.error();
      status =
          failure(error.kind, "{}{}{})", error.message, kOnWorker, stations_[attempt.turn].offer.host.name);
    } else if (attempt.observed) {
      attempt.observed->pass_turn();
    }
  }
  if (status && attempt.turn < stations_.size()) return {};
  answers_.emplace_back(attempt.run, status ? assemble(attempt) : Failure(status.error()));
  end(found);
  return {};
}

Result<Answer> Pipeline::assemble(Attempt& attempt) const {
  Answer answer{.kept = attempt.kept};
  for (size_t state = 0; state < attempt.kept.size(); ++state) {
    if (attempt.kept[state]) attempt.outputs[keeper_.states()[state].output].emplace();
  }
  for (std::optional<Tensor>& output : attempt.outputs) {
    if (!output) return failure(ErrorKind::kInternal, "the workers left out one of the model's outputs");
    answer.outputs.push_back(std::move(*output));
  }
  if (!attempt.schedule_only) return answer;
  const auto whole = std::make_shared<ScheduleInfo>();
  for (size_t part = 0; part < stations_.size(); ++part) {
    ScheduleInfo& schedule = *attempt.replies[part]->schedule;
    for (StepInfo& step : schedule.steps) step.part = part;
    append_schedule(*whole, std::move(schedule), true);
  }
  std::ranges::transform(answer.outputs, std::back_inserter(whole->output_types), &Tensor::type);
  return Answer{.outline = whole};
}

void Pipeline::end(Attempts::iterator attempt) {
  for (size_t part = 0; part < stations_.size(); ++part) {
    if (!attempt->second.replies[part])
      send_passages(stations_[part].link, attempt->first, {}, [](auto out) { out.setCancel(); });
  }
  attempts_.erase(attempt);
}

std::optional<std::string> Pipeline::withdraw(RunId run) {
  const auto found = std::ranges::find(attempts_, run, [](const auto& entry) { return entry.second.run; });
  if (found == attempts_.end()) return std::nullopt;
  const size_t turn = found->second.turn;
  end(found);
  return fmt::format("it was at part {} of {}, on worker {}", turn + 1, stations_.size(),
                     stations_[turn].offer.host.name);
}

std::vector<RunId> Pipeline::withdraw_all(const std::string& why) {
  const Frame lost =
      make_frame({}, [&](auto out) { write_status(out.initLinkDown(), unavailable("{}", why)); });
  std::vector<RunId> runs;
  for (; !attempts_.empty(); end(attempts_.begin())) {
    runs.push_back(attempts_.begin()->second.run);
    messages_.note(runs.back(), actor_name_, lost);
  }
  return runs;
}

}  // namespace cuelight
