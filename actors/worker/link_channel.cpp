#include "cuelight/actors/worker/link_channel.h"

namespace cuelight {

void LinkChannel::fail(const Error& error) {
  if (has_failed()) return;
  Channel::fail(error);
  link_.send(make_frame({}, [&](auto out) {
    write_status(out.initObservingFailed(), Failure(error));
    out.initRemote().setSubscription(subscription_);
  }));
}

void LinkChannel::transmit(RunId, std::shared_ptr<Delivery> delivery) {
  const auto cargo = std::make_shared<Cargo>(std::vector<Tensor>());
  const auto fill = [&](wire::Message::Builder out) {
    name_report(out, delivery->report);
    auto remote = out.initRemote();
    remote.setSubscription(subscription_);
    remote.setCredit(delivery->credit);
    cargo->tensors = writer_.write(remote.initReport(), delivery->report);
  };
  link_.send(make_frame({}, fill, cargo));
}

Status LinkSubscriptions::take(const Letter& letter, const Graph& graph) {
  const wire::Message::Remote::Reader remote = letter.message.getRemote();
  const auto found = channels_.find(remote.getSubscription());
  if (letter.message.isSubscribe() && found == channels_.end()) {
    CUELIGHT_ASSIGN(Interest interest, read_interest(letter.message.getSubscribe(), graph));
    channels_.emplace(
        remote.getSubscription(),
        std::make_shared<LinkChannel>(std::move(interest), letter.link, remote.getSubscription()));
  } else if (!letter.message.isReportTaken() && !letter.message.isUnsubscribe()) {
    return letter.unexpected();
  } else if (found != channels_.end() && letter.message.isReportTaken()) {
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
