#include "cuelight/actors/api/describe_by_running.h"

#include <set>

#include "cuelight/actors/api/subscription_state.h"

namespace cuelight {
namespace {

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

Result<ScheduleInfo> describe_by_running(const Model::State& model, RunId id,
                                         const std::shared_ptr<Request>& request,
                                         const RunSettings& settings) {
  const auto joiner = std::make_shared<ScheduleJoiner>();
  CUELIGHT_ASSIGN(const auto subscription,
                  Subscription::State::create(model.runtime, {model.plan->graph}, joiner));
  CUELIGHT_ASSIGN(const Answer answer,
                  model.executor->run(id, request, settings,
                                      {{subscription->channel, subscription->channel->begin_run()}}));
  CUELIGHT_TRY(subscription->detach());
  ScheduleInfo joined = joiner->take();
  std::ranges::transform(answer.outputs, std::back_inserter(joined.output_types), &Tensor::type);
  return joined;
}

}  // namespace cuelight
