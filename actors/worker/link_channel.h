#pragma once

#include "cuelight/actors/channel.h"
#include "cuelight/actors/linked_actor.h"

namespace cuelight {

// To a subscriber at the other end of a link.
class LinkChannel final : public Channel {
 public:
  LinkChannel(Interest interest, ActorRef link, uint64_t subscription)
      : Channel(std::move(interest)), link_(std::move(link)), subscription_(subscription) {}

  // Tells the other end.
  void fail(const Error& error) override;
  // Nobody listens any more, so no run waits for credit.
  void abandon() { Channel::fail({ErrorKind::kCancelled, "the subscriber has left"}); }

 private:
  void transmit(RunId run, std::shared_ptr<Delivery> delivery) override;

  ActorRef link_;
  uint64_t subscription_;
  ReportWriter writer_;
};

// The subscriptions that one link has made to one part. Its end abandons them.
class LinkSubscriptions {
 public:
  LinkSubscriptions() = default;
  LinkSubscriptions(const LinkSubscriptions&) = delete;
  LinkSubscriptions& operator=(const LinkSubscriptions&) = delete;
  ~LinkSubscriptions() { abandon(); }

  // `subscribe`, `unsubscribe` or `reportTaken`.
  Status take(const Letter& letter, const Graph& graph);
  void abandon();
  const std::map<uint64_t, std::shared_ptr<LinkChannel>>& channels() const { return channels_; }

 private:
  std::map<uint64_t, std::shared_ptr<LinkChannel>> channels_;
};

}  // namespace cuelight
