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
  const auto payload = std::make_shared<Payload>();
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
  link_.send(payload_frame(fill, payload));
}

Status LinkSubscriptions::handle(const LinkMessage& incoming, const Graph& graph,
                                 std::shared_ptr<WatchBudget> budget) {
  const wire::Message::Remote::Reader remote = incoming.message.getRemote();
  const uint64_t id = remote.getSubscription();
  const auto found = channels_.find(id);
  switch (incoming.message.which()) {
    case wire::Message::SUBSCRIBE: {
      if (found != channels_.end()) return incoming.unexpected();
      CUELIGHT_ASSIGN(Interest interest, read_interest(incoming.message.getSubscribe(), graph));
      channels_[id] =
          budget ? std::make_shared<WatchChannel>(std::move(interest), incoming.link, id, std::move(budget))
                 : std::make_shared<LinkChannel>(std::move(interest), incoming.link, id);
      return {};
    }
    case wire::Message::REPORT_TAKEN:  // It may follow the `unsubscribe`.
      if (found != channels_.end()) found->second->give_back(remote.getCredit());
      return {};
    case wire::Message::UNSUBSCRIBE:
      if (found == channels_.end()) return {};  // It has been abandoned.
      found->second->abandon();
      channels_.erase(found);
      return {};
    default:
      return incoming.unexpected();
  }
}

void LinkSubscriptions::abandon() {
  for (const auto& [id, channel] : std::exchange(channels_, {})) channel->abandon();
}

}  // namespace cuelight
