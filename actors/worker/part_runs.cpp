#include "cuelight/actors/worker/part_runs.h"

#include "cuelight/actors/link/tensor_transfer.h"
#include "cuelight/actors/model/fallback_warnings.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

// For watchers to fetch a new part's weights and subscribe: some 500 MB at 1 Gbit/s.
constexpr std::chrono::seconds kPatienceWithWatchers{5};

std::vector<TensorTransfer> passages_along(std::span<const Routes::Wire> wires, const Answer& answer,
                                           bool schedule_only) {
  std::vector<TensorTransfer> passages;
  for (const auto& [output, port] : wires) {
    if (!answer.schedule) {
      passages.push_back({port, answer.outputs[output], answer.known[output]});
      continue;
    }
    const Program& program = answer.schedule->schedule().program;
    const Fact& fact = program.facts[program.graph->outputs[output].value];
    const bool is_known = fact.data.has_value();
    if (schedule_only) {
      passages.push_back({port, fact.data.value_or(Tensor(fact.type, nullptr)), is_known, is_known});
    } else {
      passages.push_back({port, answer.outputs[output], is_known});
    }
  }
  return passages;
}

}  // namespace

PartRuns::PartRuns(WorkerContext& premises, std::shared_ptr<Model::State> model, const Link& client,
                   uint64_t client_token, const Routes& routes)
    : premises_(premises),
      model_(std::move(model)),
      client_(client),
      client_token_(client_token),
      routes_(routes),
      shape_inputs_(find_shape_inputs(*model_->plan->graph)),
      backlog_(premises.actor.self()),
      awaits_watchers_until_(std::chrono::steady_clock::now() + kPatienceWithWatchers) {}

Status PartRuns::take(const LinkMessage& letter) {
  const uint64_t attempt = letter.message.getRemote().getAttempt();
  if (letter.message.isSubmit()) return take_submit(attempt, letter);
  if (!letter.message.isCancel()) return subscriptions_.take(letter, *model_->plan->graph);
  take_cancel(attempt);
  return {};
}

void PartRuns::take_cancel(uint64_t attempt) {
  waiting_.erase(attempt);
  if (const auto found = in_hand_.find(attempt); found != in_hand_.end()) found->second.cancel.request_stop();
  if (attempt > last_submitted_) cancelled_early_.insert(attempt);
  while (cancelled_early_.erase(last_submitted_ + 1) > 0) ++last_submitted_;
  withdraw(attempt);
}

void PartRuns::withdraw(uint64_t attempt) const {
  client_.withdraw(attempt);
  for (const Routes::Route& route : routes_.to_parts) route.link.withdraw(attempt);
}

Status PartRuns::take_submit(uint64_t attempt, const LinkMessage& letter) {
  if (attempt <= last_submitted_) return letter.unexpected();
  last_submitted_ = attempt;
  cancelled_early_.erase(cancelled_early_.begin(), cancelled_early_.upper_bound(attempt));
  Waiting& run = waiting_[attempt];
  run.terms = read_settings(letter.message.getSubmit());
  for (const auto listener : letter.message.getRemote().getListeners()) {
    const auto found = subscriptions_.channels().find(listener.getSubscription());
    if (found == subscriptions_.channels().end()) return letter.unexpected();
    run.listeners.emplace_back(found->second, listener.getRun());
  }
  for (const auto keep : letter.message.getRemote().getKeeps())
    run.keeps.emplace(keep.getPort(), keep.getId());
  return take_tensors(attempt, letter);
}

Status PartRuns::take_notify(const LinkMessage& letter) {
  if (!letter.message.isNotify()) return letter.unexpected();
  // It may be ahead of its submit, which has another link. If it is behind and finds nothing, that was
  // cancelled.
  const uint64_t attempt = letter.message.getRemote().getAttempt();
  if ((attempt <= last_submitted_ && !waiting_.contains(attempt)) || cancelled_early_.contains(attempt))
    return {};
  ++waiting_[attempt].notifies;
  return take_tensors(attempt, letter);
}

Status PartRuns::take_about_kept(const LinkMessage& letter) {
  if (letter.message.isForgetKept()) {
    kept_.erase(letter.message.getForgetKept());
    kept_claims_.erase(letter.message.getForgetKept());
    return {};
  }
  const auto found = kept_.find(letter.message.getFetchKept());
  if (found == kept_.end()) return letter.unexpected();
  CUELIGHT_ASSIGN(const Tensor value, premises_.runtime->device->on_host(found->second));
  client_.send([&](auto out) { out.setKept(found->first); }, {value});
  return {};
}

Status PartRuns::take_passages(Waiting& run, const LinkMessage& letter) {
  if (const auto cargo = letter.frame.attached<Cargo>(); cargo && cargo->dropped_bytes > 0) {
    run.refusal = unavailable("a run's inputs need {}, and the memory cap is {}",
                              size_text(cargo->dropped_bytes), size_text(premises_.runtime->memory.cap()))
                      .value();
    return {};
  }
  CUELIGHT_ASSIGN(std::vector<TensorTransfer> passages, read_transfers(letter, shape_inputs_.size()));
  for (const TensorTransfer& passage : passages) {
    Result<Tensor> input = premises_.waiting_tensors.admit(passage.tensor);
    if (!input) run.refusal = input.error();
    if (run.refusal) break;
    if (passage.has_data) run.request->input_bytes += input->bytes().size();
    run.request->inputs[passage.port] = std::move(*input);
    run.request->known[passage.port] = passage.is_known;
    run.lacks_data[passage.port] = !passage.has_data;
  }
  return {};
}

Status PartRuns::take_tensors(uint64_t attempt, const LinkMessage& letter) {
  Waiting& run = waiting_.at(attempt);
  Request& request = *run.request;
  const size_t ports = shape_inputs_.size();
  request.inputs.resize(ports);
  request.known.resize(ports);
  run.lacks_data.resize(ports);
  CUELIGHT_TRY(take_passages(run, letter));
  for (const auto reuse : letter.message.getRemote().getReuses()) {
    if (reuse.getPort() >= ports || !kept_.contains(reuse.getId())) return letter.unexpected();
    request.inputs[reuse.getPort()] = kept_.at(reuse.getId());
    request.known[reuse.getPort()] = reuse.getIsKnown();
    run.reuses.push_back(reuse.getId());
  }
  request.time_used = std::max(request.time_used, read_duration(letter.message.getRemote().getUsedNanos()));
  run.received.push_back(letter.frame.words_only());
  if (run.terms && run.notifies >= routes_.awaited) run.ready_since = std::chrono::steady_clock::now();
  return {};
}

PartRuns::Begun PartRuns::begin_ready_runs(bool is_watched) {
  Begun begun;
  if (is_held_) return begun;
  const Instant now = std::chrono::steady_clock::now();
  const auto due = [&](const Waiting& run) {
    const auto time_left = run.terms->timeout - run.request->time_used;
    return std::min(*awaits_watchers_until_, *run.ready_since + WatchBudget::share_of(time_left));
  };
  for (const auto& [attempt, run] : waiting_) {
    if (awaits_watchers_until_ && run.ready_since && !run.terms->schedule_only)
      begun.next_due = std::min(due(run), begun.next_due.value_or(Instant::max()));
  }
  if (is_watched || (begun.next_due && *begun.next_due <= now)) {
    awaits_watchers_until_.reset();
    begun.next_due.reset();
  }
  for (auto next = waiting_.begin(); next != waiting_.end() && !backlog_.is_full();) {
    const auto entry = next++;
    Waiting& run = entry->second;
    if (!run.ready_since || (awaits_watchers_until_ && !run.terms->schedule_only)) continue;
    run.request->time_used += now - *run.ready_since;
    begun.runs += !run.terms->schedule_only;
    auto taken = waiting_.extract(entry);
    begin(taken.key(), std::move(taken.mapped()));
  }
  return begun;
}

void PartRuns::stop_waiting_for_subscribers() const {
  const Error why{ErrorKind::kUnavailable,
                  "the client fell silent during an observed run, so its reports were dropped"};
  for (const auto& [id, channel] : subscriptions_.channels()) {
    if (channel->has_runs()) channel->fail(why);
  }
  for (const auto& [attempt, run] : waiting_) {
    for (const auto& [channel, number] : run.listeners) channel->fail(why);
  }
}

Status PartRuns::check_inputs(const Waiting& run) const {
  if (run.refusal) return Failure(*run.refusal);
  const Graph& graph = *model_->plan->graph;
  if (run.terms->schedule_only && model_->staging)
    return invalid("a part that has stages has no schedule ahead of a run");
  for (size_t port = 0; port < graph.inputs.size(); ++port) {
    const Port& input = graph.inputs[port].port;
    if (run.request->inputs[port] ? run.lacks_data[port] && !run.terms->schedule_only : !input.has_default)
      return invalid("tensor '{}' did not arrive", printable(input.name));
    if (run.lacks_data[port] && shape_inputs_[port]) {
      return unsupported("a shape depends on the data in '{}', which cannot be computed ahead of a run",
                         printable(input.name));
    }
  }
  return {};
}

std::vector<bool> PartRuns::kept_and_unsent(const InHand& run) const {
  std::vector<bool> stays(model_->plan->graph->outputs.size(), true);
  for (const auto& [output, port] : routes_.to_client)
    stays[output] = stays[output] && run.keeps.contains(port);
  for (const Routes::Route& route : routes_.to_parts) {
    for (const Routes::Wire& wire : route.wires) stays[wire.output] = false;
  }
  return stays;
}

void PartRuns::begin(uint64_t attempt, Waiting run) {
  if (const Status whole = check_inputs(run); !whole) return answer_with_error(attempt, whole.error());
  const Services& services = premises_.runtime->services;
  const RunId id = services.new_run();
  RunSettings& terms = *run.terms;
  InHand& held = in_hand_[attempt];
  held.schedule_only = terms.schedule_only;
  held.keeps = std::move(run.keeps);
  held.reuses = std::move(run.reuses);
  if (!held.keeps.empty() && services.device.has_own_memory()) run.request->stays = kept_and_unsent(held);
  held.used_since = std::chrono::steady_clock::now() - run.request->time_used;
  held.watch_limit =
      std::make_unique<WatchBudget::Limit>(premises_.watch_budget, terms.timeout - run.request->time_used);
  terms.cancel = held.cancel.get_token();
  if (terms.own_stream != 0) {
    held.stream = premises_.pool(client_token_, terms.own_stream, Stream::State::kLimits);
    terms.own_stream = held.stream->id;
  }

  std::vector<SubscriberList::Listener> listeners;
  if (!terms.schedule_only) {
    listeners = model_->audience->begin_run();
    for (auto& [channel, number] : run.listeners) {
      channel->begin_run();
      channel->tag_run(number, attempt);
      listeners.push_back({std::move(channel), number});
    }
  }
  const auto records = [](const auto& listener) {
    return listener.channel->interest().record != Interest::Record::kNever;
  };
  if (std::ranges::any_of(listeners, records)) {
    services.messages.open(id);
    for (const Frame& frame : run.received) services.messages.note(id, "worker", frame);
  }
  held.is_observed = !terms.schedule_only && !run.listeners.empty();
  if (held.is_observed) send_transfers(client_, attempt, {}, [](auto out) { out.setKeepsDeadline(); });
  run.request->answer = premises_.actor.expect<Result<Answer>>(
      model_, [this, attempt](Result<Answer> answer) { end(attempt, std::move(answer)); });
  model_->start(id, run.request, terms, std::move(listeners));
}

void PartRuns::end(uint64_t attempt, Result<Answer> answer) {
  const InHand run = std::move(in_hand_.extract(attempt).mapped());
  ended_ += !run.schedule_only;
  if (run.cancel.stop_requested()) {
    if (client_) client_.withdraw(attempt);  // Reports that it made after the cancel.
    return;
  }
  for (const std::string& notice : model_->fallback_warnings->take_new())
    client_.send([&](auto out) { out.setStepsOnTheCpu(to_wire(notice)); });
  const Result<Claims> claims = answer ? find_room(run, *answer) : Failure(answer.error());
  if (!claims) return answer_with_error(attempt, claims.error());
  pass_on(attempt, run, *answer);
  for (const auto& [output, port] : routes_.to_client) {
    if (!run.schedule_only && run.keeps.contains(port)) kept_claims_[run.keeps.at(port)] = (*claims)[output];
  }
}

// The outputs outlive their run. One that stays as a state counts like a weight, and the others wait for a
// link.
Result<PartRuns::Claims> PartRuns::find_room(const InHand& run, Answer& answer) const {
  std::vector<bool> stays(answer.outputs.size());
  for (const auto& [output, port] : routes_.to_client) {
    if (!run.schedule_only && run.keeps.contains(port)) stays[output] = true;
  }
  Claims claims(stays.size());
  std::vector<uint64_t> replaced = run.reuses;
  DeviceMemory& memory = premises_.runtime->memory;
  for (size_t output = 0; output < stays.size(); ++output) {
    Tensor& tensor = answer.outputs[output];
    if (!stays[output]) {
      CUELIGHT_ASSIGN(tensor, premises_.waiting_tensors.admit(tensor));
      continue;
    }
    const size_t bytes = tensor.bytes().size();
    claims[output] = take_over_claim(replaced, bytes);
    if (claims[output]) continue;
    Result<DeviceMemory::Claim> claim = memory.claim_weights(bytes);
    if (!claim) {
      return unavailable("a state tensor needs {}, and the memory cap of {} leaves {}", size_text(bytes),
                         size_text(memory.cap()), size_text(memory.room({})));
    }
    claims[output] = std::move(*claim);
  }
  return claims;
}

// A value shares the claim of one of its size that it replaces, and that the client is about to forget.
// Otherwise another client's large run could take the room that it needs from one run to the next.
DeviceMemory::Claim PartRuns::take_over_claim(std::vector<uint64_t>& replaced, size_t bytes) const {
  const auto found = std::ranges::find_if(replaced, [&](uint64_t id) {
    return kept_claims_.contains(id) && kept_.contains(id) && kept_.at(id).bytes().size() == bytes;
  });
  if (found == replaced.end()) return nullptr;
  DeviceMemory::Claim claim = kept_claims_.at(*found);
  replaced.erase(found);
  return claim;
}

void PartRuns::pass_on(uint64_t attempt, const InHand& run, const Answer& answer) {
  const auto uncounted = run.is_observed ? answer.time_on_subscribers : std::chrono::nanoseconds();
  const auto used = std::chrono::steady_clock::now() - run.used_since - uncounted;
  for (const Routes::Route& route : routes_.to_parts) {
    send_transfers(
        route.link, attempt, passages_along(route.wires, answer, run.schedule_only),
        [&](auto out) {
          out.setNotify(routes_.own_part);
          out.getRemote().setUsedNanos(std::max<int64_t>(std::chrono::nanoseconds(used).count(), 0));
        },
        &backlog_);
  }
  std::vector<TensorTransfer> results;
  for (TensorTransfer& result : passages_along(routes_.to_client, answer, run.schedule_only)) {
    if (const auto keep = run.keeps.find(result.port); keep != run.keeps.end() && result.has_data) {
      kept_[keep->second] = std::move(result.tensor);
    } else {
      results.push_back(std::move(result));
    }
  }
  send_transfers(
      client_, attempt, results,
      [&](auto out) {
        auto answered = out.initAnswered();
        answered.setNanosOnSubscribers(uncounted.count());
        if (run.schedule_only) write_schedule_info(answered.initSchedule(), *answer.schedule->info());
      },
      &backlog_);
}

void PartRuns::answer_with_error(uint64_t attempt, const Error& error) const {
  send_transfers(client_, attempt, {}, [&](auto out) { write_status(out.initAnswered(), Failure(error)); });
}

bool PartRuns::has_observed_runs() const {
  return std::ranges::any_of(in_hand_, [](const auto& entry) { return entry.second.is_observed; });
}

void PartRuns::keep_deadlines() const {
  for (const auto& [attempt, run] : in_hand_) {
    if (run.is_observed && !run.cancel.stop_requested())
      send_transfers(client_, attempt, {}, [](auto out) { out.setKeepsDeadline(); });
  }
}

bool PartRuns::unload() {
  if (in_hand_.empty() && model_->actor) {
    const auto done = premises_.actor.expect<bool>(model_, [this](bool) { is_unloaded_ = true; });
    kept_claims_.clear();
    model_->dismiss([done] { done(true); });
  }
  return is_unloaded_;
}

void PartRuns::cancel_all() {
  waiting_.clear();
  subscriptions_.abandon();
  for (auto& [attempt, run] : in_hand_) run.cancel.request_stop();
}

}  // namespace cuelight
