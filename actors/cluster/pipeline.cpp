#include "cuelight/actors/cluster/pipeline.h"

#include <fmt/format.h>

#include "cuelight/actors/link/tensor_transfer.h"
#include "cuelight/actors/system/message_log.h"

namespace cuelight {
namespace {

// Several of its notes may be late, behind reports on the same link.
constexpr std::chrono::seconds kDeadlineNoteLifetime{1};
// After a replica's last run or probe. It bounds what probes take of the client's own bandwidth.
constexpr std::chrono::seconds kTimeBetweenProbes{1};
// After a sharded run was refused, the next ones would most likely be too, and waste what they had computed.
constexpr std::chrono::seconds kTimeOfTurns{10};

}  // namespace

size_t input_bytes(const Request& request) {
  size_t bytes = 0;
  for (const std::optional<Tensor>& input : request.inputs) bytes += input ? input->bytes().size() : 0;
  return bytes;
}

Pipeline::Pipeline(Placed placed, const Plan& plan, RunQueue& queue, const ActorRef& actor,
                   std::string actor_name, const Services& services)
    : partition_(std::move(placed.partition)),
      links_(std::move(placed.links)),
      graph_(plan.graph),
      actor_name_(std::move(actor_name)),
      queue_(queue),
      messages_(services.messages),
      feeds_(links_.size()),
      merger_(*partition_, links_, services.messages),
      remote_states_(*partition_, links_, plan.options.states, actor, services),
      backlog_(actor) {
  for (const Crossing& crossing : partition_->crossings) {
    if (crossing.from.part == Terminal::kCaller) feeds_[crossing.to.part].push_back(crossing);
  }
}

void Pipeline::start(const RunQueue::Admitted& run) {
  is_last_run_alone_ = queue_.deaths(run.id) > 0;
  drop_probe();
  last_run_ = run.id;
  const auto entry = add_attempt(run.id, run);
  if (run.request.observation) entry->second.observed = merger_.begin(run.id, *run.request.observation);
  entry->second.new_states = remote_states_.prepare(run.request);
  send_submits(*entry, run.request, run.settings, queue_.time_used(run.id));
}

bool Pipeline::can_be_probed() const {
  return attempts_.empty() && next_probe_ <= std::chrono::steady_clock::now();
}

void Pipeline::probe(const RunQueue::Admitted& run) {
  send_submits(*add_attempt({}, run), run.request,
               {.timeout = run.settings.timeout, .priority = run.settings.priority}, {});
}

// A probe is always the only attempt.
Instant Pipeline::check_probe() {
  if (attempts_.empty() || !attempts_.begin()->second.is_probe()) return Instant::max();
  Attempt& probe = attempts_.begin()->second;
  const Instant deadline = probe.began + probe.timeout;
  if (deadline > std::chrono::steady_clock::now()) return deadline;
  note_timeout(probe);
  drop_probe();
  return Instant::max();
}

void Pipeline::drop_probe() {
  if (!attempts_.empty() && attempts_.begin()->second.is_probe()) end(attempts_.begin());
}

Pipeline::Attempts::iterator Pipeline::add_attempt(RunId id, const RunQueue::Admitted& run) {
  share_out_time();
  Attempt attempt{.run = id,
                  .schedule_only = run.settings.schedule_only,
                  .takes_turn = shared_out_until_ < takes_turns_until_,
                  .input_bytes = input_bytes(run.request),
                  .timeout = run.settings.timeout,
                  .began = shared_out_until_};
  attempt.outputs.resize(graph_->outputs.size());
  attempt.replies.resize(links_.size());
  return attempts_.emplace(++last_attempt_, std::move(attempt)).first;
}

void Pipeline::send_submits(const Attempts::value_type& entry, const Request& request,
                            const RunSettings& settings, std::chrono::nanoseconds time_used) {
  const Attempt& attempt = entry.second;
  for (size_t part = 0; part < links_.size(); ++part) {
    std::vector<TensorTransfer> transfers;
    for (const auto& [from, to] : feeds_[part]) {
      const bool is_known = request.known[from.port];
      if (const std::optional<Tensor>& input = request.inputs[from.port])
        transfers.push_back({to.port, *input, is_known, is_known || !settings.schedule_only});
    }
    const auto fill = [&](wire::Message::Builder out) {
      write_settings(out.initSubmit(), settings);
      out.getRemote().setUsedNanos(std::max<int64_t>(time_used.count(), 0));
      out.getRemote().setTakesTurn(attempt.takes_turn);
      if (attempt.observed) attempt.observed->write_listeners(out.getRemote());
      remote_states_.write(out.getRemote(), part, request, attempt.new_states);
    };
    send_transfers(links_[part].link, entry.first, transfers, fill, &backlog_);
  }
}

std::optional<Instant> Pipeline::busy_since() const {
  return attempts_.empty() ? std::nullopt : std::optional(attempts_.begin()->second.began);
}

void Pipeline::share_out_time() {
  const Instant now = std::chrono::steady_clock::now();
  const Latency::Seconds passed = now - std::exchange(shared_out_until_, now);
  for (auto& [number, attempt] : attempts_)
    attempt.own_time += passed / static_cast<double>(attempts_.size());
}

void Pipeline::note_success(Attempt& attempt) {
  if (attempt.schedule_only) return;
  share_out_time();
  if (std::exchange(has_timed_out_, false) || attempt.is_probe()) {
    latency_.replace(attempt.input_bytes, attempt.own_time);
  } else {
    latency_.add(attempt.input_bytes, attempt.own_time);
  }
  next_probe_ = shared_out_until_ + kTimeBetweenProbes;
}

void Pipeline::note_timeout(Attempt& attempt) {
  if (attempt.schedule_only) return;
  share_out_time();
  const Latency::Seconds age = shared_out_until_ - attempt.began;
  if (2 * age < attempt.timeout) {  // It used most of its time elsewhere.
    if (attempt.own_time > latency_.estimate(attempt.input_bytes).value_or(Latency::Seconds()))
      latency_.add(attempt.input_bytes, attempt.own_time);
    return;
  }
  has_timed_out_ = true;
  latency_ = {};
  latency_.replace(attempt.input_bytes, age);
  // The run itself may have been too long, so the first probe follows at once.
  next_probe_ = {};
}

Status Pipeline::handle(const LinkMessage& incoming) {
  const size_t part = find_link(links_, incoming.link);
  switch (incoming.message.which()) {
    case wire::Message::ANSWERED:
      return handle_reply(part, incoming);
    case wire::Message::KEEPS_DEADLINE:
      if (const auto found = attempts_.find(incoming.message.getRemote().getAttempt());
          found != attempts_.end() && !found->second.is_probe())
        queue_.suspend_deadline(found->second.run, RunQueue::Clock::now() + kDeadlineNoteLifetime);
      return {};
    case wire::Message::STEPS_ON_THE_CPU:
      cpu_notices_.emplace_back(links_[part].worker, from_wire(incoming.message.getStepsOnTheCpu()));
      return {};
    case wire::Message::STATE_VALUE:
      return remote_states_.handle(incoming);
    case wire::Message::DRAINING:
      losses_.push_back({links_[part].worker, unavailable("it is draining").value()});
      retire();
      return {};
    case wire::Message::MODEL_KEPT:
      has_name_changed_ |= !std::exchange(is_retiring_, true);
      return {};
    case wire::Message::PART_FAILED: {
      CUELIGHT_ASSIGN(Loss loss, read_part_failure(incoming, links_, part));
      note_break(std::move(loss));
      return {};
    }
    case wire::Message::INPUT_IS_NOT_FINITE:
    case wire::Message::NODE_RAN:
    case wire::Message::RUN_ENDED:
    case wire::Message::OBSERVING_FAILED:
      return merger_.handle(part, incoming);
    default:
      return incoming.unexpected();
  }
}

void Pipeline::handle_link_loss(const ActorRef& link, const Error& why) {
  const size_t part = find_link(links_, link);
  remote_states_.handle_part_loss(part, why);
  note_break({links_[part].worker, why});
}

bool Pipeline::wind_down() {
  drop_probe();
  return attempts_.empty() && remote_states_.fetch_all();
}

void Pipeline::note_break(Loss loss) {
  losses_.push_back(std::move(loss));
  is_broken_ = true;
}

Status Pipeline::handle_reply(size_t part, const LinkMessage& incoming) {
  const auto found = attempts_.find(incoming.message.getRemote().getAttempt());
  if (found == attempts_.end()) return {};  // It was withdrawn, or another part has failed it.
  Attempt& attempt = found->second;
  if (attempt.replies[part]) return incoming.unexpected();

  const auto answered = incoming.message.getAnswered();
  Reply reply{incoming.frame.words_only(), read_status(answered)};
  if (reply.status && attempt.schedule_only) {
    CUELIGHT_ASSIGN(reply.schedule, read_schedule_info(answered.getSchedule()));
  }
  CUELIGHT_ASSIGN(std::vector<TensorTransfer> transfers, read_transfers(incoming, attempt.outputs.size()));
  for (TensorTransfer& transfer : transfers) {
    if (!transfer.has_data && !attempt.schedule_only) return incoming.unexpected();
    attempt.outputs[transfer.port] = std::move(transfer.tensor);
  }
  attempt.replies[part] = std::move(reply);
  if (!attempt.is_probe()) {
    queue_.extend_deadline(attempt.run,
                           std::min<std::chrono::nanoseconds>(read_duration(answered.getNanosOnSubscribers()),
                                                              std::chrono::days(1)));
  }

  // A shard that fails ends the others, which then only say that they were cancelled.
  const auto goes_on = [&] { return attempt.status || partition_->is_sharded(); };
  for (; goes_on() && attempt.turn < links_.size() && attempt.replies[attempt.turn]; ++attempt.turn) {
    const Reply& counted = *attempt.replies[attempt.turn];
    const bool is_cause =
        attempt.status || (!counted.status && attempt.status.error().kind == ErrorKind::kCancelled);
    if (!counted.status && is_cause) {
      const Error& error = counted.status.error();
      attempt.status =
          failure(error.kind, "{}{}{})", error.message, kOnWorker, links_[attempt.turn].offer.host.name);
    }
    if (attempt.observed) attempt.observed->note_reply(actor_name_, counted.frame);
    if (attempt.observed && goes_on()) attempt.observed->pass_turn();
  }
  if (goes_on() && attempt.turn < links_.size()) return {};
  const Status status = attempt.status;
  if (status) note_success(attempt);
  if (!status && status.error().kind == ErrorKind::kTimedOut) note_timeout(attempt);
  if (!status && status.error().kind == ErrorKind::kUnavailable && partition_->is_sharded() &&
      !attempt.takes_turn && !attempt.schedule_only) {
    takes_turns_until_ = std::chrono::steady_clock::now() + kTimeOfTurns;
    refused_runs_.push_back(attempt.run);
  } else if (!attempt.is_probe()) {
    answers_.emplace_back(attempt.run, status ? assemble(attempt) : Failure(status.error()));
  }
  end(found);
  return {};
}

Result<Answer> Pipeline::assemble(Attempt& attempt) const {
  Answer answer{.remote_states = attempt.new_states};
  for (size_t state = 0; state < attempt.new_states.size(); ++state) {
    if (attempt.new_states[state]) attempt.outputs[remote_states_.states()[state].output].emplace();
  }
  for (std::optional<Tensor>& output : attempt.outputs) {
    if (!output) return failure(ErrorKind::kInternal, "the workers left out one of the model's outputs");
    answer.outputs.push_back(std::move(*output));
  }
  if (!attempt.schedule_only) return answer;
  const auto whole = std::make_shared<ScheduleInfo>();
  for (size_t part = 0; part < links_.size(); ++part) {
    ScheduleInfo& schedule = *attempt.replies[part]->schedule;
    for (StepInfo& step : schedule.steps) step.part = part;
    append_schedule(*whole, std::move(schedule), true);
  }
  std::ranges::transform(answer.outputs, std::back_inserter(whole->output_types), &Tensor::type);
  return Answer{.outline = whole};
}

void Pipeline::end(Attempts::iterator attempt) {
  share_out_time();
  if (attempt->second.is_probe()) next_probe_ = shared_out_until_ + kTimeBetweenProbes;
  if (!std::ranges::all_of(attempt->second.replies, [](const auto& reply) { return reply.has_value(); })) {
    for (const PartLink& part_link : links_) {
      part_link.link.withdraw(attempt->first);
      part_link.link.send_urgently([&](auto out) {
        out.setCancel();
        out.initRemote().setAttempt(attempt->first);
      });
    }
  }
  attempts_.erase(attempt);
}

std::optional<std::string> Pipeline::withdraw(RunId run, bool is_overdue) {
  const auto found = std::ranges::find(attempts_, run, [](const auto& entry) { return entry.second.run; });
  if (found == attempts_.end()) return std::nullopt;
  const size_t turn = found->second.turn;
  std::vector<std::string_view> busy;
  for (size_t part = 0; part < links_.size(); ++part) {
    if (!found->second.replies[part]) busy.push_back(links_[part].offer.host.name);
  }
  if (is_overdue) note_timeout(found->second);
  end(found);
  if (partition_->is_sharded()) {
    return fmt::format("its shards on {} were computing, or waiting for each other or for other runs",
                       fmt::join(busy, ", "));
  }
  return fmt::format("it was at part {} of {}, on worker {}", turn + 1, links_.size(),
                     links_[turn].offer.host.name);
}

std::vector<RunId> Pipeline::withdraw_all(const std::string& why) {
  const Frame lost =
      make_frame({}, [&](auto out) { write_status(out.initLinkDown(), unavailable("{}", why)); });
  drop_probe();
  std::vector<RunId> runs;
  for (; !attempts_.empty(); end(attempts_.begin())) {
    runs.push_back(attempts_.begin()->second.run);
    messages_.note(runs.back(), actor_name_, lost);
  }
  return runs;
}

}  // namespace cuelight
