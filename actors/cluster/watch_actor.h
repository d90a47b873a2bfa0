#pragma once

#include <deque>

#include "cuelight/actors/api/subscription_state.h"
#include "cuelight/actors/workers.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// What a watch's actor has for the thread that watches.
struct WatchEvents {
  struct PartAdded {
    HostedModel model;
    ObservedModel observed;       // Without its graph and plan,
    std::vector<Tensor> payload;  // which are in here.
  };
  struct PartRemoved {
    uint64_t part_id = 0;
    uint64_t lost_reports = 0;
  };
  struct Started {};
  using Ended = Status;
  using Item = std::variant<PartAdded, PartRemoved, Started, Ended>;

  void add(Item item);

  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<Item> items;
};

// From the thread that watches.
struct WatchedPart final : Attachment {
  uint64_t part_id = 0;
  std::shared_ptr<const Graph> graph;
  std::vector<std::shared_ptr<ReportChannel>> channels;
};
using PartWatchedMessage =
    TypedMessage<wire::Message::PART_WATCHED, &wire::Message::Builder::setPartWatched, WatchedPart>;

// It dials on `watch`, and also takes `partWatched`, `unwatch`, `cancel` to end at once, and `quit`. It
// passes reports straight to channels.
std::unique_ptr<Actor> make_watch_actor(Runtime::State& runtime, const std::string& address,
                                        std::shared_ptr<WatchEvents> events);

}  // namespace cuelight
