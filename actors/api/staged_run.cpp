#include "cuelight/actors/api/staged_run.h"

#include "cuelight/actors/api/subscription_state.h"
#include "cuelight/actors/observe/observation.h"

namespace cuelight {
namespace {

class StageGuide final : public StageCallbacks {
 public:
  StageGuide(const Model::State& model, const Request& request, const RunSettings& settings)
      : model_(model),
        settings_(settings),
        observation_(request.observation),
        begin_(std::chrono::steady_clock::now() - request.time_used) {}

  // Each attempt has an account of its own.
  Result<Results> walk(const Request& request, std::shared_ptr<MemoryAccount> account) {
    account_ = std::move(account);
    const LimitScope limits({[this] { return go_on(); }, account_});
    MemoryCharge inputs;
    if (const Status fits = inputs.cover(request.input_bytes); !fits)
      return within("its inputs", fits.error());
    const Target& target = model_.runtime->device->target();
    return interpret_stages(*model_.staging, request.inputs, request.known,
                            rounding_of(model_.plan->options, target), target.evaluate, *this);
  }

  Result<Results> compute(uint32_t stage, Feeds inputs, std::vector<bool> known,
                          Iteration iteration) override {
    CUELIGHT_TRY(go_on());
    const LimitScope lent({});
    const auto request = std::make_shared<Request>();
    request->stage = stage;
    request->account = account_;
    request->inputs = std::move(inputs);
    request->known = std::move(known);
    request->time_used = std::chrono::steady_clock::now() - begin_;
    request->observation = observation_;
    // An id of its own, so that a late event of the pass before is not taken for one of this.
    const RunId id = model_.runtime->services.new_run();
    const auto begin_pass = [&](const SharedSchedule& bound) {
      observation_->begin_pass(id, stage, {&model_.staging->stages()[stage], iteration}, bound,
                               request->inputs);
    };
    Result<Answer> answer = observation_ ? model_.ask_with_schedule(id, request, settings_, begin_pass)
                                         : model_.ask(id, request, settings_);
    if (observation_) observation_->end_pass();
    CUELIGHT_TRY(answer);

    Results results{std::move(answer->outputs)};
    const Program& program = answer->schedule->schedule().program;
    results.known.reserve(results.tensors.size());
    for (const GraphPort& output : program.graph->outputs)
      results.known.push_back(program.facts[output.value].data.has_value());
    return results;
  }

  Status go_on() override {
    if (settings_.cancel.stop_requested()) return failure(ErrorKind::kCancelled, "the run was cancelled");
    std::chrono::nanoseconds used = std::chrono::steady_clock::now() - begin_;
    if (observation_) used -= observation_->time_on_subscribers();
    return used < settings_.timeout ? Status() : Failure(past_deadline(settings_.timeout));
  }

  void node_ran(NodeId node, Iteration iteration, const StageValues& inputs,
                const Result<StageValues>& outputs) override {
    if (!observation_) return;
    const LimitScope for_subscribers({});
    observation_->node_ran(node, iteration, inputs, outputs);
  }

 private:
  const Model::State& model_;
  const RunSettings& settings_;
  Observation* observation_;
  Instant begin_;
  std::shared_ptr<MemoryAccount> account_;
};

class ScheduleJoiner final : public Subscriber {
 public:
  Result<Interest> attach(const ObservedModel& /*model*/) override { return Interest{.timeline = true}; }

  Status run_ended(const RunReport& report) override {
    std::vector<std::string_view> workers;
    std::set<std::pair<std::string_view, std::optional<uint32_t>>> seen;
    ScheduleInfo of_part;
    for (const PartReport& part : report.parts) {
      if (!part.schedule || !seen.emplace(part.worker, part.stage).second) continue;
      if (workers.empty() || workers.back() != part.worker) {
        append_schedule(joined_, std::exchange(of_part, {}), true);
        workers.push_back(part.worker);
      }
      ScheduleInfo schedule = *part.schedule;
      for (StepInfo& step : schedule.steps) {
        step.part = workers.size() - 1;
        step.stage = seen.size() - 1;
      }
      append_schedule(of_part, std::move(schedule), false);
    }
    append_schedule(joined_, std::move(of_part), true);
    return {};
  }

  ScheduleInfo take() { return std::move(joined_); }

 private:
  ScheduleInfo joined_;
};

}  // namespace

Result<Answer> run_in_stages(const Model::State& model, const Request& request, const RunSettings& settings) {
  StageGuide guide(model, request, settings);
  // A run changes nothing before its end, so it can begin again, unless subscribers have seen part of it.
  MemoryAccount::Seniority seniority;
  if (!request.observation) seniority = static_cast<uint64_t>(model.runtime->services.new_run());
  while (true) {
    const MemoryAccount::Owner account = model.runtime->memory.open_account(seniority);
    Result<Results> results = guide.walk(request, account.get());
    if (!results && seniority && account.get() && account.get()->has_made_way()) continue;
    if (!results) return Failure(results.error());
    if (account.get()) model.memory->keep_room_for({.other_bytes = account.get()->peak_bytes()});
    return Answer{.outputs = std::move(results->tensors), .known = std::move(results->known)};
  }
}

Result<ScheduleInfo> describe_by_running(const Model::State& model, RunId id,
                                         const std::shared_ptr<Request>& request,
                                         const RunSettings& settings) {
  const auto joiner = std::make_shared<ScheduleJoiner>();
  CUELIGHT_ASSIGN(const auto subscription,
                  Subscription::State::create(model.runtime, {model.plan->graph}, joiner));
  CUELIGHT_ASSIGN(
      const Answer answer,
      model.run(id, request, settings, {{subscription->channel, subscription->channel->begin_run()}}));
  CUELIGHT_TRY(subscription->detach());
  ScheduleInfo joined = joiner->take();
  std::ranges::transform(answer.outputs, std::back_inserter(joined.output_types), &Tensor::type);
  return joined;
}

}  // namespace cuelight
