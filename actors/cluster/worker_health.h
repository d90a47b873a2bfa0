#pragma once

#include "cuelight/actors/cluster/deployment.h"

namespace cuelight {

// Which of the workers one model can count on. It dials those that are lost until they answer again.
class WorkerHealth {
 public:
  using Clock = std::chrono::steady_clock;

  WorkerHealth(const Cluster& cluster, const LinkedActor& actor)
      : cluster_(cluster), actor_(actor), workers_(cluster.workers.size()) {}

  bool is_there(size_t worker) const { return !workers_[worker].why_lost; }
  // A worker that cannot reach two others, which this process can, is the one that is lost.
  void note_loss(const Loss& loss);
  // It has a part that is loaded. Whether its loss had been logged.
  bool note_service(size_t worker);
  // Counts all as there again, for an attempt that cannot wait.
  void forget_losses();

  // Dials the lost workers that are due. When the next one is.
  Clock::time_point probe();
  // Both do nothing for a link that is no probe.
  void probe_succeeded(const ActorRef& link);
  void probe_failed(const ActorRef& link);

  // Each is "worker HOST:PORT: why".
  std::vector<std::string> losses() const;
  // Those that this has not given since the worker last served.
  std::vector<std::string> unlogged_losses();

 private:
  struct Health {
    std::optional<Error> why_lost;
    std::optional<size_t> reporter;
    bool cannot_dial = false;  // Since it last served.
    bool is_logged = false;
    int failures = 0;  // Since it last served.
    Link probe;
    Clock::time_point due;
  };

  void mark_lost(const Loss& loss);
  Health* probed_by(const ActorRef& link);
  std::string describe_loss(size_t worker) const;

  const Cluster& cluster_;
  const LinkedActor& actor_;
  std::vector<Health> workers_;
};

}  // namespace cuelight
