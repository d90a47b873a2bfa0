#pragma once

#include <list>

#include "cuelight/actors/device/launch.h"

namespace cuelight {

// Which launches hold a device's cores, and which is next. A launch takes all its cores at once.
class CoreQueue {
 public:
  // After this many, a launch that does not fit holds back the runs that have no cores yet. Otherwise a
  // steady flow of narrow launches would keep a wide one waiting for ever.
  static constexpr int kMostTimesOvertaken = 8;

  struct Ticket {
    RunId run{};
    LaunchId launch{};
    int cores = 1;
    int priority = 0;
    size_t stream_count = 1;
    bool is_followed = false;
    std::vector<ActorRef> streams;  // Those that have got to it.
    std::shared_ptr<RunWork> work;
    double nanoseconds_left = 0;  // For its run, by estimate.
    int times_overtaken = 0;
  };

  explicit CoreQueue(int cores) : free_cores_(cores) {}

  // From one of the launch's streams.
  void arrive(Ticket ticket);
  // Of the ready launches that fit, gives the one of highest priority its cores. Null if there is none.
  const Ticket* start_next();
  Ticket end(RunId run, LaunchId launch);
  // Takes out the run's launches that have no cores.
  std::list<Ticket> withdraw(RunId run);

  int free_cores() const { return free_cores_; }
  size_t waiting() const { return waiting_.size(); }
  int cores_held_by(RunId run) const;
  const std::list<Ticket>& running() const { return running_; }

 private:
  int free_cores_;
  std::list<Ticket> waiting_;  // By priority, then arrival, but a run overtakes younger ones with more to do.
  std::list<Ticket> running_;
};

}  // namespace cuelight
