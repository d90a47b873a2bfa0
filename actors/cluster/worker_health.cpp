#include "cuelight/actors/cluster/worker_health.h"

namespace cuelight {
namespace {

constexpr std::chrono::milliseconds kProbeInterval{500};
// A worker that answers and then fails its part costs the others a deployment, so its interval doubles, up to
// 32 s.
constexpr int kMostDoublings = 6;

}  // namespace

void WorkerHealth::note_loss(const Loss& loss) {
  // What this process sees itself outweighs what another worker said.
  if (!loss.reporter) workers_[loss.worker].reporter.reset();
  const auto has_same_reporter = [&](const Health& health) {
    return &health != &workers_[loss.worker] && health.why_lost && health.reporter == loss.reporter;
  };
  if (!loss.reporter ||
      (!workers_[*loss.reporter].cannot_dial && std::ranges::none_of(workers_, has_same_reporter)))
    return mark_lost(loss);
  for (Health& health : workers_) {
    if (!has_same_reporter(health)) continue;
    health.why_lost.reset();
    health.probe = {};
  }
  workers_[*loss.reporter].cannot_dial = true;
  mark_lost({*loss.reporter, unavailable("it cannot reach the other workers").value()});
}

void WorkerHealth::mark_lost(const Loss& loss) {
  Health& health = workers_[loss.worker];
  if (health.why_lost) return;
  health.why_lost = loss.why;
  health.reporter = loss.reporter;
  health.due = Clock::now() + kProbeInterval * (1 << std::min(health.failures, kMostDoublings));
}

bool WorkerHealth::note_service(size_t worker) {
  workers_[worker].failures = 0;
  workers_[worker].cannot_dial = false;
  return std::exchange(workers_[worker].is_logged, false);
}

void WorkerHealth::forget_losses() {
  for (Health& health : workers_) {
    health.why_lost.reset();
    health.probe = {};
  }
}

WorkerHealth::Clock::time_point WorkerHealth::probe() {
  Clock::time_point next = Clock::time_point::max();
  for (size_t worker = 0; worker < workers_.size(); ++worker) {
    Health& health = workers_[worker];
    if (!health.why_lost || health.probe) continue;
    if (health.due <= Clock::now()) {
      health.probe = Link(cluster_.network.dial(cluster_.workers[worker], actor_.self()));
    } else {
      next = std::min(next, health.due);
    }
  }
  return next;
}

WorkerHealth::Health* WorkerHealth::probed_by(const ActorRef& link) {
  const auto found =
      std::ranges::find_if(workers_, [&](const Health& health) { return health.probe.actor() == link; });
  return found == workers_.end() ? nullptr : &*found;
}

void WorkerHealth::probe_succeeded(const ActorRef& link) {
  if (Health* health = probed_by(link)) {
    health->probe = {};
    health->why_lost.reset();
    ++health->failures;
  }
}

void WorkerHealth::probe_failed(const ActorRef& link) {
  if (Health* health = probed_by(link)) {
    health->probe = {};
    health->reporter.reset();
    health->due = Clock::now() + kProbeInterval;
  }
}

std::string WorkerHealth::describe_loss(size_t worker) const {
  return fmt::format("worker {}: {}", cluster_.workers[worker], workers_[worker].why_lost->message);
}

std::vector<std::string> WorkerHealth::losses() const {
  std::vector<std::string> texts;
  for (size_t worker = 0; worker < workers_.size(); ++worker) {
    if (!is_there(worker)) texts.push_back(describe_loss(worker));
  }
  return texts;
}

std::vector<std::string> WorkerHealth::unlogged_losses() {
  std::vector<std::string> texts;
  for (size_t worker = 0; worker < workers_.size(); ++worker) {
    if (!is_there(worker) && !std::exchange(workers_[worker].is_logged, true))
      texts.push_back(describe_loss(worker));
  }
  return texts;
}

}  // namespace cuelight
