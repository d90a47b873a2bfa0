#pragma once

#include "cuelight/actors/worker/hosted_part.h"

namespace cuelight {

// A worker's side of one watcher's link.
class Lookout {
 public:
  explicit Lookout(Link link) : link_(std::move(link)) {}

  const Link& link() const { return link_; }
  Status take(const Letter& letter);

  // Tells of a part that is loaded, unless it has before.
  void show(uint64_t berth, const HostedPart& part);
  bool is_ready_for(uint64_t berth) const;
  void part_went(uint64_t berth);
  // After all parts have been shown. With `is_last`, the worker has drained.
  void settle(bool is_last);

 private:
  struct Watched {
    ~Watched() { leave_audience(); }
    void leave_audience() const;

    std::shared_ptr<const Graph> graph;
    std::shared_ptr<Audience> audience;
    LinkSubscriptions subscriptions;
    bool is_ready = false;
  };

  Link link_;
  std::map<uint64_t, Watched> parts_;
  bool has_begun_ = false;
  bool is_leaving_ = false;
  bool has_ended_ = false;
};

}  // namespace cuelight
