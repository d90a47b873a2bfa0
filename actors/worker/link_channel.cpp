#include "cuelight/actors/worker/link_channel.h"

#include "cuelight/actors/worker/watch_channel.h"

namespace cuelight {

void LinkChannel::fail(const Error& error) {
  if (has_failed()) return;
  ReportChannel::fail(error);
  link_.send(make_frame({}, [&](auto out) {
    write_status(out.initObservingFailed(), Failure(error));
    out.initRemote().setSubscription(subscription_);
  }));
}

void LinkChannel::tag_run(uint64_t run, uint64_t tag) {
  const std::lock_guard lock(tags_mutex_);
  tags_[run] = tag;
}

uint64_t LinkChannel::tag_for(const Report& report) {
  const std::lock_guard lock(tags_mutex_);
  // A run's last report must cross, as later ones may refer to its schedule.
  if (const auto* last = std::get_if<RunReport>(&report)) tags_.erase(last->run);
  const auto found = tags_.find(std::visit([](const auto& kind) { return kind.run; }, report));
  return found == tags_.end() ? 0 : found->second;
}

void LinkChannel::transmit(RunId, std::shared_ptr<Delivery> delivery) {
  const auto payload = std::make_shared<Payload>(std::vector<Tensor>());
  const auto fill = [&](wire::Message::Builder out) {
    set_variant(out, delivery->report);
    auto remote = out.initRemote();
    remote.setSubscription(subscription_);
    remote.setCredit(delivery->credit);
    payload->tensors = writer_.write(remote.initReport(), delivery->report);
  };
  payload->tag = tag_for(delivery->report);
  payload->on_withdrawn = [weak = weak_from_this(), credit = delivery->credit] {
    if (const auto channel = weak.lock()) channel->give_back(credit);
  };
  link_.send(make_frame({}, fill, payload));
}

Status LinkSubscriptions::handle(const LinkMessage& incoming, const Graph& graph,
                                 std::shared_ptr<WatchBudget> budget) {
  const wire::Message::Remote::Reader remote = incoming.message.getRemote();
  const auto found = channels_.find(remote.getSubscription());
  if (incoming.message.isSubscribe() && found == channels_.end()) {
    CUELIGHT_ASSIGN(Interest interest, read_interest(incoming.message.getSubscribe(), graph));
    const uint64_t id = remote.getSubscription();
    channels_[id] =
        budget ? std::make_shared<WatchChannel>(std::move(interest), incoming.link, id, std::move(budget))
               : std::make_shared<LinkChannel>(std::move(interest), incoming.link, id);
  } else if (!incoming.message.isReportTaken() && !incoming.message.isUnsubscribe()) {
    return incoming.unexpected();
  } else if (found != channels_.end() && incoming.message.isReportTaken()) {
    found->second->give_back(remote.getCredit());
  } else if (found != channels_.end()) {
    found->second->abandon();
    channels_.erase(found);
  }
  return {};
}

void LinkSubscriptions::abandon() {
  for (const auto& [id, channel] : std::exchange(channels_, {})) channel->abandon();
}

}  // namespace cuelight
