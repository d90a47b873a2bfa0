#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/observe/report_channel.h"

namespace cuelight {

struct Subscription::State {
  // Calls the subscriber's attach(). It is in no list yet.
  static Result<std::shared_ptr<State>> create(std::shared_ptr<Runtime::State> runtime,
                                               const ObservedModel& model,
                                               std::shared_ptr<Subscriber> subscriber);
  ~State();

  Status detach();
  Status returned(Status status);

  std::shared_ptr<Runtime::State> runtime;
  std::shared_ptr<SubscriberList> subscriber_list;  // Null for a watcher's.
  std::shared_ptr<Subscriber> subscriber;
  std::shared_ptr<SubscriberChannel> channel;
  std::atomic<bool> has_returned_error = false;
};

}  // namespace cuelight
