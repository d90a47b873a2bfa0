#pragma once

#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/actors/observe/report_channel.h"

namespace cuelight {

class WatchBudget;

// To a subscriber at the other end of a link.
class LinkChannel : public ReportChannel, public std::enable_shared_from_this<LinkChannel> {
 public:
  LinkChannel(Interest interest, ActorRef link, uint64_t subscription)
      : ReportChannel(std::move(interest)), link_(std::move(link)), subscription_(subscription) {}

  // Tells the other end.
  void fail(const Error& error) override;
  // Nobody listens any more, so no run waits for credit.
  void abandon() { ReportChannel::fail({ErrorKind::kCancelled, "the subscriber has left"}); }
  // Gives that run's node reports a tag, by which the link can withdraw them.
  void tag_run(uint64_t run, uint64_t tag);

 private:
  void transmit(RunId run, std::shared_ptr<Delivery> delivery) override;
  uint64_t tag_for(const Report& report);

  ActorRef link_;
  uint64_t subscription_;
  ReportWriter writer_;
  std::mutex tags_mutex_;
  std::map<uint64_t, uint64_t> tags_;  // By run, until it ends.
};

// The subscriptions that one link has made to one part. Its end abandons them.
class LinkSubscriptions {
 public:
  LinkSubscriptions() = default;
  LinkSubscriptions(const LinkSubscriptions&) = delete;
  LinkSubscriptions& operator=(const LinkSubscriptions&) = delete;
  ~LinkSubscriptions() { abandon(); }

  // `subscribe`, `unsubscribe` or `reportTaken`. With a budget, it makes a WatchChannel.
  Status handle(const LinkMessage& incoming, const Graph& graph,
                std::shared_ptr<WatchBudget> budget = nullptr);
  void abandon();
  const std::map<uint64_t, std::shared_ptr<LinkChannel>>& channels() const { return channels_; }

 private:
  std::map<uint64_t, std::shared_ptr<LinkChannel>> channels_;
};

}  // namespace cuelight
