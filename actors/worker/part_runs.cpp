#include "cuelight/actors/worker/part_runs.h"

#include "cuelight/actors/link/tensor_transfer.h"
#include "cuelight/actors/model/fallback_warnings.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

// For watchers to fetch a new part's weights and subscribe: some 500 MB at 1 Gbit/s.
constexpr std::chrono::seconds kWatcherSubscribeTimeout{5};

std::span<const std::byte> memory_of(const Tensor& value) {
  const CacheRows* const rows = cache_rows_of(value);
  return (rows ? rows->block : value).bytes();
}

std::vector<TensorTransfer> transfers_along(std::span<const Routes::Edge> edges, const Answer& answer,
                                            bool schedule_only) {
  std::vector<TensorTransfer> transfers;
  for (const auto& [output, port] : edges) {
    if (!answer.schedule) {
      // A model that is itself on workers has only an outline, and only stages tell what they knew.
      if (!schedule_only)
        transfers.push_back(
            {port, answer.outputs[output], output < answer.known.size() && answer.known[output]});
      if (schedule_only)
        transfers.push_back({port, Tensor(answer.outline->output_types[output], nullptr), false, false});
      continue;
    }
    const Program& program = answer.schedule->schedule().program;
    const Fact& fact = program.facts[program.graph->outputs[output].value];
    const bool is_known = fact.data.has_value();
    if (schedule_only) {
      transfers.push_back({port, fact.data.value_or(Tensor(fact.type, nullptr)), is_known, is_known});
    } else {
      transfers.push_back({port, answer.outputs[output], is_known});
    }
  }
  return transfers;
}

}  // namespace

PartRuns::PartRuns(WorkerContext& context, std::shared_ptr<Model::State> model,
                   std::shared_ptr<const Graph> graph, const Link& client, uint64_t client_token,
                   const Routes& routes, std::shared_ptr<ShardPeers> peers)
    : context_(context),
      model_(std::move(model)),
      graph_(std::move(graph)),
      client_(client),
      client_token_(client_token),
      routes_(routes),
      peers_(std::move(peers)),
      shape_inputs_(find_shape_inputs(*graph_)),
      backlog_(context.actor.self()),
      awaits_watchers_until_(std::chrono::steady_clock::now() + kWatcherSubscribeTimeout) {}

Status PartRuns::handle(const LinkMessage& incoming) {
  const uint64_t attempt = incoming.message.getRemote().getAttempt();
  if (incoming.message.isSubmit()) return handle_submit(attempt, incoming);
  if (!incoming.message.isCancel()) return subscriptions_.handle(incoming, *graph_);
  handle_cancel(attempt);
  return {};
}

void PartRuns::handle_cancel(uint64_t attempt) {
  waiting_.erase(attempt);
  if (const auto found = active_.find(attempt); found != active_.end()) found->second.withdraw();
  if (attempt > last_submitted_) cancelled_early_.insert(attempt);
  while (cancelled_early_.erase(last_submitted_ + 1) > 0) ++last_submitted_;
  client_.withdraw(attempt);
  for (const Routes::Route& route : routes_.to_parts) route.link.withdraw(attempt);
}

Status PartRuns::handle_submit(uint64_t attempt, const LinkMessage& incoming) {
  if (attempt <= last_submitted_) return incoming.unexpected();
  last_submitted_ = attempt;
  cancelled_early_.erase(cancelled_early_.begin(), cancelled_early_.upper_bound(attempt));
  WaitingRun& run = waiting_[attempt];
  run.settings = read_settings(incoming.message.getSubmit());
  if (peers_ && !run.settings->schedule_only) {
    run.request->shard = peers_->open(attempt);
    run.request->shard->has_turn = incoming.message.getRemote().getTakesTurn();
  }
  for (const auto listener : incoming.message.getRemote().getListeners()) {
    const auto found = subscriptions_.channels().find(listener.getSubscription());
    if (found == subscriptions_.channels().end()) return incoming.unexpected();
    run.subscribers.emplace_back(found->second, listener.getRun());
  }
  for (const auto keep : incoming.message.getRemote().getKeeps())
    run.keeps.emplace(keep.getPort(), keep.getId());
  return add_inputs(attempt, incoming);
}

Status PartRuns::handle_from_part(uint32_t sender, const LinkMessage& incoming) {
  const wire::Message::Reader message = incoming.message;
  const wire::Message::Remote::Reader remote = message.getRemote();
  const bool is_arrival = (message.isNotify() && !remote.hasShare()) || (peers_ && message.isLeased());
  if (!is_arrival) {
    CUELIGHT_TRY(peers_ ? peers_->handle(sender, incoming, context_.waiting_tensors) : incoming.unexpected());
    if (!message.isAbort()) return {};
  }
  // It may be ahead of its submit, which has another link. If it is behind and finds nothing, that was
  // cancelled or has begun.
  const uint64_t attempt = remote.getAttempt();
  if ((attempt <= last_submitted_ && !waiting_.contains(attempt)) || cancelled_early_.contains(attempt))
    return {};
  WaitingRun& run = waiting_[attempt];
  ++run.notifies;
  run.gathers_each_step |= remote.getGathersEachStep();
  if (message.isAbort() && !run.refusal) run.refusal = peers_->ended_on(sender);
  return add_inputs(attempt, incoming);
}

Status PartRuns::handle_state_message(const LinkMessage& incoming) {
  if (incoming.message.isForgetState()) {
    states_.erase(incoming.message.getForgetState());
    state_claims_.erase(incoming.message.getForgetState());
    return {};
  }
  const auto found = states_.find(incoming.message.getFetchState());
  if (found == states_.end()) return incoming.unexpected();
  CUELIGHT_ASSIGN(const Tensor value, context_.runtime->device->on_host(found->second));
  client_.send([&](auto out) { out.setStateValue(found->first); }, {value});
  return {};
}

Status PartRuns::admit_transfers(WaitingRun& run, const LinkMessage& incoming) {
  if (const auto payload = payload_of(incoming.frame); payload && payload->dropped_bytes > 0) {
    run.refusal = unavailable("a run's inputs need {}, and the memory cap is {}",
                              size_text(payload->dropped_bytes), size_text(context_.runtime->memory.cap()))
                      .value();
    return {};
  }
  CUELIGHT_ASSIGN(std::vector<TensorTransfer> transfers, read_transfers(incoming, shape_inputs_.size()));
  for (const TensorTransfer& transfer : transfers) {
    Result<Tensor> input = context_.waiting_tensors.admit(transfer.tensor);
    if (!input) run.refusal = input.error();
    if (run.refusal) break;
    if (transfer.has_data) run.request->input_bytes += input->bytes().size();
    run.request->inputs[transfer.port] = std::move(*input);
    run.request->known[transfer.port] = transfer.is_known;
    run.lacks_data[transfer.port] = !transfer.has_data;
  }
  return {};
}

Status PartRuns::add_inputs(uint64_t attempt, const LinkMessage& incoming) {
  WaitingRun& run = waiting_.at(attempt);
  Request& request = *run.request;
  const size_t ports = shape_inputs_.size();
  request.inputs.resize(ports);
  request.known.resize(ports);
  run.lacks_data.resize(ports);
  CUELIGHT_TRY(admit_transfers(run, incoming));
  for (const auto reuse : incoming.message.getRemote().getReuses()) {
    if (reuse.getPort() >= ports || !states_.contains(reuse.getId())) return incoming.unexpected();
    request.inputs[reuse.getPort()] = states_.at(reuse.getId());
    request.known[reuse.getPort()] = reuse.getIsKnown();
    run.reuses.push_back(reuse.getId());
  }
  request.time_used = std::max(request.time_used, read_duration(incoming.message.getRemote().getUsedNanos()));
  run.received.push_back(incoming.frame.words_only());
  if (run.settings && !run.ready_since && run.notifies >= routes_.awaited)
    run.ready_since = std::chrono::steady_clock::now();
  return {};
}

PartRuns::Begun PartRuns::begin_ready_runs(bool is_watched) {
  Begun begun;
  if (is_held_) return begun;
  const Instant now = std::chrono::steady_clock::now();
  const auto due = [&](const WaitingRun& run) {
    const auto time_left = run.settings->timeout - run.request->time_used;
    return std::min(*awaits_watchers_until_, *run.ready_since + WatchBudget::share_of(time_left));
  };
  for (const auto& [attempt, run] : waiting_) {
    if (awaits_watchers_until_ && run.ready_since && !run.settings->schedule_only)
      begun.next_due = std::min(due(run), begun.next_due.value_or(Instant::max()));
  }
  if (is_watched || (begun.next_due && *begun.next_due <= now)) {
    awaits_watchers_until_.reset();
    begun.next_due.reset();
  }
  for (auto next = waiting_.begin(); next != waiting_.end() && !backlog_.is_full();) {
    const auto entry = next++;
    WaitingRun& run = entry->second;
    if (!run.ready_since || (awaits_watchers_until_ && !run.settings->schedule_only)) continue;
    if (run.request->shard && !has_heard_from_shards(entry->first, run)) continue;
    run.request->time_used += now - *run.ready_since;
    begun.runs += !run.settings->schedule_only;
    auto taken = waiting_.extract(entry);
    begin(taken.key(), std::move(taken.mapped()));
  }
  return begun;
}

// No shard begins until all have the run, so a client that stalls between its submits holds up
// nobody.
bool PartRuns::has_heard_from_shards(uint64_t attempt, WaitingRun& run) {
  if (run.refusal) return true;
  if (!std::exchange(run.is_announced, true)) {
    const auto sees_tensors = [](const auto& subscriber) {
      const Interest& interest = subscriber.first->interest();
      return !interest.nodes.empty() || interest.scan != Interest::Scan::kNone || interest.failures;
    };
    run.gathers_each_step |=
        std::ranges::any_of(run.subscribers, sees_tensors) || !model_->subscriber_list->is_empty();
    peers_->announce(attempt, run.gathers_each_step);
  }
  return run.notifies >= peers_->awaited_arrivals();
}

void PartRuns::stop_waiting_for_subscribers() const {
  const Error why{ErrorKind::kUnavailable,
                  "the client fell silent during an observed run, so its reports were dropped"};
  for (const auto& [id, channel] : subscriptions_.channels()) {
    if (channel->has_runs()) channel->fail(why);
  }
  for (const auto& [attempt, run] : waiting_) {
    for (const auto& [channel, number] : run.subscribers) channel->fail(why);
  }
}

Status PartRuns::check_inputs(const WaitingRun& run) const {
  if (run.refusal) return Failure(*run.refusal);
  for (size_t port = 0; port < graph_->inputs.size(); ++port) {
    const Port& input = graph_->inputs[port].port;
    if (run.request->inputs[port] ? run.lacks_data[port] && !run.settings->schedule_only : !input.has_default)
      return invalid("tensor '{}' did not arrive", printable(input.name));
    if (run.lacks_data[port] && shape_inputs_[port]) {
      return unsupported("a shape depends on the data in '{}', which cannot be computed ahead of a run",
                         printable(input.name));
    }
  }
  return {};
}

std::vector<bool> PartRuns::outputs_that_stay(const ActiveRun& run) const {
  std::vector<bool> stays(graph_->outputs.size(), true);
  for (const auto& [output, port] : routes_.to_client)
    stays[output] = stays[output] && run.keeps.contains(port);
  for (const Routes::Route& route : routes_.to_parts) {
    for (const Routes::Edge& edge : route.edges) stays[edge.output] = false;
  }
  return stays;
}

void PartRuns::begin(uint64_t attempt, WaitingRun run) {
  if (const Status whole = check_inputs(run); !whole) return answer_with_error(attempt, whole.error());
  Result<CallCounter::Guard> guard = model_->calls.enter();
  if (!guard) return answer_with_error(attempt, guard.error());
  if (routes_.is_connection) run.request->known = shape_inputs_;
  RunSettings& settings = *run.settings;
  ActiveRun& active = active_[attempt];
  active.guard = std::move(*guard);
  active.on_unload = std::make_unique<std::stop_callback<std::function<void()>>>(
      model_->unloading.get_token(), [cancel = active.cancel]() mutable { cancel.request_stop(); });
  active.schedule_only = settings.schedule_only;
  active.keeps = std::move(run.keeps);
  active.reuses = std::move(run.reuses);
  if (!active.keeps.empty()) run.request->keep_on_device = outputs_that_stay(active);
  active.used_since = std::chrono::steady_clock::now() - run.request->time_used;
  active.watch_limit =
      std::make_unique<WatchBudget::Limit>(context_.watch_budget, settings.timeout - run.request->time_used);
  settings.cancel = active.cancel.get_token();
  if (settings.own_stream != 0) {
    active.stream = context_.pool(client_token_, settings.own_stream, Stream::State::kLimits);
    settings.own_stream = active.stream->id;
  }
  run.request->shard ? start_shard(attempt, std::move(run)) : start(attempt, std::move(run));
}

// Runs take their turns on the workers in one order, so none can hold a turn that an earlier one waits for.
void PartRuns::start_shard(uint64_t attempt, WaitingRun run) {
  // Only the first shard knows how long its subscribers keep the others waiting.
  if (routes_.own_part > 0 && !run.subscribers.empty()) run.settings->timeout = read_duration(UINT64_MAX);
  const auto held = std::make_shared<WaitingRun>(std::move(run));
  const auto on_turn = [this, attempt, held](const Status& turn) {
    if (!turn || held->settings->cancel.stop_requested()) {
      return end(attempt, failure(ErrorKind::kTimedOut,
                                  "{}; it waited for its turn at the workers' memory and streams",
                                  past_deadline(held->settings->timeout).message));
    }
    held->request->time_used = std::chrono::steady_clock::now() - active_.at(attempt).used_since;
    held->request->shard->gathers_each_step = held->gathers_each_step;
    peers_->pass_lease(attempt, held->gathers_each_step);
    start(attempt, std::move(*held));
  };
  if (!held->request->shard->has_turn) return on_turn({});
  std::unique_ptr<OrderTicket>& ticket = active_.at(attempt).shard_turn;
  ticket = std::make_unique<OrderTicket>(*context_.runtime);
  ticket->request_access({context_.shard_turn}, *held->settings,
                         context_.actor.make_callback<Status>(model_, on_turn), 1, held->request->time_used);
}

void PartRuns::start(uint64_t attempt, WaitingRun run) {
  const Services& services = context_.runtime->services;
  const RunId id = services.new_run();
  const RunSettings& settings = *run.settings;
  ActiveRun& active = active_.at(attempt);
  RunSubscribers subscribers;
  if (!settings.schedule_only) {
    // A watcher that has come since the shards agreed on this run must wait for the next.
    if (!peers_ || run.gathers_each_step) subscribers = model_->subscriber_list->begin_run();
    for (auto& [channel, number] : run.subscribers) {
      channel->begin_run();
      channel->tag_run(number, attempt);
      subscribers.push_back({std::move(channel), number});
    }
  }
  const auto records = [](const auto& listener) {
    return listener.channel->interest().record != Interest::Record::kNever;
  };
  if (std::ranges::any_of(subscribers, records)) {
    services.messages.open(id);
    if (run.request->shard) run.request->shard->is_recorded = true;
    for (const Frame& frame : run.received) services.messages.note(id, "worker", frame);
  }
  active.is_observed =
      !settings.schedule_only && !run.subscribers.empty() && (!peers_ || routes_.own_part == 0);
  if (active.is_observed) send_transfers(client_, attempt, {}, [](auto out) { out.setKeepsDeadline(); });
  run.request->answer = context_.actor.make_callback<Result<Answer>>(
      model_, [this, attempt](Result<Answer> answer) { end(attempt, std::move(answer)); });
  model_->executor->start(id, run.request, settings, std::move(subscribers));
}

void PartRuns::end(uint64_t attempt, Result<Answer> answer) {
  const ActiveRun run = std::move(active_.extract(attempt).mapped());
  ended_ += !run.schedule_only;
  if (run.is_withdrawn) {
    if (client_) client_.withdraw(attempt);  // Reports that it made after the cancel.
    return;
  }
  for (const std::string& notice : model_->fallback_warnings->take_new())
    client_.send([&](auto out) { out.setStepsOnTheCpu(to_wire(notice)); });
  const Result<Claims> claims = answer ? find_room(run, *answer) : Failure(answer.error());
  if (!claims) return answer_with_error(attempt, claims.error());
  pass_on(attempt, run, *answer);
  for (const auto& [output, port] : routes_.to_client) {
    if (!run.schedule_only && run.keeps.contains(port)) state_claims_[run.keeps.at(port)] = (*claims)[output];
  }
}

// The outputs outlive their run. One that stays as a state counts like a weight, and the others wait for a
// link.
Result<PartRuns::Claims> PartRuns::find_room(const ActiveRun& run, Answer& answer) {
  std::vector<bool> stays(answer.outputs.size());
  for (const auto& [output, port] : routes_.to_client) {
    if (!run.schedule_only && run.keeps.contains(port)) stays[output] = true;
  }
  Claims claims(stays.size());
  std::vector<uint64_t> replaced = run.reuses;
  if (std::ranges::count(stays, true) > 0) CUELIGHT_TRY(settle_lent_claims());
  for (size_t output = 0; output < stays.size(); ++output) {
    Tensor& tensor = answer.outputs[output];
    if (!stays[output]) {
      CUELIGHT_ASSIGN(tensor, context_.waiting_tensors.admit(tensor));
      continue;
    }
    claims[output] = take_over_claim(replaced, tensor);
    if (claims[output]) continue;
    CUELIGHT_ASSIGN(claims[output], claim_state(tensor));
  }
  return claims;
}

Result<DeviceMemory::Claim> PartRuns::claim_state(const Tensor& value) const {
  DeviceMemory& memory = context_.runtime->memory;
  const size_t bytes = memory_of(value).size();
  Result<DeviceMemory::Claim> claim = memory.claim_weights(bytes);
  if (claim) return claim;
  return unavailable("a state tensor needs {}, and the memory cap of {} leaves {}", size_text(bytes),
                     size_text(memory.cap()), size_text(memory.claimable_bytes({})));
}

// A value shares the claim of one in its block, or of one of its size that the client is likely to forget.
// Otherwise another client's large run could take the room that it needs from one run to the next.
DeviceMemory::Claim PartRuns::take_over_claim(std::vector<uint64_t>& replaced, const Tensor& value) {
  const std::span<const std::byte> own = memory_of(value);
  const auto found = std::ranges::find_if(replaced, [&](uint64_t id) {
    return state_claims_.contains(id) && states_.contains(id) &&
           memory_of(states_.at(id)).size() == own.size();
  });
  if (found == replaced.end()) return nullptr;
  DeviceMemory::Claim claim = state_claims_.at(*found);
  if (memory_of(states_.at(*found)).data() != own.data()) lent_claims_[claim.get()] = claim;
  replaced.erase(found);
  return claim;
}

// Where copies of a conversation have kept values in several blocks under one claim, each block needs its
// own.
Status PartRuns::settle_lent_claims() {
  std::erase_if(lent_claims_, [](const auto& entry) { return entry.second.use_count() <= 1; });
  if (lent_claims_.empty()) return {};
  std::set<const DeviceMemory::Share*> kept;
  std::map<const std::byte*, DeviceMemory::Claim> by_block;
  for (auto& [id, claim] : state_claims_) {
    if (!lent_claims_.contains(claim.get()) || !states_.contains(id)) continue;
    DeviceMemory::Claim& own = by_block[memory_of(states_.at(id)).data()];
    if (!own) {
      CUELIGHT_ASSIGN(own, kept.insert(claim.get()).second ? claim : claim_state(states_.at(id)));
    }
    claim = own;
  }
  lent_claims_.clear();
  return {};
}

void PartRuns::pass_on(uint64_t attempt, const ActiveRun& run, const Answer& answer) {
  const auto uncounted = run.is_observed ? answer.time_on_subscribers : std::chrono::nanoseconds();
  const auto used = std::chrono::steady_clock::now() - run.used_since - uncounted;
  for (const Routes::Route& route : peers_ ? std::span<const Routes::Route>() : routes_.to_parts) {
    send_transfers(
        route.link, attempt, transfers_along(route.edges, answer, run.schedule_only),
        [&](auto out) {
          out.setNotify(routes_.own_part);
          out.getRemote().setUsedNanos(std::max<int64_t>(std::chrono::nanoseconds(used).count(), 0));
        },
        &backlog_);
  }
  std::vector<TensorTransfer> results;
  for (TensorTransfer& result : transfers_along(routes_.to_client, answer, run.schedule_only)) {
    if (const auto keep = run.keeps.find(result.port); keep != run.keeps.end() && result.has_data) {
      states_[keep->second] = std::move(result.tensor);
    } else {
      results.push_back(std::move(result));
    }
  }
  send_transfers(
      client_, attempt, results,
      [&](auto out) {
        auto answered = out.initAnswered();
        answered.setNanosOnSubscribers(uncounted.count());
        if (run.schedule_only)
          write_schedule_info(answered.initSchedule(),
                              answer.outline ? *answer.outline : *answer.schedule->info());
      },
      &backlog_);
}

void PartRuns::answer_with_error(uint64_t attempt, const Error& error) const {
  if (peers_) peers_->abort(attempt);
  send_transfers(client_, attempt, {}, [&](auto out) { write_status(out.initAnswered(), Failure(error)); });
}

bool PartRuns::has_observed_runs() const {
  return std::ranges::any_of(active_, [](const auto& entry) { return entry.second.is_observed; });
}

void PartRuns::keep_deadlines() const {
  // That wait counts as time on subscribers, but the other shard may have stopped. The client then takes
  // over.
  if (peers_ && peers_->is_waiting_for_weights()) return;
  for (const auto& [attempt, run] : active_) {
    if (run.is_observed && !run.is_withdrawn)
      send_transfers(client_, attempt, {}, [](auto out) { out.setKeepsDeadline(); });
  }
}

bool PartRuns::unload() {
  if (active_.empty() && model_->executor) {
    const auto done = context_.actor.make_callback<bool>(model_, [this](bool) { is_unloaded_ = true; });
    state_claims_.clear();
    model_->shut_down([done] { done(true); });
  }
  return is_unloaded_;
}

void PartRuns::cancel_all() {
  waiting_.clear();
  subscriptions_.abandon();
  for (auto& [attempt, run] : active_) run.withdraw();
}

}  // namespace cuelight
