#pragma once

#include "cuelight/actors/worker/hosted_part.h"

namespace cuelight {

// A worker's side of one watcher's link.
class WatchSession {
 public:
  WatchSession(Link link, std::shared_ptr<WatchBudget> budget)
      : link_(std::move(link)), budget_(std::move(budget)) {}

  const Link& link() const { return link_; }
  Status handle(const LinkMessage& incoming);

  // Tells of a part that is loaded, unless it has before.
  void announce(const HostedModel& summary, const Model::State& model);
  // It sees no further run, and ends when those that it sees have.
  void leave();
  bool is_ready_for(uint64_t part_id) const;
  // So many of the part's runs have just begun.
  void count_runs(uint64_t part_id, size_t runs);
  void remove_part(uint64_t part_id);
  // After all parts have been shown. With `is_last`, the worker has drained.
  void advance(bool is_last);

 private:
  struct Watched {
    ~Watched() { unsubscribe_all(); }
    void unsubscribe_all() const;

    std::shared_ptr<const Graph> graph;
    std::shared_ptr<SubscriberList> subscribers;
    LinkSubscriptions subscriptions;
    bool is_ready = false;
    bool is_promised = false;  // It came after `watching`, so the watcher expects all its runs.
    uint64_t missed_runs = 0;
    uint64_t reported_losses = 0;
  };

  // With `only_new_losses`, it is silent unless more has been lost since the last time.
  void send_counts(uint64_t part_id, Watched& part, bool only_new_losses) const;

  Link link_;
  std::shared_ptr<WatchBudget> budget_;
  Instant next_counts_;
  std::map<uint64_t, Watched> parts_;
  bool has_begun_ = false;
  bool is_leaving_ = false;
  bool has_ended_ = false;
};

}  // namespace cuelight
