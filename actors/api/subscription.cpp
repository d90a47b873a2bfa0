#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/subscription_state.h"
#include "cuelight/actors/observe/report_channel.h"
#include "cuelight/actors/system/guarded.h"

namespace cuelight {
namespace {

Status check_interest(const Interest& interest, const Graph& graph) {
  for (const auto& [node, wanted] : interest.nodes) {
    if (!graph.nodes.has(node) ||
        !std::ranges::all_of(wanted.watched, [&](ValueId value) { return graph.values.has(value); })) {
      return invalid("the subscriber asks for a node or tensor that the model does not have");
    }
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<Subscription::State>> Subscription::State::create(
    std::shared_ptr<Runtime::State> runtime, const ObservedModel& model,
    std::shared_ptr<Subscriber> subscriber) {
  if (!subscriber) return invalid("the subscriber is null");
  CUELIGHT_ASSIGN(Interest interest, subscriber->attach(model));
  CUELIGHT_TRY(check_interest(interest, *model.graph));
  auto state = std::make_shared<State>();
  state->channel = std::make_shared<SubscriberChannel>(*subscriber, std::move(interest), runtime->services);
  state->runtime = std::move(runtime);
  state->subscriber = std::move(subscriber);
  return state;
}

Subscription::State::~State() {
  if (!channel) return;
  const bool is_known = has_returned_error;
  if (const Status status = detach(); !status && !is_known)
    runtime->log.write(LogLevel::kWarning, "a subscriber failed: {}", status.error().message);
}

Status Subscription::State::detach() {
  if (subscriber_list) subscriber_list->remove(channel);
  return returned(channel->close());
}

Status Subscription::State::returned(Status status) {
  if (!status) has_returned_error = true;
  return status;
}

Status Subscription::flush() const { return state_->returned(state_->channel->flush()); }

Status Subscription::detach() const {
  return guarded([&] { return state_->detach(); });
}

Result<Subscription> Model::attach(std::shared_ptr<Subscriber> subscriber) const {
  return guarded([&]() -> Result<Subscription> {
    CUELIGHT_ASSIGN(const CallCounter::Guard guard, state_->calls.enter());
    CUELIGHT_TRY(state_->expect_graph());
    CUELIGHT_ASSIGN(const ModelLocation location, state_->executor->locate());
    ObservedModel model{.graph = state_->plan->graph,
                        .file_stem = state_->file_stem,
                        .device = location.device,
                        .instruction_set = location.instruction_set,
                        .version = std::string(version()),
                        .cores = state_->runtime->device->target().cores,
                        .plan = state_->plan,
                        .is_operator = state_->is_operator};
    CUELIGHT_ASSIGN(const auto subscription,
                    Subscription::State::create(state_->runtime, model, std::move(subscriber)));
    subscription->subscriber_list = state_->subscriber_list;
    state_->subscriber_list->add(subscription->channel);
    return Subscription(subscription);
  });
}

}  // namespace cuelight
