#include "cuelight/actors/api/staged_executor.h"

#include "cuelight/actors/api/carried_blocks.h"
#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/observe/observation.h"

namespace cuelight {

class StagedExecutor::StageRunner final : public StageCallbacks {
 public:
  StageRunner(const StagedExecutor& executor, const Request& request, const RunSettings& settings)
      : executor_(executor),
        model_(executor.model_),
        settings_(settings),
        observation_(request.observation),
        shard_(request.shard),
        begin_(std::chrono::steady_clock::now() - request.time_used) {}

  // Each attempt has an account of its own.
  Result<Results> run(const Request& request, std::shared_ptr<MemoryAccount> account) {
    account_ = std::move(account);
    const LimitScope limits({[this] { return stop_check(); }, account_});
    MemoryCharge inputs;
    if (const Status fits = inputs.cover(request.input_bytes); !fits)
      return within("its inputs", fits.error());
    const Target& target = model_.runtime->device->target();
    return interpret_stages(*executor_.staging_, request.inputs, request.known,
                            rounding_of(model_.plan->options, target), target.evaluate, *this);
  }

  Result<Results> compute(uint32_t stage, Feeds inputs, std::vector<bool> known,
                          Iteration iteration) override {
    CUELIGHT_TRY(stop_check());
    const auto request = std::make_shared<Request>();
    request->stage = stage;
    request->account = account_;
    request->shard = shard_;
    request->inputs = std::move(inputs);
    request->known = std::move(known);
    request->time_used = std::chrono::steady_clock::now() - begin_;
    request->observation = observation_;
    const bool is_in_place = !observation_ && executor_.staging_->stages()[stage].is_in_body &&
                             CarriedBlocks::suit(request->inputs);
    Result<Answer> answer = is_in_place ? pass_in_place(request) : pass(request, iteration);
    // The model's actor may keep the request a little longer, and a block must have one holder.
    request->inputs.clear();
    CUELIGHT_TRY(answer);

    Results results{std::move(answer->outputs)};
    const Program& program = answer->schedule->schedule().program;
    results.known.reserve(results.tensors.size());
    for (const GraphPort& output : program.graph->outputs)
      results.known.push_back(program.facts[output.value].data.has_value());
    return results;
  }

  Status stop_check() override {
    if (settings_.cancel.stop_requested()) return failure(ErrorKind::kCancelled, "the run was cancelled");
    std::chrono::nanoseconds used = std::chrono::steady_clock::now() - begin_;
    if (observation_) used -= observation_->time_on_subscribers();
    return used < settings_.timeout ? Status() : Failure(past_deadline(settings_.timeout));
  }

  void node_ran(NodeId node, Iteration iteration, const StageValues& inputs,
                const Result<StageValues>& outputs) override {
    const bool begins_again =
        shard_ && !outputs && !shard_->has_turn && account_ && account_->was_preempted();
    if (!observation_ || begins_again) return;
    const LimitScope for_subscribers({});
    observation_->node_ran(node, iteration, inputs, outputs);
  }

 private:
  Result<Answer> pass(const std::shared_ptr<Request>& request, Iteration iteration) {
    const LimitScope lent({});
    // An id of its own, so that a late event of the pass before is not taken for one of this.
    const RunId id = model_.runtime->services.new_run();
    if (!observation_) return executor_.ask(id, request, settings_);
    Result<Answer> answer =
        executor_.ask_with_schedule(id, request, settings_, [&](const SharedSchedule& bound) {
          observation_->begin_pass(id, request->stage,
                                   {&executor_.staging_->stages()[request->stage], iteration}, bound,
                                   request->inputs);
        });
    observation_->end_pass();
    return answer;
  }

  Result<Answer> pass_in_place(const std::shared_ptr<Request>& request) {
    {
      const LimitScope lent({});
      CUELIGHT_ASSIGN(request->schedule, executor_.schedule_for(*request, settings_));
    }
    CUELIGHT_ASSIGN(auto placed, carried_.place_outputs(request->schedule->schedule(), *request));
    request->time_used = std::chrono::steady_clock::now() - begin_;
    CUELIGHT_ASSIGN(Answer answer, pass(request, {}));
    for (size_t port = 0; port < placed.size(); ++port) {
      if (placed[port]) answer.outputs[port] = std::move(*placed[port]);
    }
    return answer;
  }

  const StagedExecutor& executor_;
  const Model::State& model_;
  const RunSettings& settings_;
  Observation* observation_;
  std::shared_ptr<ShardRun> shard_;
  Instant begin_;
  std::shared_ptr<MemoryAccount> account_;
  CarriedBlocks carried_;
};

Result<Executor::ScheduleAhead> StagedExecutor::schedule_ahead(Feeds inputs,
                                                               const LoadDeadline& deadline) const {
  if (!staging_->opening()) return {};
  CUELIGHT_ASSIGN(const Answer answer,
                  ask_for_schedule(staging_->for_opening(inputs), deadline, *staging_->opening()));
  return ScheduleAhead{answer.schedule};
}

Result<Answer> StagedExecutor::execute(RunId /*id*/, const std::shared_ptr<Request>& request,
                                       const RunSettings& settings, const LaunchOrder& /*order*/) const {
  if (settings.schedule_only) return invalid("a part that has stages has no schedule ahead of a run");
  if (request->observation) request->observation->begin(nullptr);
  StageRunner runner(*this, *request, settings);
  // A run changes nothing before its end, so it can begin again, unless others have seen part of it.
  MemoryAccount::StartOrder start_order;
  if (!request->observation && !request->shard)
    start_order = static_cast<uint64_t>(model_.runtime->services.new_run());
  while (true) {
    const MemoryAccount::Owner account =
        model_.runtime->memory.open_account(start_order, request->can_wait());
    Result<Results> results = runner.run(*request, account.get());
    if (!results && start_order && account.get() && account.get()->was_preempted()) continue;
    if (!results) return Failure(results.error());
    if (account.get()) model_.memory->reserve_if_it_fits({.other_bytes = account.get()->peak_bytes()});
    return Answer{.outputs = std::move(results->tensors), .known = std::move(results->known)};
  }
}

}  // namespace cuelight
